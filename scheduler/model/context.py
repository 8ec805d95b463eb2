"""What a handler can learn about its own run."""

import logging
import threading
from collections import deque
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.codec import MAX_CHECKPOINT, as_read, encode
from scheduler.model.encryption import Secret
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import clip
from scheduler.model.redact import redact

MAX_LINES = 100
MAX_LINE = 500

_FIRST_LINE = threading.RLock()


class Notes:
    __slots__ = ("_fields", "_lines", "version")

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._lines: deque[str] | None = None  # Most runs log nothing, and a deque is large.
        self.version = 0

    def set(self, **fields: Any) -> None:
        self._fields.update(fields)
        self.version += 1

    def add_line(self, line: str) -> None:
        with _FIRST_LINE:
            self._lines = self._lines or deque(maxlen=MAX_LINES)
            self._lines.append(line)
        self.version += 1

    def snapshot(self) -> dict[str, Any]:
        """By their names in the job's document. Safe while a handler's thread writes."""
        fields = self._fields.copy()
        return fields | {"logs": list(self._lines)} if self._lines else fields

    def absorb(self, snapshot: dict[str, Any]) -> None:
        """Take over the notes that a child process made."""
        self._lines = deque(snapshot.get("logs", ()), MAX_LINES)
        self.set(**{key: value for key, value in snapshot.items() if key != "logs"})


_log = logging.getLogger("scheduler.job")


class JobContext:
    """The running job. Nothing here waits for the database, so nothing needs `await`."""

    def __init__(self, job: LockedJob) -> None:
        self.locked = job
        self.notes = Notes()
        self.id: str = str(job.id)
        self.name: str = job.name
        self.attempt: int = job.attempt
        self.data: dict[str, Any] = job.data
        self.meta: dict[str, Any] = job.meta
        self.scheduled_at: datetime = job.scheduled_at
        self.cancelled: bool = False
        """Turns true when the run should stop. A handler on a thread has to look at it."""
        self.secrets: list[Secret] = []
        """Those of its arguments. They are masked in logs and errors while they are held here."""

    @property
    def idempotency_key(self) -> str:
        """The same across retries, and new for each tick of a schedule."""
        return f"{self.id}-{self.scheduled_at:%Y%m%dT%H%M%S%f}"

    @property
    def last_checkpoint(self) -> Any:
        """The latest checkpoint of this run or an earlier try of it, or None."""
        latest = self.notes.snapshot().get("checkpoint", self.locked.checkpoint)
        return as_read({"": latest})[""]

    def checkpoint(self, value: object) -> None:
        """Save where the work has got to, for a run that takes over after a stop or a failure."""
        self.notes.set(checkpoint=encode(value, "checkpoint", MAX_CHECKPOINT))

    def progress(self, percent: float, message: str | None = None) -> None:
        if not isinstance(percent, int | float) or not -1e-6 <= percent <= 100 + 1e-6:
            raise InvalidArguments(f"Progress is a number from 0 to 100, not {percent!r:.80}.")
        self.notes.set(
            progress=min(max(percent, 0), 100),
            progressMessage=None if message is None else clip(str(message), MAX_LINE),
        )

    def log(self, message: object) -> None:
        """Log a line, and keep it with the job's run."""
        self.notes.add_line(clip(str(message), MAX_LINE))
        _log.info("%s", redact(str(message)))


active: ContextVar[JobContext | None] = ContextVar("scheduler_job", default=None)


def current_job() -> JobContext:
    """The job whose handler is calling."""
    if (job := active.get()) is None:
        raise SchedulerError("current_job() was called outside a running job.")
    return job
