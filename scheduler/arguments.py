"""Carries a handler's arguments to the job's `data` and back, by its signature."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, reduce
from operator import getitem
from types import SimpleNamespace
from typing import Any, get_type_hints

from bson import ObjectId
from bson.errors import InvalidId
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from scheduler.codec import MAX_DATA, as_read, encode
from scheduler.errors import InvalidArguments

_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)


def encode_data(data: object) -> dict[str, Any]:
    """A job's `data` as it is stored."""
    plain = {} if data is None else encode(data, "data", MAX_DATA)
    if not isinstance(plain, dict):
        raise InvalidArguments(
            f"A job's data is a dict of its arguments by name, not a {type(data).__name__}."
        )
    return plain


def _validated(validate: Callable[..., Any], value: Any) -> Any:
    try:
        # Lax even for strict models, because dates and enums are stored as plain values.
        return validate((value,), strict=False, by_name=True)[0]
    except ValidationError as error:
        # JSON has only text for an ObjectId, and pydantic knows the class by `isinstance` alone.
        mended = [copy.deepcopy(value)]
        for fault in error.errors():
            if fault.get("ctx") == {"class": "ObjectId"} and isinstance(fault["input"], str):
                with suppress(InvalidId, LookupError, TypeError):
                    *path, last = fault["loc"]
                    reduce(getitem, path, mended)[last] = ObjectId(fault["input"])  # type: ignore[arg-type,index]
        return validate(tuple(mended), strict=False, by_name=True)[0]


class Arguments:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        self._function = function
        self._named: dict[str, inspect.Parameter] = {}
        self._rest: inspect.Parameter | None = None
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise InvalidArguments(
                    f'The handler of "{name}" cannot take *args or positional-only parameters '
                    f'("{parameter.name}"): arguments are stored by name.'
                )
            if parameter.kind is parameter.VAR_KEYWORD:
                self._rest = parameter
            else:
                self._named[parameter.name] = parameter
        named = self._named.values()
        self._required = [p.name for p in named if p.default is p.empty]
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_OR_KEYWORD]

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._positional):
            raise self._error([f"{len(args)} positional arguments are too many"])
        named = dict(zip(self._positional, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise self._error([f"{key} is given twice" for key in sorted(twice)])
        return named | kwargs

    def store(self, data: object) -> dict[str, Any]:
        """Encode `data`, and prove that a worker can restore it."""
        plain = encode_data(data)
        self.restore(as_read(plain))
        return plain

    def check_annotations(self) -> None:
        _ = self._validators

    def check_per(self, per: str) -> None:
        if per not in self._named and self._rest is None:
            raise self._error([f"per={per!r} is not an argument"])

    def value_of(self, key: str, data: Any) -> Any:
        """One argument as the handler gets it, in its stored form."""
        parameter = self._named.get(key)
        if key not in data:
            value = parameter.default if parameter else None
        elif parameter and (validate := self._validators.get(key)):
            value = _validated(validate, data[key])
        else:
            return data[key]
        return as_read({key: encode(value, key, MAX_DATA)})[key]

    def restore(self, data: Mapping[str, Any]) -> dict[str, Any]:
        faults = [f"{key} is missing" for key in self._required if key not in data]
        restored = {}
        for key, value in data.items():
            parameter = self._named.get(key, self._rest)
            if parameter is None:
                faults.append(f"{key!r:.80} is not an argument")
                continue
            validate = self._validators.get(parameter.name)
            if validate is None or (value is None and parameter.default is None):
                restored[key] = value
                continue
            try:
                restored[key] = _validated(validate, value)
            except ValidationError as error:
                faults += [
                    f"{'.'.join(map(str, (key, *fault['loc'][1:])))}: {fault['msg']}"
                    for fault in error.errors()
                ]
        if faults:
            raise self._error(faults)
        return restored

    @cached_property
    def _validators(self) -> dict[str, Callable[..., Any]]:
        """Built on first use, when the names that annotations refer to exist."""
        parameters = [*self._named.values(), *([self._rest] if self._rest else [])]
        written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            hints = get_type_hints(
                SimpleNamespace(__annotations__=written), names, include_extras=True
            )
            # A tuple takes a config even where the type in it has one of its own.
            return {
                key: TypeAdapter(tuple[hint], config=_ANY_CLASS).validator.validate_python  # type: ignore[valid-type]
                for key, hint in hints.items()
            }
        except (NameError, PydanticUserError) as error:
            hint = ". Import it at the top of the module." if isinstance(error, NameError) else ""
            raise InvalidArguments(
                f'Cannot read the annotations of "{self._name}": {error}{hint}'
            ) from None

    def _error(self, faults: list[str]) -> InvalidArguments:
        takes = ", ".join(self._named) or "no named arguments"
        return InvalidArguments(
            f'Wrong arguments for "{self._name}": {"; ".join(faults[:10])}. It takes {takes}.'
        )
