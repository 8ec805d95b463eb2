"""`run`: keeps the pool fed, and stores their outcomes, a batch at a time."""

import logging
import time

from scheduler.errors import SchedulerError, Unavailable
from scheduler.model.job import State
from scheduler.model.outcome import Stop
from scheduler.model.retry import POISON_TASK_LOSSES
from scheduler.model.transitions import End
from scheduler.store import tasks
from scheduler.tasks.fetch import TaskFetcher
from scheduler.tasks.hold import GIVEN_BACK, Hold, store_completions
from scheduler.tasks.pool import Function, Pool

log = logging.getLogger("scheduler")

_MAX_BATCH = 1000
_AHEAD = 0.25
"""Seconds of work that are locked before there is a lane for them."""
_MAX_WAIT = 5.0
"""Seconds after which tasks that have not started go back, for others to take."""


class TaskRun:
    def __init__(self, fetcher: TaskFetcher, function: Function, concurrency: int) -> None:
        self._fetcher = fetcher
        self._concurrency = concurrency
        self._pool = Pool(function, concurrency, blocking=fetcher._blocking)
        self._poll = min(1.0, fetcher._runtime.settings.process_every.total_seconds())
        self._held: set[Hold] = set()
        self._unstored: list[Hold] = []
        self._stored = 0
        self._alone = False

    async def until_done(self) -> None:
        await (
            self._fetcher._write_store()
        )  # An address that never worked is an error, not an outage.
        try:
            await self._work()
        finally:
            await self._wind_up()

    async def _work(self) -> None:
        pool, cut_off = self._pool, False
        while pool.fatal is None:
            try:
                await self._store()
                await self._take()
                if not self._held and not await self._any_open():
                    return
                cut_off = False
            except Unavailable as error:
                if not cut_off:
                    log.warning("The task list %r waits for MongoDB: %s", self._fetcher.name, error)
                cut_off = True
            pool.fill()
            await pool.wait(self._poll)
        raise pool.fatal

    async def _any_open(self) -> bool:
        return await tasks.any_open(await self._fetcher._read_store(), self._fetcher.name)

    async def _take(self) -> None:
        pool = self._pool
        try:
            if time.monotonic() - pool.ready[0].lease.taken > _MAX_WAIT:
                pool.give_back_ready()
                pool.seconds = _MAX_WAIT
        except IndexError:
            pass
        room = min(self._concurrency + self._ahead() - len(self._held), _MAX_BATCH)
        if room > 0 and not (self._alone and self._held):
            holds = await self._fetcher.many(room, idle=not self._held)
            self._alone = any(hold.job.losses >= POISON_TASK_LOSSES for hold in holds)
            self._held.update(holds)
            pool.ready.extend(holds)

    def _ahead(self) -> int:
        """None for slow work, which another process may have room for."""
        if (seconds := self._pool.seconds) is None or seconds > _AHEAD:
            return 0
        return int(min(self._concurrency * _AHEAD / max(seconds, 1e-6), self._stored, _MAX_BATCH))

    async def _store(self) -> None:
        done, batch = self._pool.done, self._unstored
        while done:
            batch.append(done.popleft())
        if not batch:
            return
        for one in await store_completions(await self._fetcher._write_store(), batch):
            if one.report.outcome is GIVEN_BACK:
                self._fetcher.rewind()
            elif one.transition == End(State.FAILED):
                log.warning("The task %r of %r failed: %r", one.job.key, one.job.name, one.error)
        self._held.difference_update(batch)
        self._stored += len(batch)
        self._unstored = []

    async def _wind_up(self) -> None:
        """Stop what runs, and only then free its locks."""
        pool = self._pool
        try:
            pool.give_back_ready()
            for hold in self._held:
                hold.stop(Stop.SHUTDOWN)
            while pool.busy:
                await pool.wait(self._poll)
            await self._store()
        except SchedulerError as error:
            log.warning("%d tasks come back when their locks expire: %s", len(self._held), error)
        finally:
            pool.close()
            for hold in self._held:
                hold.drop()
