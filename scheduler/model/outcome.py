"""How a run ended, in a form that can always be stored."""

import gc
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from types import FrameType
from typing import Any, ClassVar, Literal, Self

from scheduler.model.codec import MAX_RESULT, as_bytes, encode
from scheduler.model.encryption import Keyring
from scheduler.model.job import Wait
from scheduler.model.redact import redact

MAX_ERROR = 2_000
MAX_TRACEBACK = 10_000
_MAX_MASKED = 100_000

Kind = Literal["succeeded", "retrying", "failed", "snoozed", "suspended", "interrupted", "lost"]
"""Every outcome has a `kind`. Stored runs, events, logs, run stats and metrics all go by it."""
FAILURES: tuple[Kind, ...] = ("retrying", "failed")


class Stop(StrEnum):
    """Why a run is asked to stop."""

    CANCEL = "cancel"
    TIMEOUT = "timeout"
    SHUTDOWN = "shutdown"
    LOCK_LOST = "lock lost"
    UNSTARTED = "cannot start yet"


@dataclass(frozen=True, slots=True)
class Succeeded:
    """The handler returned."""

    kind: ClassVar[Kind] = "succeeded"
    result: Any = None
    no_result: str | None = None
    """Why the handler's return value was dropped."""

    @classmethod
    def returning(cls, value: object, keyring: Keyring | None = None) -> Self:
        try:
            return cls(encode(value, "result", MAX_RESULT, keyring))
        except BaseException as error:
            return cls(no_result=f"The job succeeded without a result. {describe(error)}")


@dataclass(frozen=True, slots=True)
class Failed:
    """The handler raised or timed out, or the job's document cannot be run."""

    error: str
    traceback: str | None = None
    exception: BaseException | None = None
    retry_in: timedelta | None = None
    """The wait before the next attempt, or None if there is no next attempt."""

    @property
    def kind(self) -> Kind:
        return "failed" if self.retry_in is None else "retrying"

    @property
    def error_class(self) -> str | None:
        """The full path of the exception's class, such as `builtins.ValueError`."""
        if self.exception is None:
            return None
        kind = type(self.exception)
        return clip(f"{kind.__module__}.{kind.__qualname__}", MAX_ERROR)

    @classmethod
    def raising(cls, error: BaseException) -> Self:
        try:
            trace = "".join(traceback.format_exception(error))
        except BaseException:
            trace = "".join(traceback.format_tb(error.__traceback__))
        return cls(describe(error), clip(trace, MAX_TRACEBACK), error)


@dataclass(frozen=True, slots=True)
class Snoozed:
    """The job runs again after `delay`, with no attempt used."""

    kind: ClassVar[Kind] = "snoozed"
    delay: timedelta


@dataclass(frozen=True, slots=True)
class Suspended:
    """The workflow has reached a wait that cannot end yet. It uses no attempt."""

    kind: ClassVar[Kind] = "suspended"
    wait: Wait


@dataclass(frozen=True, slots=True)
class Skipped:
    """The tick was too late to run."""

    kind: ClassVar[Kind] = "interrupted"


@dataclass(frozen=True, slots=True)
class Interrupted:
    """The run was stopped from outside, or never began. It uses no attempt."""

    kind: ClassVar[Kind] = "interrupted"
    reason: Stop


@dataclass(frozen=True, slots=True)
class Lost:
    """The run was cut off, perhaps by another job. Usually its lock has expired."""

    error: str
    retry_in: timedelta | None = None
    """The wait before the job runs again, or None for a poison job."""
    expired: bool = True
    """False if the worker lives, and only the child process of a bulk call has died."""

    @property
    def kind(self) -> Kind:
        """A lost lock uses no attempt, so it is a failure only when it fails a poison job."""
        return "failed" if self.retry_in is None else "lost"


Outcome = Succeeded | Failed | Snoozed | Suspended | Skipped | Interrupted | Lost


@dataclass(slots=True)
class Report:
    """Everything that is stored about one run."""

    outcome: Outcome
    started_at: datetime | None
    """None if the handler was never called."""
    finished_at: datetime
    notes: dict[str, Any] = field(default_factory=dict)
    """The last progress, checkpoint and log lines."""

    def size(self) -> int:
        """The bytes of the parts that may be large."""
        size = len(as_bytes(self.notes)) if self.notes else 0
        if isinstance(self.outcome, Failed):
            size += len(self.outcome.traceback or "")
        elif isinstance(self.outcome, Succeeded) and self.outcome.result is not None:
            size += len(as_bytes(self.outcome.result))
        return size


def describe(error: BaseException) -> str:
    """The exception's type and message, as text that can be stored."""
    try:
        message = str(error)
    except BaseException:
        message = "<its message could not be read>"
    kind = type(error).__name__
    return clip(f"{kind}: {message}" if message else kind, MAX_ERROR)


def lookalike(module: str, qualname: str, bases: Sequence[type], message: str) -> BaseException:
    """An exception with this name and message, of as many of these classes as allow it."""
    name = qualname.rpartition(".")[2]
    body = {
        "__module__": module,
        "__qualname__": qualname,
        "__str__": lambda _: message,
        "_is_lookalike": True,
    }
    for skipped in range(len(bases)):
        for arguments in ((), (name, list[object]())):  # The second is for pydantic's errors.
            with suppress(Exception):  # Some classes refuse a subclass, or need other arguments.
                kind: Any = type(name, tuple(bases[skipped:]), body)
                error: BaseException = kind.__new__(kind, *arguments)
                return error
    return Exception(f"{name}: {message}")


def clip(text: str, limit: int) -> str:
    """Mask passwords, and shorten the text in the middle: a traceback's cause is at its end."""
    if len(text) > 2 * _MAX_MASKED:  # Masking megabytes would block the event loop for seconds.
        text = f"{text[:_MAX_MASKED]} {text[-_MAX_MASKED:]}"
    text = redact(text)
    if len(text) > limit:
        text = f"{text[: limit // 2 - 2]} … {text[-(limit // 2 - 1) :]}"
    return text.encode(errors="replace").decode()


def clear_locals(error: BaseException) -> None:
    """Clear the finished frames of an exception and of those chained to it or grouped in it.

    These frames often refer back to the exception, so only the garbage collector would free
    them. That may take long, because the collector counts objects and not bytes. The traceback
    can still be printed afterwards.
    """
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        one = pending.pop()
        if one is None or id(one) in seen:
            continue
        seen.add(id(one))
        pending += [one.__cause__, one.__context__]
        if isinstance(one, BaseExceptionGroup):
            pending += one.exceptions
        for frame, _ in traceback.walk_tb(one.__traceback__):
            _clear_with_callers(frame, seen)


def _clear_with_callers(frame: FrameType | None, seen: set[int]) -> None:
    # CPython tracks a frame only once it has finished. `traceback.clear_frames` does not check
    # this, and so closes a suspended coroutine that passed the exception on, such as a driver's.
    while frame and gc.is_tracked(frame) and id(frame) not in seen:
        seen.add(id(frame))
        caller = frame.f_back
        frame.clear()
        frame.f_locals  # noqa: B018  Before Python 3.13, this refreshes a copy of the locals.
        frame = caller
