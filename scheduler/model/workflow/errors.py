"""Stores a step's error, and makes an equal one for a replay.

Nothing is unpickled, and nothing is imported because a record names it. A class is found among the
exception classes that are loaded, and its `__init__` is not called.
"""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any, TypeVar

from scheduler.model.arguments.records import class_name
from scheduler.model.codec import as_read, encode
from scheduler.model.outcome import MAX_ERROR, clip, describe, lookalike
from scheduler.model.redact import redact

T = TypeVar("T")

_MAX_ATTRIBUTE = 20_000
_MAX_PARTS = 50
"""The most attributes of an error, and the most errors of a group."""


def pack(error: BaseException, depth: int = 0) -> dict[str, Any]:
    packed: dict[str, Any] = {
        "text": describe(error),
        "classes": [class_name(c) for c in type(error).__mro__ if issubclass(c, BaseException)],
        "attributes": {},
    }
    with suppress(Exception):
        packed["message"] = clip(str(error), MAX_ERROR)
    for name in ["args", *_attribute_names(error)][:_MAX_PARTS]:
        with suppress(Exception):  # It is not plain, or is not set.
            value = getattr(error, name)
            packed["attributes"][name] = _masked(encode(value, name, _MAX_ATTRIBUTE), name)
            if isinstance(value, Enum | tuple) and name != "args":
                packed.setdefault("types", {})[name] = class_name(type(value))
    if isinstance(error, BaseExceptionGroup) and depth < 3:
        packed["group"] = [pack(one, depth + 1) for one in error.exceptions[:_MAX_PARTS]]
    return as_read(packed)


def restore(packed: dict[str, Any]) -> BaseException:
    loaded = {class_name(one): one for one in _subclasses(BaseException)}
    names, message = packed["classes"], packed.get("message", "")
    with suppress(Exception):
        kind = loaded[names[0]]
        parts = [restore(one) for one in packed.get("group", ())]
        new = (packed["attributes"].get("message", ""), parts) if parts else ()
        error = _with_attributes(kind.__new__(kind, *new), packed)
        if clip(str(error), MAX_ERROR) == message:
            return error
    # The class is gone, or makes its message from an attribute that was not stored.
    module, _, name = names[0].partition(":")
    bases = [loaded[one] for one in names if one in loaded]
    similar = lookalike(module, name, bases, message)
    return _with_attributes(similar, packed)


def _attribute_names(error: BaseException) -> Iterator[str]:
    """Those in its `__dict__`, and those in slots, such as `errno`."""
    yield from (name for name in vars(error) if not name.startswith("__"))
    for kind in type(error).__mro__:
        for name, member in vars(kind).items():
            in_slot = isinstance(member, MemberDescriptorType | GetSetDescriptorType)
            # An `OSError` with `filename = None` has another message than one with no `filename`.
            if in_slot and not name.startswith("__") and getattr(error, name, None) is not None:
                yield name


def _masked(value: Any, name: str) -> Any:
    """`name` is that of the attribute or key, which may say that the value is a secret."""
    if isinstance(value, dict):
        return {key: _masked(one, key) for key, one in value.items()}
    if isinstance(value, list):
        return [_masked(one, name) for one in value]
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return value if (masked := _masked(text, name)) == text else masked.encode(errors="replace")
    if isinstance(value, str):
        return redact(value) if redact(f"{name}=x") == f"{name}=x" else "***"
    return value


def _with_attributes(error: BaseException, packed: dict[str, Any]) -> BaseException:
    for name, value in packed["attributes"].items():
        if not name.startswith("__"):
            with suppress(Exception):  # It is read-only.
                typed = _as_type(value, packed.get("types", {}).get(name))
                BaseException.__setattr__(error, name, typed)
    return error


def _as_type(stored: Any, name: str | None) -> Any:
    """A handler may choose its way by `error.code is Code.DECLINED`, so that must stay true."""
    if name and (enum := {class_name(one): one for one in _subclasses(Enum)}.get(name)):
        with suppress(ValueError):
            return enum(stored)
    return tuple(stored) if name and isinstance(stored, list) else stored


def _subclasses(kind: type[T]) -> Iterator[type[T]]:
    """Later classes come later, so the newest of several with one name wins."""
    if not vars(kind).get("_is_lookalike"):
        yield kind
        for subclass in type.__subclasses__(kind):
            yield from _subclasses(subclass)
