"""Takes back the jobs whose lock has expired. Every worker does, so there is no leader."""

import time
from collections.abc import Callable, Container
from datetime import timedelta

from bson import ObjectId

from scheduler.runtime import Runtime
from scheduler.store import definitions, release
from scheduler.store.release import Released
from scheduler.store.rescue import take_back
from scheduler.store.store import Store

_BATCH = 200


class Rescuer:
    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        held: Container[tuple[ObjectId, ObjectId]],
        released: Callable[[Released], None],
    ) -> None:
        self._runtime = runtime
        self._store = store
        self._held = held
        self._released = released
        self._grace = min(runtime.settings.lock_lifetime / 2, timedelta(seconds=5)).total_seconds()
        self.interval = min(1.0, self._grace / 2)
        self._last_look: float | None = None
        self._quiet_until = 0.0

    async def rescue(self) -> None:
        while await self._rescue_some() == _BATCH:
            pass

    async def _rescue_some(self) -> int:
        runtime, store, now = self._runtime, self._store, self._store.clock.now()
        expired = await release.expired(store, now, _BATCH)
        jobs = [job for job in expired if (job.id, job.token) not in self._held]
        if self._just_reconnected() or not jobs:
            return 0
        keep = await definitions.keep_of(store, runtime.registry.specs, runtime.settings.keep)
        done = await take_back(store, jobs, now, runtime.settings.lock_lifetime, keep)
        for one in done:
            self._released(one)
        return len(done)

    def _just_reconnected(self) -> bool:
        """An outage expires live workers' locks too. Let them store their outcomes first."""
        now = time.monotonic()
        if self._last_look is not None and now - self._last_look > self.interval + self._grace:
            self._quiet_until = now + self._grace
        self._last_look = now
        return now < self._quiet_until
