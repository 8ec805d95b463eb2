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
from scheduler.model.outcome import Outcome, Succeeded
from scheduler.tasks.locks import GIVEN_BACK, LockedTask, TaskLocks


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskInfo(Job):
    """A snapshot of a task. It has the fields of a `Job`, but `id` is the task's own id."""

    job_id: str
    """The id of the job that stores the task, for calls such as `app.cancel(id=...)`."""


def task_info(job: Job) -> TaskInfo:
    fields: dict[str, Any] = vars(job) | {"id": job.key, "job_id": job.id}
    return TaskInfo(**fields)


class _Taken:
    """What every kind of locked task shows to user code."""

    def __init__(self, locked: LockedTask) -> None:
        self._locked = locked
        self.id: str = locked.job.key
        """The id that the task was added with, as text."""
        self.data = locked.job.data
        """The data that the task was added with."""
        self.attempt = locked.job.attempt
        """Which attempt this is, counted from 1."""

    @property
    def cancelled(self) -> bool:
        """Whether to stop working, because the task was cancelled or may lose its lock."""
        return self._locked.stopped is not None

    def _lost(self) -> LockLost:
        return LockLost(
            f"The task {self.id!r:.80} is no longer locked here, so nothing was stored. "
            "It was already finished, failed or released, a for loop moved on and gave it back, "
            "it was purged, or its lock expired."
        )

    def __repr__(self) -> str:
        return f"<task {self.id!r} of {self._locked.job.name!r}>"


class Task(_Taken):
    """A locked task, from `TaskList.take` or from a loop over the list.

    It stays locked until you call `finish`, `fail` or `release`. If your code drops its last
    reference to the task before that, the lock expires after `lock_lifetime`. In an outage, these
    calls keep trying for as long as the lock holds, and then raise `Unavailable`.
    """

    def __init__(self, locked: LockedTask, locks: TaskLocks) -> None:
        super().__init__(locked)
        self._locks = locks
        self._settling = threading.Lock()
        weakref.finalize(self, locked.drop).atexit = False

    async def finish(self, result: object = None) -> None:
        """End the task as finished. It is never taken again.

        Args:
            result: A value to store, which `TaskList.get` shows.

        Raises:
            InvalidArguments: The result cannot be stored.
            LockLost: The task is no longer locked here, so nothing was stored.
        """
        await self._settle(Succeeded(encode(result, "result", MAX_RESULT)))

    async def fail(self, error: BaseException | str = "The task failed.") -> None:
        """Use an attempt. The task goes to the end of the list, or fails if it has none left.

        Args:
            error: The cause, as an exception or as text.

        Raises:
            LockLost: The task is no longer locked here, so nothing was stored.
        """
        await self._settle(self._locked.failure(error))

    async def release(self) -> None:
        """Put the task back at its position in the list, with no attempt used.

        Raises:
            LockLost: The task is no longer locked here.
        """
        await self._settle(GIVEN_BACK)

    async def _settle(self, outcome: Outcome, *, once: bool = False) -> None:
        """With `once` it does not wait out an outage, so that a loop can be left quickly."""
        if not self._settling.acquire(blocking=False):  # The first call decides.
            raise self._lost()
        try:
            if self._locked.dropped:
                raise self._lost()
            self._locked.decide(outcome)
            locks, locked = self._locks, self._locked
            if not await (locks.release([locked]) if once else locks.release_patiently(locked)):
                raise self._lost()
        finally:
            self._settling.release()


class BlockingTask(_Taken, Blocking[Task]):
    """A `Task` from `app.sync.tasks`. It has the same calls, without `await`."""

    def __init__(self, inner: Task) -> None:
        _Taken.__init__(self, inner._locked)
        Blocking.__init__(self, inner)

    finish = blocking(Task.finish)
    fail = blocking(Task.fail)
    release = blocking(Task.release)


class _Done:
    """An awaitable that needs no `await`."""

    def __await__(self) -> Generator[None]:
        yield from ()


class RunningTask(_Taken):
    """The task that `TaskList.run` passes to its function.

    The outcome is stored after the function has returned. So `finish` and `fail` do no I/O, and
    work with or without `await`.
    """

    def finish(self, result: object = None) -> Awaitable[None]:
        """End the task as finished, whatever the function then returns or raises.

        Args:
            result: A value to store, which `TaskList.get` shows.

        Raises:
            InvalidArguments: The result cannot be stored.
            LockLost: The task already has an outcome, or has lost its lock.
        """
        return self._decide(Succeeded(encode(result, "result", MAX_RESULT)))

    def fail(self, error: BaseException | str = "The task failed.") -> Awaitable[None]:
        """Use an attempt. The task goes to the end of the list, or fails if it has none left.

        Args:
            error: The cause, as an exception or as text.

        Raises:
            LockLost: The task already has an outcome, or has lost its lock.
        """
        return self._decide(self._locked.failure(error))

    def _decide(self, outcome: Outcome) -> Awaitable[None]:
        if self._locked.completion or self._locked.lease.gone:
            raise self._lost()
        self._locked.decide(outcome)
        return _Done()
