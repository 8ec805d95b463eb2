"""Stores a step's value, and restores it by the return annotation of the step's function.

The value is packed as the one argument of a handler would be, so it keeps as much as arguments do.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from scheduler.errors import InvalidArguments
from scheduler.model.arguments import Arguments
from scheduler.model.arguments.annotations import Annotation, evaluate
from scheduler.model.arguments.signature import globals_of, read_signature
from scheduler.model.codec import MAX_RESULT, as_bytes, as_read, check_size, encode
from scheduler.model.encryption import Keyring, Secret
from scheduler.model.job import Job

_SCALARS = (type(None), bool, int, float, str)
_KEY = "result"
_hints: WeakKeyDictionary[Callable[..., Any], Any] = WeakKeyDictionary()
"""Weak, because a function that is defined in a handler holds that run's variables."""


def pack(value: object, function: Callable[..., Any], keyring: Keyring) -> dict[str, Any]:
    """The fields of a record's value. Raises `InvalidArguments` if it cannot be stored."""
    hint = return_hint(function)
    if type(value) in _SCALARS and hint in (Any, type(value)):
        return {_KEY: encode(value, _KEY, MAX_RESULT), "plain": True}
    packed: dict[str, Any] = {}
    if hint is Any and (label := _jobs_label(value)):
        hint, packed = _JOB_HINTS[label], {"as": label}
    try:
        payload = _arguments(hint, keyring).pack({_KEY: value})
    except InvalidArguments as error:
        raise InvalidArguments(_about_the_value(error)) from None
    check_size(payload.data, _KEY, MAX_RESULT)
    return packed | as_read(payload.data) | ({"shapes": payload.shapes} if payload.shapes else {})


def restore(
    packed: dict[str, Any], function: Callable[..., Any], keyring: Keyring, secrets: list[Secret]
) -> Any:
    """The value as the handler gets it, which is the same on the first run and on a replay."""
    return restore_as(packed, return_hint(function), keyring, secrets)


def restore_as(packed: dict[str, Any], hint: Any, keyring: Keyring, secrets: list[Secret]) -> Any:
    value = packed.get(_KEY)
    if "plain" in packed and hint in (Any, type(value)):
        return value
    if hint is Any:
        hint = _JOB_HINTS.get(packed.get("as", ""), Any)
    try:
        return _arguments(hint, keyring).restore({_KEY: value}, packed.get("shapes"), secrets)[_KEY]
    except InvalidArguments as error:
        raise InvalidArguments(_about_the_value(error)) from None


def size_of(packed: dict[str, Any]) -> int:
    small = "plain" in packed and type(packed[_KEY]) is not str
    return 0 if small else len(as_bytes(packed))


def return_hint(function: Callable[..., Any]) -> Any:
    """What the function says that it returns, or `Any` if that is not stated or cannot be read."""
    while isinstance(function, partial):
        function = function.func
    function = getattr(function, "__func__", function)
    try:
        return _hints[function]
    except KeyError:
        return _hints.setdefault(function, _read_hint(function))
    except TypeError:  # A callable object need not be hashable, or allow a weak reference.
        return _read_hint(function)


def _read_hint(function: Callable[..., Any]) -> Any:
    if inspect.isbuiltin(function) or getattr(function, "__name__", "") == "<lambda>":
        return Any  # These have no annotations, and are often new objects at each call.
    with suppress(Exception):
        stated = read_signature(function).return_annotation
        if stated is not inspect.Signature.empty and not inspect.isclass(function):
            hint = evaluate(stated, globals_of(function))
            _ = hash(hint), Annotation(hint).adapter
            return hint
    return Any


@lru_cache(maxsize=1000)
def _arguments(hint: Any, keyring: Keyring) -> Arguments:
    def holder(result):  # type: ignore[no-untyped-def]
        """Its one parameter has the value's annotation."""

    holder.__annotations__ = {} if hint is Any else {_KEY: hint}
    return Arguments("step", holder, keyring)


_JOB_HINTS = {"job": Job, "jobs": list[Job]}


def _jobs_label(value: object) -> str | None:
    """A job comes back as a `Job` even with no annotation, as from `lambda: app.now(...)`."""
    if isinstance(value, list) and value and all(isinstance(one, Job) for one in value):
        return "jobs"
    return "job" if isinstance(value, Job) else None


def _about_the_value(error: InvalidArguments) -> str:
    text = str(error).replace(f"data.{_KEY}", _KEY).removesuffix(f" It takes {_KEY}.")
    return text.replace('Wrong arguments for "step"', "It does not fit the return annotation")
