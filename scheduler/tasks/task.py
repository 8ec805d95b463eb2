"""One task, as user code sees it."""

import threading
import weakref
from collections.abc import Awaitable, Generator
from dataclasses import dataclass
from typing import Any

from scheduler.blocking import Blocking, blocking
from scheduler.errors import LockLost
from scheduler.model.codec import MAX_RESULT, encode
from scheduler.model.job import Job
from scheduler.model.outcome import (
    Outcome,
    Succeeded,
)
from scheduler.store.documents import read_job
from scheduler.store.mongo.driver import Document
from scheduler.tasks.fetch import TaskFetcher
from scheduler.tasks.hold import GIVEN_BACK, Hold, store_completions


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskInfo(Job):
    """A task as it was when it was read: a job's snapshot whose `id` is the task's own."""

    job_id: str


def read_task(document: Document) -> TaskInfo:
    job = read_job(document)
    fields: dict[str, Any] = vars(job) | {"id": job.key, "job_id": job.id}
    return TaskInfo(**fields)


class _Taken:
    def __init__(self, hold: Hold) -> None:
        self._hold = hold
        self.id: str = hold.job.key
        self.data = hold.job.data
        self.attempt = hold.job.attempt

    @property
    def cancelled(self) -> bool:
        """Whether to stop working on it: it was cancelled, or its lock is no longer safe."""
        return self._hold.stopped is not None

    def _lost(self) -> LockLost:
        return LockLost(
            f"The task {self.id!r:.80} is no longer locked here, so nothing was stored. "
            "It was settled already, a for loop moved on and gave it back, it was purged, "
            "or its lock expired."
        )

    def __repr__(self) -> str:
        return f"<task {self.id!r} of {self._hold.job.name!r}>"


class Task(_Taken):
    """A task that stays locked until it is settled, or until nothing refers to it."""

    def __init__(self, hold: Hold, fetcher: TaskFetcher) -> None:
        super().__init__(hold)
        self._fetcher = fetcher
        self._settling = threading.Lock()
        weakref.finalize(self, hold.drop).atexit = False

    async def finish(self, result: object = None) -> None:
        """Store the result. The task is never taken again."""
        await self._settle(Succeeded(encode(result, "result", MAX_RESULT)))

    async def fail(self, error: BaseException | str = "The task failed.") -> None:
        """Use an attempt. If it has another, the task goes to the end of the list."""
        await self._settle(self._hold.failure(error))

    async def release(self) -> None:
        """Put the task back in its place, with no attempt used."""
        await self._settle(GIVEN_BACK)

    async def _settle(self, outcome: Outcome) -> None:
        if not self._settling.acquire(blocking=False):  # The first call decides.
            raise self._lost()
        try:
            if self._hold.dropped:
                raise self._lost()
            self._hold.decide(outcome)
            if not await store_completions(await self._fetcher._write_store(), [self._hold]):
                raise self._lost()
        finally:
            self._settling.release()
        if outcome is GIVEN_BACK:
            self._fetcher.rewind()


class BlockingTask(_Taken, Blocking[Task]):
    """A `Task` from `app.sync.tasks`, whose calls block."""

    def __init__(self, inner: Task) -> None:
        _Taken.__init__(self, inner._hold)
        Blocking.__init__(self, inner)

    finish = blocking(Task.finish)
    fail = blocking(Task.fail)
    release = blocking(Task.release)


class _Noted:
    def __await__(self) -> Generator[None]:
        yield from ()


class RunningTask(_Taken):
    """What `run` passes to its function. An outcome is stored once the function has returned.

    So its calls do no I/O, and work with or without `await`.
    """

    def finish(self, result: object = None) -> Awaitable[None]:
        return self._note(Succeeded(encode(result, "result", MAX_RESULT)))

    def fail(self, error: BaseException | str = "The task failed.") -> Awaitable[None]:
        return self._note(self._hold.failure(error))

    def _note(self, outcome: Outcome) -> Awaitable[None]:
        if self._hold.ending or self._hold.lease.gone:
            raise self._lost()
        self._hold.decide(outcome)
        return _Noted()
