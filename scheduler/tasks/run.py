"""`TaskList.run`: locks tasks for the pool and stores their outcomes, a batch at a time."""

import time

from scheduler.errors import SchedulerError, Unavailable
from scheduler.logs import log
from scheduler.model.job import State
from scheduler.model.outcome import Stop
from scheduler.model.retry import POISON_TASK_LOSSES
from scheduler.model.transitions import End
from scheduler.store import tasks
from scheduler.tasks.locks import LockedTask, TaskLocks
from scheduler.tasks.pool import Function, Pool

_MAX_BATCH = 1000
_PREFETCH = 0.25
"""Seconds of work that are locked before a runner is free for them."""
_MAX_WAIT = 5.0
"""Seconds after which tasks that have not started go back, for others to take."""


class TaskRun:
    """One call of `TaskList.run`."""

    def __init__(self, locks: TaskLocks, function: Function, concurrency: int) -> None:
        self._locks = locks
        self._concurrency = concurrency
        self._pool = Pool(locks, function, concurrency)
        self._poll = min(1.0, locks._runtime.settings.process_every.total_seconds())
        self._locked: set[LockedTask] = set()
        self._unstored: list[LockedTask] = []
        """The tasks whose outcome is decided and not yet stored."""
        self._stored = 0
        self._alone = False
        """Whether the last task that was locked is a possible poison task."""

    async def until_done(self) -> None:
        # This raises if MongoDB has never answered, because then the address may be wrong.
        await self._locks._write_store()
        try:
            await self._work()
        finally:
            await self._stop()

    async def _work(self) -> None:
        pool, in_outage = self._pool, False
        while pool.fatal is None:
            try:
                await self._store(skip_held=True)
                await self._take()
                if len(self._unstored) == len(self._locked):
                    # There is nothing else to do. A very large result may also need more time.
                    await self._store(skip_held=False)
                if not self._locked and not await self._any_open():
                    return
                in_outage = False
            except SchedulerError as error:
                # Any refusal may pass, so an outcome is kept for as long as its lock holds.
                if not isinstance(error, Unavailable) and all(t.in_doubt for t in self._unstored):
                    raise
                if not in_outage:
                    log.warning("The task list %r waits for MongoDB: %s", self._locks.name, error)
                in_outage = True
            pool.fill()
            await pool.wait(self._poll)
        raise pool.fatal

    async def _any_open(self) -> bool:
        return await tasks.any_open(await self._locks._read_store(), self._locks.name)

    async def _take(self) -> None:
        pool = self._pool
        try:
            if time.monotonic() - pool.ready[0].lease.taken > _MAX_WAIT:
                pool.give_back_ready()
                pool.seconds = _MAX_WAIT
        except IndexError:
            pass
        # Outcomes that wait for a transaction leave their room to other tasks, up to a limit.
        in_use = len(self._locked) - min(len(self._unstored), self._concurrency)
        room = min(self._concurrency + self._prefetch_count() - in_use, _MAX_BATCH)
        if room > 0 and not (self._alone and self._locked):
            taken = await self._locks.take_many(room, idle=not self._locked)
            self._alone = any(locked.job.losses >= POISON_TASK_LOSSES for locked in taken)
            self._locked.update(taken)
            pool.add(taken)

    def _prefetch_count(self) -> int:
        """Slow tasks are not prefetched, because another process may have room for them."""
        if (seconds := self._pool.seconds) is None or seconds > _PREFETCH:
            return 0
        calls = self._concurrency * _PREFETCH / max(seconds, 1e-6)
        return int(min(calls, self._stored, _MAX_BATCH))

    async def _store(self, *, skip_held: bool) -> None:
        done, batch = self._pool.done, self._unstored
        while done:
            batch.append(done.popleft())
        if not batch:
            return
        for one in await self._locks.release(batch, skip_held=skip_held):
            if one.transition == End(State.FAILED):
                log.warning("The task %r of %r failed: %r", one.job.key, one.job.name, one.error)
        self._unstored = [locked for locked in batch if not locked.dropped]
        self._locked.difference_update(locked for locked in batch if locked.dropped)
        self._stored += len(batch) - len(self._unstored)

    async def _stop(self) -> None:
        """Stop the running calls, and release their locks only after they have ended."""
        pool = self._pool
        try:
            pool.give_back_ready()
            for locked in self._locked:
                locked.stop(Stop.SHUTDOWN)
            while pool.busy:
                await pool.wait(self._poll)
            await self._store(skip_held=True)
            await self._store(skip_held=False)
        except SchedulerError as error:
            log.warning("%d tasks come back when their locks expire: %s", len(self._locked), error)
        finally:
            pool.close()
            for locked in self._locked:
                locked.drop()
