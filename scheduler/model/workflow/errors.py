"""Stores a step's error, and makes an equal one for a replay.

Nothing is unpickled, and nothing is imported because a record names it. A class is found among the
exception classes that are loaded, and its `__init__` is not called.
"""

from collections.abc import Iterator
from contextlib import suppress
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from scheduler.errors import InvalidArguments
from scheduler.model.arguments.records import class_name
from scheduler.model.codec import as_read, encode
from scheduler.model.outcome import MAX_ERROR, clip, describe, lookalike
from scheduler.model.redact import redact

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
        with suppress(InvalidArguments, AttributeError):  # It is not plain, or is not set.
            stored = encode(getattr(error, name), name, _MAX_ATTRIBUTE)
            packed["attributes"][name] = _masked(stored)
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
        error = _with_attributes(kind.__new__(kind, *new), packed["attributes"])
        if clip(str(error), MAX_ERROR) == message:
            return error
    # The class is gone, or makes its message from an attribute that was not stored.
    module, _, name = names[0].partition(":")
    bases = [loaded[one] for one in names if one in loaded]
    similar = lookalike(module, name.rpartition(".")[2], bases, message)
    return _with_attributes(similar, packed["attributes"])


def _attribute_names(error: BaseException) -> Iterator[str]:
    """Those in its `__dict__`, and those in slots, such as `errno`."""
    yield from (name for name in vars(error) if not name.startswith("__"))
    for kind in type(error).__mro__:
        for name, member in vars(kind).items():
            in_slot = isinstance(member, MemberDescriptorType | GetSetDescriptorType)
            # An `OSError` with `filename = None` has another message than one with no `filename`.
            if in_slot and not name.startswith("__") and getattr(error, name, None) is not None:
                yield name


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_masked(one) for one in value]
    return redact(value) if isinstance(value, str) else value


def _with_attributes(error: BaseException, attributes: dict[str, Any]) -> BaseException:
    for name, value in attributes.items():
        if not name.startswith("__"):
            with suppress(Exception):  # It is read-only.
                BaseException.__setattr__(error, name, value)
    return error


def _subclasses(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    """Later classes come later, so the newest of several with one name wins."""
    if not vars(kind).get("_is_lookalike"):
        yield kind
        for subclass in type.__subclasses__(kind):
            yield from _subclasses(subclass)
