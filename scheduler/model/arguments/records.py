"""Reads, sets and compares the state of records: pydantic models and dataclasses."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum
from functools import cached_property
from typing import Any

from pydantic import BaseModel
from pydantic.dataclasses import is_pydantic_dataclass

from scheduler.model.codec import BadValue

_EXTRA = "__pydantic_extra__"


def is_record(cls: type) -> bool:
    return issubclass(cls, BaseModel) or dataclasses.is_dataclass(cls)


def validates_itself(cls: type) -> bool:
    """Whether its instances were validated when they were made, unlike a standard dataclass's."""
    return issubclass(cls, BaseModel) or is_pydantic_dataclass(cls)


def field_names(cls: type[Any]) -> list[str]:
    if issubclass(cls, BaseModel):
        return list(cls.model_fields)
    return [field.name for field in dataclasses.fields(cls)]


def unparametrized(cls: type) -> type:
    """`Box` for the generic model `Box[int]`, which pydantic takes for the same class."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def state_of(record: Any) -> dict[str, Any]:
    """Its fields and its other attributes, by name."""
    cls = type(record)
    if isinstance(record, BaseModel):
        state = {name: value for name, value in vars(record).items() if name in cls.model_fields}
        extra = {} if record.model_extra is None else {_EXTRA: record.model_extra}
        return state | extra | (record.__pydantic_private__ or {})
    state = {
        name: value
        for name, value in getattr(record, "__dict__", {}).items()
        if not isinstance(getattr(cls, name, None), cached_property) and name != "__orig_class__"
    }
    for name in field_names(cls):
        try:
            with suppress(AttributeError):  # A field with init=False may never have been set.
                state[name] = getattr(record, name)
        except Exception as error:  # SQLAlchemy loads a relationship here, which needs a session.
            reason = f"reading it raised {type(error).__name__}; load it first, or pass an id"
            raise BadValue(reason).inside(name) from None
    return state


def set_state(record: Any, name: str, value: object) -> None:
    """Set one entry of `state_of`, without validators, and also on a frozen record."""
    if not isinstance(record, BaseModel) or name == _EXTRA:
        object.__setattr__(record, name, value)
    elif name in type(record).model_fields:
        vars(record)[name] = value
    elif name in record.__private_attributes__ and record.__pydantic_private__ is not None:
        record.__pydantic_private__[name] = value


def same(one: Any, other: Any, outer: tuple[int, ...] = ()) -> bool:
    """Whether two values are equal and of the same type at every level.

    Datetimes count as the same if they are stored the same: as an instant, in whole milliseconds.
    `outer` has the ids of the values around `one`, since a private attribute may point back.
    """
    cls = type(one)
    if cls is str or cls is int:
        return cls is type(other) and bool(one == other)
    if one is other:
        return True
    if isinstance(one, datetime) and isinstance(other, datetime):
        return _as_stored(one) == _as_stored(other)
    if cls is not type(other) and unparametrized(cls) is not unparametrized(type(other)):
        return False
    if id(one) in outer:
        return True
    outer = (*outer, id(one))
    if isinstance(one, BaseModel) and one.model_fields_set != other.model_fields_set:
        return False
    if is_record(cls):
        one, other = state_of(one), state_of(other)
    if isinstance(one, Mapping | set | frozenset):
        other_keys = {key: key for key in other}
        if other_keys.keys() != set(one) or not all(
            same(key, other_keys[key], outer) for key in one
        ):
            return False
        return not isinstance(one, Mapping) or all(same(one[k], other[k], outer) for k in one)
    if isinstance(one, list | tuple):
        pairs = zip(one, other, strict=False)
        return len(one) == len(other) and all(same(a, b, outer) for a, b in pairs)
    return _equal(one, other)


def _as_stored(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        return moment
    return moment.astimezone(UTC).replace(microsecond=moment.microsecond // 1000 * 1000)


def _equal(one: Any, other: Any) -> bool:
    """Objects that cannot be compared, such as locks or NumPy arrays, count as equal."""
    cls: Any = type(one)
    if cls.__eq__ is object.__eq__ and not isinstance(one, Enum | type):
        return True
    try:
        return bool(one == other) or bool(one != one and other != other)  # A NaN equals no value.
    except Exception:
        return True
