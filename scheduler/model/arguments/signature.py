"""Checks a job's arguments against its handler's signature, and restores them for a run."""

import inspect
import logging
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from typing import Any

from pydantic import PydanticUserError, ValidationError

from scheduler.errors import InvalidArguments
from scheduler.model.arguments.annotations import Annotation, evaluate
from scheduler.model.arguments.describe import Describer
from scheduler.model.arguments.payload import (
    Payload,
    assemble,
    describe,
    encode_arguments,
    read_shape,
)
from scheduler.model.arguments.rebuild import Rebuilder, Shape, fresh
from scheduler.model.arguments.records import same
from scheduler.model.codec import MAX_DATA, BadValue, Encoder, as_read, encode, holds_secret
from scheduler.model.encryption import Keyring, Secret
from scheduler.model.redact import redact

log = logging.getLogger("scheduler")

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation may name a class that is defined later, or only for the type checker.
    read_signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    read_signature = inspect.signature


class Arguments:
    """The parameters that callers of a job supply: the handler's, without the `excluded`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        keyring: Keyring,
        excluded: Collection[str] = (),
        per: str | None = None,
        fair_by: str | None = None,
    ) -> None:
        self._name = name
        self._function = function
        self.keyring = keyring
        self.excluded = excluded
        self._keys = {option: key for option, key in (("per", per), ("fair_by", fair_by)) if key}
        """The options that name an argument, whose value is then read in the database."""
        self._warned = False
        parameters = read_signature(function).parameters
        if unknown := [key for key in excluded if key not in parameters]:
            raise InvalidArguments(
                f'exclude_args names "{unknown[0]}", which is not a parameter of the handler of '
                f'"{name}". It has: {", ".join(parameters) or "none"}.'
            )
        self.named: dict[str, inspect.Parameter] = {}
        self._rest: inspect.Parameter | None = None
        for parameter in (one for key, one in parameters.items() if key not in excluded):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise InvalidArguments(
                    f'The handler of "{name}" cannot take *args or positional-only parameters '
                    f'("{parameter.name}"): arguments are stored by name.'
                )
            if parameter.kind is parameter.VAR_KEYWORD:
                self._rest = parameter
            else:
                self.named[parameter.name] = parameter
        named = self.named.values()
        self._required = [p.name for p in named if p.default is p.empty]
        self._positional = [p.name for p in named if p.kind is p.POSITIONAL_OR_KEYWORD]
        for option, key in self._keys.items():
            if not self._parameter(key):
                raise self._error([f"{option}={key!r} is not an argument"])

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not args:
            return kwargs
        if len(args) > len(self._positional):
            raise self._error([f"{len(args)} positional arguments are too many"])
        named = dict(zip(self._positional, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise self._error([f"{key} is given twice" for key in sorted(twice)])
        return named | kwargs

    def goes_to_kwargs(self, key: str) -> bool:
        """Whether the handler takes this keyword only through `**kwargs`."""
        return self._rest is not None and key not in self.named

    def check_annotations(self) -> None:
        _ = self._annotations

    def pack(self, data: Any, nonce: bytes | None = None) -> Payload:
        """Encode `data`, and prove that a worker can restore it."""
        encoder = Encoder(self.keyring, nonce)
        passed, stored = encode_arguments(data, encoder)
        payload, restored = self._pack(passed, stored, encoder)
        if not self._takes_secrets:
            return payload
        # Also encrypt text that the annotation turns into a secret, as from the command line.
        secrets = {key: value for key, value in restored.items() if holds_secret(value)}
        if secrets and self.keyring.keys:
            return self._pack(*encode_arguments({**passed, **secrets}, encoder), encoder)[0]
        if secrets and not encoder.has_secrets and not self._warned:
            self._warned = True
            message = "The job %r stores %s as plain text. To encrypt it, set secret_keys."
            log.warning(message, self._name, ", ".join(secrets))
        return payload

    def pack_some(self, data: Mapping[str, Any]) -> tuple[Payload, list[str]]:
        """Encode the arguments that an update sets. Also name those that it removes.

        `None` removes an argument that the handler does not take, as after a renamed parameter.
        """
        removed = [key for key, value in data.items() if value is None and not self._parameter(key)]
        optional = copy(self)
        optional._required = []
        return optional.pack({key: data[key] for key in data if key not in removed}), removed

    def restore(
        self,
        data: Mapping[str, Any],
        shapes: Mapping[str, Any] | None = None,
        secrets: list[Secret] | None = None,
    ) -> dict[str, Any]:
        """The handler's arguments. With `secrets`, it decrypts them and adds them to that list."""
        if not shapes and secrets is None:
            return self._restore(data)
        read = {
            key: read_shape(self.keyring, key, one, data[key])
            for key, one in (shapes or {}).items()
            if key in data
        }
        if secrets is not None:
            data, read = self.keyring.decrypt_all([dict(data), read], secrets)
        return self._restore(data, read)

    def value_of(self, key: str, data: Any) -> Any:
        """One argument as the handler gets it, in its stored form."""
        parameter = self.named.get(key)
        if key not in data:
            value = parameter.default if parameter else None
        elif parameter and (annotation := self._annotations.get(key)):
            value = annotation.convert(data[key])
        else:
            return data[key]
        return as_read({key: encode(value, key, MAX_DATA)})[key]

    def _pack(
        self, passed: Mapping[str, Any], stored: dict[str, Any], encoder: Encoder
    ) -> tuple[Payload, dict[str, Any]]:
        """The payload, and the arguments that a handler gets from it."""
        if encoder.all_plain:
            return Payload(stored), self._restore(as_read(stored))
        # Only an argument that pydantic alone would get wrong is given a shape.
        describer = Describer(encoder, self.keyring)
        read = describer.read_back(stored)
        shapes, converted = {}, {}
        for key, value in zip(stored, passed.values(), strict=True):
            if annotation := self._annotation(key):
                with suppress(Exception):  # It may work with a shape. If not, `_restore` says why.
                    converted[key] = annotation.convert(fresh(read[key]))
                    if same(value, converted[key]):
                        continue
                shapes[key] = describe(describer, key, value, read[key])
        restored = self._restore(read, describer.read_back(shapes), Rebuilder(describer.classes))
        needed = {
            key: shape
            for key, shape in shapes.items()
            if shape and not (key in converted and same(restored[key], converted[key]))
        }
        return assemble(encoder, stored, needed, bool(needed)), restored

    def _restore(
        self,
        data: Mapping[str, Any],
        shapes: Mapping[str, Shape] | None = None,
        rebuilder: Rebuilder | None = None,
    ) -> dict[str, Any]:
        faults = [f"{key} is missing" for key in self._required if key not in data]
        restored, annotations = {}, self._annotations
        for key, value in data.items():
            parameter = self.named.get(key) or self._parameter(key)
            if parameter is None:
                faults.append(f"{key!r:.80} is not an argument")
                continue
            annotation = annotations.get(parameter.name)
            try:
                if annotation is None or (value is None and parameter.default is None):
                    restored[key] = value
                elif shapes and (shape := shapes.get(key)):
                    restored[key] = _rebuild(rebuilder or Rebuilder(), value, shape, annotation)
                else:
                    restored[key] = annotation.convert(value)
            except ValidationError as error:
                faults += [
                    f"{'.'.join(map(str, (key, *fault['loc'][1:])))}: {fault['msg']}"
                    for fault in error.errors()
                ]
            except BadValue as fault:
                faults.append(f"{fault.path(key)}: {fault.reason}")
        for option, key in self._keys.items():
            if holds_secret(restored.get(key)):
                faults.append(f"{key} is a secret, so it cannot be the value of {option}=")
        if faults:
            raise self._error(faults)
        return restored

    def _parameter(self, key: str) -> inspect.Parameter | None:
        return None if key in self.excluded else self.named.get(key, self._rest)

    def _annotation(self, key: str) -> Annotation | None:
        parameter = self._parameter(key)
        return self._annotations.get(parameter.name) if parameter else None

    def _hint(self, parameter: inspect.Parameter, names: dict[str, Any]) -> Any:
        return evaluate(parameter.annotation, names)

    @cached_property
    def _annotations(self) -> dict[str, Annotation]:
        """Built on first use, when the names that annotations refer to exist."""
        parameters = [*self.named.values(), *([self._rest] if self._rest else [])]
        names = globals_of(self._function)
        try:
            annotations = {
                p.name: Annotation(self._hint(p, names))
                for p in parameters
                if p.annotation is not p.empty
            }
            for annotation in annotations.values():
                _ = annotation.adapter
        except (NameError, PydanticUserError) as error:
            hint = ". Import it at the top of the module." if isinstance(error, NameError) else ""
            raise InvalidArguments(
                f'Cannot read the annotations of "{self._name}": {error}{hint}'
            ) from None
        return annotations

    @cached_property
    def _takes_secrets(self) -> bool:
        return any(annotation.names_a_secret for annotation in self._annotations.values())

    def _error(self, faults: list[str]) -> InvalidArguments:
        takes = ", ".join(self.named) or "no named arguments"
        message = f'Wrong arguments for "{self._name}": {"; ".join(faults[:10])}. It takes {takes}.'
        return InvalidArguments(redact(message))


def _rebuild(rebuilder: Rebuilder, stored: Any, shape: Shape, annotation: Annotation) -> Any:
    # The rebuilder skips the annotation's own constraints, such as a list's length, so pydantic
    # checks them on a copy. Either form may pass: a serializer can make the stored one invalid.
    try:
        annotation.convert(fresh(stored))
    except Exception:
        annotation.convert(rebuilder.value(stored, shape, annotation))
    return rebuilder.value(stored, shape, annotation)


def globals_of(function: Any) -> dict[str, Any]:
    """Where the names in a handler's annotations are defined."""
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    names: dict[str, Any] | None = getattr(function, "__globals__", None)
    return names or getattr(inspect.getmodule(type(function)), "__dict__", {})
