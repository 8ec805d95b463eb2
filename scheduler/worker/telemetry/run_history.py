"""Stores the runs of schedules for `app.runs()`. No job waits for that, or fails with it."""

import asyncio
from collections import deque

from scheduler.errors import SchedulerError, Unavailable
from scheduler.logs import log
from scheduler.model.batches import MAX_ITEMS
from scheduler.runtime import Runtime
from scheduler.store import runs
from scheduler.store.release import Released
from scheduler.store.store import Store

_MAX_PENDING = 10_000
"""Past this, the oldest are dropped. Their jobs still hold them, so their next runs store them."""
_GATHER = 0.05
"""Seconds between writes. If the worker dies, only the last 10 runs of a job can be found."""
_RETRY_AFTER = 1.0


class RunHistory:
    """Collects the runs of schedules as they are released, and writes them in batches."""

    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._runtime = runtime
        self._store = store
        self._pending: deque[runs.Recent] = deque(maxlen=_MAX_PENDING)
        self._batch: list[runs.Recent] = []
        self._arrived = asyncio.Event()
        self._indexed = False
        self._warned = False

    def released(self, released: Released) -> None:
        if released.job.repeat and released.report.started_at:
            self._pending.append(runs.of_release(released))
            self._arrived.set()

    async def wait_and_save(self) -> None:
        await self._arrived.wait()
        self._arrived.clear()
        while not await self.save():
            await asyncio.sleep(_RETRY_AFTER)
        await asyncio.sleep(_GATHER)

    async def save(self) -> bool:
        """Store the runs that have ended so far, and say whether that worked.

        It raises no error of MongoDB, which would make the whole worker count as cut off.
        """
        try:
            await self._write_batch()
            for left in range(len(self._pending), 0, -MAX_ITEMS):
                self._batch = [self._pending.popleft() for _ in range(min(left, MAX_ITEMS))]
                await self._write_batch()
        except SchedulerError as error:
            self._indexed = False  # A dropped index may be the cause.
            if not self._warned and not isinstance(error, Unavailable):
                self._warned = True
                log.warning("The history of schedules cannot be stored. Jobs still run. %s", error)
            return False
        self._warned = False
        return True

    async def _write_batch(self) -> None:
        if not self._batch:
            return
        if not self._indexed:
            await self._runtime.ownership.check_helper(self._store, runs.HELPER)
            await runs.create_indexes(self._store)
            self._indexed = True
        await runs.record(self._store, self._batch, self._runtime.settings.keep_runs)
        self._batch = []
