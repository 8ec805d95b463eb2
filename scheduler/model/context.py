"""What a handler can learn about its own run."""

import logging
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.codec import MAX_CHECKPOINT, as_read, encode
from scheduler.model.encryption import Secret
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import clip
from scheduler.model.redact import redact
from scheduler.notes import MAX_LINE, Notes

_log = logging.getLogger("scheduler.model.job")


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
