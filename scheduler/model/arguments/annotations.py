"""What a type annotation admits, and the annotations of the values inside it."""

import copy
import dataclasses
import sys
from collections import abc
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from operator import getitem
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from bson import ObjectId
from bson.errors import InvalidId
from pydantic import AfterValidator, BaseModel, ConfigDict, TypeAdapter, ValidationError
from typing_extensions import Format, get_annotations, is_typeddict

from scheduler.model.arguments.records import class_name, is_record
from scheduler.model.codec import PLAIN
from scheduler.model.encryption import Secret

CONTAINERS: dict[str, type] = {cls.__name__: cls for cls in (dict, list, tuple, set, frozenset)}

_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)


def evaluate(hint: Any, names: dict[str, Any]) -> Any:
    """The annotation with the names in its text resolved. Raises `NameError` for an unknown one."""
    holder = SimpleNamespace(__annotations__={"hint": hint})
    return get_type_hints(holder, names, include_extras=True)["hint"]


class Annotation:
    """One annotation. Its *members* are its alternatives: `Email | Sms | None` has three."""

    def __init__(self, hint: Any) -> None:
        self.hint = hint
        self._found: dict[str, type] = {}
        self._inner: dict[tuple[int, ...], tuple[Annotation, list[Any]]] = {}

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        # A tuple takes a config even where the type in it has one of its own.
        return TypeAdapter(tuple[self.hint], config=_ANY_CLASS)  # type: ignore[name-defined]

    @cached_property
    def _validate(self) -> Callable[..., Any]:
        return self.adapter.validator.validate_python

    def convert(self, value: Any) -> Any:
        """Turn a stored form into the annotated type, as pydantic does."""
        try:
            # Lax even for strict models, because dates and enums are stored as plain values.
            return self._validate((value,), strict=False, by_name=True)[0]
        except ValidationError as error:
            # JSON has only text for an ObjectId, and pydantic knows that class by `isinstance`.
            with_ids = [copy.deepcopy(value)]
            for fault in error.errors():
                if fault.get("ctx") == {"class": "ObjectId"} and isinstance(fault["input"], str):
                    with suppress(InvalidId, LookupError, TypeError):
                        *path, last = fault["loc"]
                        reduce(getitem, path, with_ids)[last] = ObjectId(fault["input"])  # type: ignore[arg-type,index]
            return self._validate(tuple(with_ids), strict=False, by_name=True)[0]

    @cached_property
    def names_a_secret(self) -> bool:
        """Whether `convert` can give a secret, at any depth."""
        seen, parts = set(), list[Any]([self.adapter.core_schema])
        while parts:
            if isinstance(part := parts.pop(), type) and issubclass(part, Secret):
                return True
            if isinstance(part, dict | list | tuple) and id(part) not in seen:
                seen.add(id(part))
                parts += part.values() if isinstance(part, dict) else part
        return False

    @cached_property
    def after_validators(self) -> "tuple[Annotation, Annotation] | None":
        """For `Annotated[X, AfterValidator(f)]`, also with `| None`: `X`, and `f` on any value."""
        alternatives = get_args(self.hint) if get_origin(self.hint) in (Union, UnionType) else ()
        hint, *others = [one for one in alternatives if one is not NoneType] or [self.hint]
        if others or get_origin(hint) is not Annotated:
            return None
        base, *metadata = get_args(hint)
        if not (validators := [one for one in metadata if isinstance(one, AfterValidator)]):
            return None
        rest = [one for one in metadata if not isinstance(one, AfterValidator)]
        without = Annotated[base, *rest] if rest else base
        return Annotation(without), Annotation(Annotated[Any, *validators])

    @cached_property
    def members(self) -> list[Any]:
        return list(_members(self.hint))

    @cached_property
    def classes(self) -> list[type]:
        """The class of each member: `list` for `list[int]`."""
        classes = (get_origin(member) or member for member in self.members)
        return [cls for cls in classes if isinstance(cls, type) and cls not in (Any, object)]

    @cached_property
    def takes_anything(self) -> bool:
        return any(member in (Any, object) for member in self.members)

    def member_for(self, cls: type) -> Any:
        """`Pair[int]` for `Pair`, if that is a member."""
        return next((member for member in self.members if get_origin(member) is cls), cls)

    def find(self, name: str, bases: Collection[str] = ()) -> type | None:
        """The member or loaded subclass that has a stored name. Nothing is imported.

        A class that has moved to another module is found too, but is not confused with one of its
        own `bases` that has the same name.
        """
        if name not in self._found:
            # A plain class has no shape, so the name must mean a subclass, as asyncpg's UUID is.
            loaded = [c for c in (*self.classes, *_subclasses(self.classes)) if c not in PLAIN]
            short = name.partition(":")[2]
            alike = [c for c in loaded if c.__qualname__ == short and class_name(c) not in bases]
            found = [cls for cls in alike if class_name(cls) == name] or alike
            # A decorator may have replaced a class by another of the same name.
            current = [cls for cls in found if cls in self.classes or _is_in_its_module(cls)]
            if len(found := list(dict.fromkeys(current or found))) != 1:
                return None
            self._found[name] = found[0]
        return self._found[name]

    def item(self, index: int) -> "Annotation":
        """The annotation of an item of a list, tuple or set."""
        return self._union_of([hint for one in self.members for hint in _item_hints(one, index)])

    def key(self) -> "Annotation":
        return self._union_of([hint for one in self.members for hint in _mapping_hints(one)[:1]])

    def value(self, key: str) -> "Annotation":
        """The annotation of a mapping's value or a record's field."""
        return self._union_of([hint for one in self.members for hint in _value_hints(one, key)])

    def _union_of(self, hints: list[Any]) -> "Annotation":
        # By identity, because annotations may be unhashable, and `int | str` equals `str | int`.
        if (ids := tuple(map(id, hints))) not in self._inner:
            self._inner[ids] = Annotation(Union[tuple(hints)] if hints else Any), hints  # noqa: UP007
        return self._inner[ids][0]


