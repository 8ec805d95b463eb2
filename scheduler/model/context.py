"""`current_job()`: what a handler can read and report about its own run."""

import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from datetime import datetime
from types import MappingProxyType
from typing import Any, Literal

from scheduler.errors import InvalidArguments, SchedulerError
from scheduler.model.codec import MAX_CHECKPOINT, as_read, encode
from scheduler.model.encryption import Secret
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import clip
from scheduler.model.redact import redact
from scheduler.model.workflow.calls import Workflow
from scheduler.model.workflow.records import Recorder
from scheduler.model.workflow.run import WorkflowRun

_log = logging.getLogger("scheduler.job")

MAX_LINES = 100
MAX_LINE = 500

_LOCK = threading.RLock()


class JobContext(Workflow):
    """The running job, as `current_job()` gives it to a handler.

    `progress`, `log` and `checkpoint` do not wait for the database, so they need no `await`. The
    worker stores their latest values every 0.4 seconds, and at the end of the run.
    """

    ended: Literal["returned", "raised"] | None = None
    """How the handler has ended, or None while it runs."""
    resources: Mapping[str, Any] = MappingProxyType({})
    """The mappings that the app's lifespans have yielded in this process, merged."""

    def __init__(self, job: LockedJob, recorders: Callable[["JobContext"], Recorder]) -> None:
        self.locked = job
        self._recorders = recorders
        self._run: WorkflowRun | None = None
        self.notes = Notes()
        self.id: str = str(job.id)
        """The job's id."""
        self.name: str = job.name
        """The job's name."""
        self.attempt: int = job.attempt
        """The number of this attempt, from 1. Each tick of a schedule starts at 1 again."""
        self.data: dict[str, Any] = job.data
        """The handler's arguments, in their stored form. Middleware may change them."""
        self.meta: dict[str, Any] = job.meta
        """The context that was passed as `meta`, such as a tenant."""
        self.scheduled_at: datetime = job.scheduled_at
        """The time that the run stands for: the tick, for a schedule. Retries keep it."""
        self.cancelled: bool = False
        """True once the run should stop: for a cancel, a timeout, a shutdown or a lost lock.

        A handler on a thread cannot be interrupted, so it has to look at this.
        """
        # The secrets in the arguments. Holding them here keeps them masked in logs and errors.
        self.secrets: list[Secret] = []

    @property
    def idempotency_key(self) -> str:
        """A key for other services: the same across retries, and new for each tick."""
        return f"{self.id}-{self.scheduled_at:%Y%m%dT%H%M%S%f}"

    @property
    def last_checkpoint(self) -> Any:
        """The latest checkpoint of this attempt or an earlier one, or None."""
        latest = self.notes.snapshot().get("checkpoint", self.locked.checkpoint)
        return as_read({"": latest})[""]

    def checkpoint(self, value: object) -> None:
        """Save how far the work has come. A later attempt reads it as `last_checkpoint`.

        It survives retries and restarts, until the run succeeds.

        Raises:
            InvalidArguments: The value cannot be stored, or is larger than 1 MB.
        """
        self.notes.set(checkpoint=encode(value, "checkpoint", MAX_CHECKPOINT))

    def progress(self, percent: float, message: str | None = None) -> None:
        """Report progress, which `Job.progress` and the dashboard show.

        Args:
            percent: From 0 to 100.
            message: What the handler is doing, in up to 500 characters.

        Raises:
            InvalidArguments: `percent` is out of range.
        """
        if not isinstance(percent, int | float) or not -1e-6 <= percent <= 100 + 1e-6:
            raise InvalidArguments(f"Progress is a number from 0 to 100, not {percent!r:.80}.")
        self.notes.set(
            progress=min(max(percent, 0), 100),
            progressMessage=None if message is None else clip(str(message), MAX_LINE),
        )

    def log(self, message: object) -> None:
        """Log a line, and store it with the run: the last 100 lines, 500 characters each."""
        self.notes.add_line(clip(str(message), MAX_LINE))
        _log.info("%s", redact(str(message)))

    def _workflow_run(self) -> WorkflowRun:
        if self._run is None:
            with _LOCK:
                self._run = self._run or WorkflowRun(self, self._recorders(self))
        return self._run


async def finish_after(job: JobContext, handler: Awaitable[Any]) -> Any:
    """Await a job's handler. If it has steps, they may change how the run ends."""
    try:
        value = await handler
    except BaseException as error:
        job.ended = "raised"
        if job._run:
            await job._run.finish(error)
        raise
    job.ended = "returned"
    if job._run:
        await job._run.finish(None)
    return value


active: ContextVar[JobContext | None] = ContextVar("scheduler_job", default=None)


def current_job() -> JobContext:
    """Return the running job, from inside its handler or any code that the handler calls.

    Raises:
        SchedulerError: No job is running here. In a test, use `scheduler.testing.fake_job`.
    """
    if (job := active.get()) is None:
        raise SchedulerError("current_job() was called outside a running job.")
    return job


class Notes:
    """What a handler has reported so far: its progress, checkpoint and log lines.

    Writing here is cheap. The heartbeat looks at `version`, and stores the notes when it has
    changed.
    """

    __slots__ = ("_fields", "_lines", "holds", "renewed", "version")

    def __init__(self) -> None:
        self._fields: dict[str, Any] = {}
        self._lines: deque[str] | None = None  # Most runs log nothing, and a deque is large.
        self.version = 0
        self.holds: set[object] | None = None
        """The run's open transactions that hold its job. Most runs never have one."""
        self.renewed = 0.0
        """When the last transaction that committed renewed the lock, on the monotonic clock."""

    def set(self, **fields: Any) -> None:
        self._fields.update(fields)
        self.version += 1

    def add_line(self, line: str) -> None:
        with _LOCK:
            self._lines = self._lines or deque(maxlen=MAX_LINES)
            self._lines.append(line)
        self.version += 1

    def start_afresh(self) -> None:
        """It is a note, because notes reach the worker from a child process too."""
        self.set(attempts=None)

    @property
    def started_afresh(self) -> bool:
        """Whether a new step has succeeded, so that this run counts as the first attempt."""
        return "attempts" in self._fields

    def snapshot(self) -> dict[str, Any]:
        """The notes by their stored field names. It is safe while a handler's thread writes."""
        fields = self._fields.copy()
        return fields | {"logs": list(self._lines)} if self._lines else fields

    def absorb(self, snapshot: dict[str, Any]) -> None:
        """Take over the notes that a child process made."""
        self._lines = deque(snapshot.get("logs", ()), MAX_LINES)
        self.set(**{key: value for key, value in snapshot.items() if key != "logs"})
