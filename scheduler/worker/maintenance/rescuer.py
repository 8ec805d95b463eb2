"""Takes back the jobs whose lock has expired. Every worker does this, so there is no leader."""

import asyncio
import time
from collections.abc import Callable, Container
from datetime import timedelta

from bson import ObjectId

from scheduler.errors import SchedulerError
from scheduler.runtime import Runtime
from scheduler.store import definitions
from scheduler.store.poll import Poll
from scheduler.store.release import Released
from scheduler.store.rescue import expired, take_back
from scheduler.store.store import Store
from scheduler.worker.maintenance.registration import Registration

_BATCH = 200


class Rescuer:
    """Looks for expired locks when a poll has seen one, or by its own timer if polls are rare.

    An outage also expires the locks of workers that are alive. So after an outage the rescuer
    waits for a grace period, in which those workers can store their outcomes. A time in which
    MongoDB serves reads but takes no writes is an outage too. The registration's writes show it.
    """

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        registration: Registration,
        own_locks: Container[tuple[ObjectId, ObjectId]],
        released: Callable[[Released], None],
    ) -> None:
        """Make it before the worker connects. `own_locks` has the id and token of each lock."""
        self._runtime = runtime
        self._store = store
        self._registration = registration
        self._own_locks = own_locks
        self._released = released
        self._grace = min(runtime.settings.lock_lifetime / 2, timedelta(seconds=5)).total_seconds()
        self._interval = min(1.0, self._grace / 2)
        # A worker that takes this long to connect has probably started during an outage.
        self._answer_due_at = time.monotonic() + self._interval
        self._grace_until = 0.0
        self._any_expired = asyncio.Event()

    def polled(self, poll: Poll) -> None:
        self._in_grace_period()
        if poll.expired:
            self._any_expired.set()

    async def rescue_and_wait(self) -> None:
        self._any_expired.clear()
        while await self._rescue_some() == _BATCH:
            pass
        if self._runtime.settings.process_every.total_seconds() > self._interval:
            await asyncio.sleep(self._interval)
        else:
            await self._any_expired.wait()

    async def _rescue_some(self) -> int:
        runtime, store, now = self._runtime, self._store, self._store.clock.now()
        found = await expired(store, now, _BATCH)
        jobs = [job for job in found if (job.id, job.token) not in self._own_locks]
        if self._in_grace_period() or not jobs:
            return 0
        keep = await definitions.keep_of(store, runtime.registry.specs, runtime.settings.keep)
        try:
            done = await take_back(store, jobs, now, runtime.settings.lock_lifetime, keep)
        except SchedulerError:
            self._grace_until = time.monotonic() + self._grace
            raise
        for one in done:
            self._released(one)
        return len(done)

    def _in_grace_period(self) -> bool:
        """Call this whenever MongoDB has answered. A late answer begins a grace period."""
        now = time.monotonic()
        if now > self._answer_due_at or self._registration.writes_fail:
            self._grace_until = now + self._grace
        self._answer_due_at = now + self._interval + self._grace
        return now < self._grace_until