def annotation_of(hint: Any) -> Annotation:
    """A shared `Annotation`, since building pydantic's validator takes time."""
    try:
        return _shared(hint)
    except TypeError:  # It is unhashable.
        return Annotation(hint)


_shared = lru_cache(maxsize=1000)(Annotation)


def _members(hint: Any) -> Iterator[Any]:
    origin, arguments = get_origin(hint), get_args(hint)
    alias = origin or hint
    if origin is Literal:
        yield from map(type, arguments)
    elif origin in (Union, UnionType):
        for one in arguments:
            yield from _members(one)
    elif origin is Annotated:
        yield from _members(arguments[0])
    elif type(alias).__name__ == "TypeAliasType":  # `type Name = ...`
        meaning = _in_module(alias.__value__, alias)
        yield from _members(_substitute(meaning, alias.__type_params__, arguments))
    elif isinstance(hint, TypeVar):
        for one in hint.__constraints__ or [_in_module(hint.__bound__ or Any, hint)]:
            yield from _members(one)
    elif hasattr(hint, "__supertype__"):  # A NewType.
        yield from _members(hint.__supertype__)
    else:
        yield hint
        # A wrapper such as `Required[X]` or Beanie's `Link[X]`.
        is_container = isinstance(origin, type) and (
            issubclass(origin, abc.Iterable) or is_record(origin)
        )
        if len(arguments) == 1 and not is_container:
            yield from _members(arguments[0])


def _subclasses(classes: Collection[type]) -> Iterator[type]:
    # A subclass of `str` or `list` equals its stored form, so it arrives as the annotated class.
    for cls in classes:
        if cls not in PLAIN and cls not in CONTAINERS.values():
            direct: list[type] = type.__subclasses__(cls)
            yield from direct
            yield from _subclasses(direct)


def _is_in_its_module(cls: type) -> bool:
    path, module = cls.__qualname__.split("."), sys.modules.get(cls.__module__)
    return reduce(lambda owner, name: getattr(owner, name, None), path, module) is cls  # type: ignore[comparison-overlap]


def _item_hints(member: Any, index: int) -> list[Any]:
    cls, arguments = get_origin(member) or member, get_args(member)
    if not isinstance(cls, type) or not issubclass(cls, abc.Iterable) or is_record(cls):
        return []
    if hasattr(cls, "_fields"):  # A named tuple.
        return [_field_hints(member).get(name, Any) for name in cls._fields[index : index + 1]]
    if cls is tuple and arguments and arguments[-1] is not ...:
        return list(arguments[index : index + 1])
    return [] if issubclass(cls, abc.Mapping | str | bytes) else list(arguments[:1] or [Any])


def _mapping_hints(member: Any) -> list[Any]:
    cls = get_origin(member) or member
    if not isinstance(cls, type) or not issubclass(cls, abc.Mapping) or is_typeddict(cls):
        return []
    return [*get_args(member), Any, Any][:2]


def _value_hints(member: Any, key: str) -> list[Any]:
    cls = get_origin(member) or member
    if isinstance(cls, type) and (is_record(cls) or is_typeddict(cls)):
        hints = _field_hints(member)
        return [hints[key]] if key in hints else []
    return _mapping_hints(member)[1:]


def _field_hints(member: Any) -> dict[str, Any]:
    cls = get_origin(member) or member
    if not (arguments := get_args(member)):
        return _declared(cls)
    parameters = getattr(cls, "__parameters__", ())
    return {name: _substitute(one, parameters, arguments) for name, one in _declared(cls).items()}


@lru_cache(maxsize=1000)
def _declared(cls: type) -> dict[str, Any]:
    """The annotation of each field and attribute of a class."""
    hints: dict[str, Any] = {}
    for owner in reversed(cls.__mro__):
        if owner is not BaseModel:
            written = get_annotations(owner, format=Format.FORWARDREF)
            hints |= {name: _in_module(hint, owner) for name, hint in written.items()}
    if issubclass(cls, BaseModel):
        return hints | {name: field.annotation for name, field in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        fields = dataclasses.fields(cls)
        hints |= {f.name: f.type for f in fields if isinstance(f.type, type)}
        # SQLAlchemy's `Mapped[X]` holds an X, which pydantic does not know.
        mapped = [name for name, hint in hints.items() if getattr(hint, "__name__", "") == "Mapped"]
        hints |= {name: get_args(hints[name])[0] for name in mapped}
    return hints


def _in_module(hint: Any, owner: Any) -> Any:
    """Resolve an annotation where `owner` was defined. If that fails, it stays as it is."""
    names = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    with suppress(Exception):
        return evaluate(hint, {**names, owner.__name__: owner})
    return hint


def _substitute(hint: Any, parameters: tuple[Any, ...], arguments: tuple[Any, ...]) -> Any:
    """Put a generic type's arguments in place of its type variables."""
    given = dict(zip(parameters, arguments, strict=False))
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    if given and get_origin(hint) and (used := getattr(hint, "__parameters__", ())):
        return hint[tuple(given.get(one, one) for one in used)]
    return hint
