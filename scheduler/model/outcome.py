"""How a run ended, in a form that can always be stored."""

import traceback
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Self

from scheduler.model.codec import MAX_RESULT, encode
from scheduler.model.encryption import Keyring
from scheduler.model.redact import redact

MAX_ERROR = 2_000
MAX_TRACEBACK = 10_000


class Stop(StrEnum):
    """Why a run is asked to stop."""

    CANCEL = "cancel"
    TIMEOUT = "timeout"
    SHUTDOWN = "shutdown"
    LOCK_LOST = "lock lost"
    UNSTARTED = "cannot start yet"


@dataclass(frozen=True, slots=True)
class Succeeded:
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
    error: str
    traceback: str | None = None
    exception: BaseException | None = None
    retry_in: timedelta | None = None

    @classmethod
    def raising(cls, error: BaseException) -> Self:
        try:
            trace = "".join(traceback.format_exception(error))
        except BaseException:
            trace = "".join(traceback.format_tb(error.__traceback__))
        return cls(describe(error), clip(trace, MAX_TRACEBACK), error)


@dataclass(frozen=True, slots=True)
class Snoozed:
    delay: timedelta


@dataclass(frozen=True, slots=True)
class Skipped:
    """The tick was too late to run."""


@dataclass(frozen=True, slots=True)
class Interrupted:
    """The run was stopped through no fault of its own, or never began."""

    reason: Stop


@dataclass(frozen=True, slots=True)
class Lost:
    """The lock expired: its worker died, froze or was cut off."""

    error: str
    retry_in: timedelta | None = None


Outcome = Succeeded | Failed | Snoozed | Skipped | Interrupted | Lost


@dataclass(slots=True)
class Report:
    """All that a run leaves behind."""

    outcome: Outcome
    started_at: datetime | None
    """None if the handler was never called."""
    finished_at: datetime
    notes: dict[str, Any] = field(default_factory=dict)
    """The last progress, checkpoint and log lines."""


def describe(error: BaseException) -> str:
    try:
        message = str(error)
    except BaseException:
        message = "<its message could not be read>"
    kind = type(error).__name__
    return clip(f"{kind}: {message}" if message else kind, MAX_ERROR)


def clip(text: str, limit: int) -> str:
    """Storable text without passwords. Both ends stay, since a traceback's cause is at its end."""
    text = redact(text)
    if len(text) > limit:
        text = f"{text[: limit // 2 - 2]} … {text[-(limit // 2 - 1) :]}"
    return text.encode(errors="replace").decode()
