"""What a handler can learn about its own run."""

from contextvars import ContextVar
from datetime import datetime
from typing import Any

from scheduler.errors import SchedulerError
from scheduler.locked import LockedJob


class JobContext:
    """The running job. Nothing here waits for the database, so nothing needs `await`."""

    def __init__(self, job: LockedJob) -> None:
        self._job = job
        self.id: str = str(job.id)
        self.name: str = job.name
        self.attempt: int = job.attempt
        self.data: dict[str, Any] = job.data
        self.meta: dict[str, Any] = job.meta
        self.scheduled_at: datetime = job.scheduled_at
        self.cancelled: bool = False
        """Turns true when the run should stop. A handler on a thread has to look at it."""

    @property
    def idempotency_key(self) -> str:
        """The same across retries, and new for each tick of a schedule."""
        return f"{self.id}-{self.scheduled_at:%Y%m%dT%H%M%S%f}"


active: ContextVar[JobContext | None] = ContextVar("scheduler_job", default=None)


def current_job() -> JobContext:
    """The job whose handler is calling."""
    if (job := active.get()) is None:
        raise SchedulerError("current_job() was called outside a running job.")
    return job
