"""Tells the database that a worker is alive and what it defines."""

import os
import socket
from collections.abc import Mapping
from datetime import timedelta

from scheduler.model.registry import Spec
from scheduler.runtime import Runtime
from scheduler.store import definitions, manage, stats, workers
from scheduler.store.mongo.indexes import ensure_indexes
from scheduler.store.mongo.ownership import ensure_expiry
from scheduler.store.store import Store
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.maintenance.recurring import ScheduleUpdater


class Registration:
    def __init__(
        self, runtime: Runtime, store: Store, worker: str, specs: Mapping[str, Spec], slots: Slots
    ) -> None:
        self._slots = slots
        self._runtime = runtime
        self._store = store
        self._worker = worker
        self._specs = specs
        self._schedules = ScheduleUpdater(store, specs)
        self._published: set[str] = set()
        self._lifetime = min(runtime.settings.lock_lifetime, timedelta(seconds=15))
        self.interval = self._lifetime.total_seconds() / 3

    async def enter(self, *, quickly: bool) -> None:
        """With `quickly`, it finds out within two seconds that MongoDB is not there."""
        if quickly:
            with self._store.driver.within(2):
                await self._store.align_clock()
        await self.refresh(repair=True)

    async def refresh(self, *, repair: bool) -> None:
        """With `repair`, it sets up afresh, as it must after someone has dropped the database."""
        if repair:
            await self._runtime.ownership.check(self._store, with_helpers=True)
            await ensure_indexes(self._store)
            await ensure_expiry(self._store, "workers")
            await ensure_expiry(self._store, stats.HELPER)
            self._runtime.indexed = True
            self._published.clear()
        await self._store.align_clock()
        facts = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "names": sorted(self._specs),
            "running": self._slots.running,
            "maxConcurrency": self._runtime.settings.max_concurrency,
            "schedules": self._schedules.claims(),
        }
        await workers.announce(self._store, self._worker, facts, self._lifetime)
        if new := [spec for spec in self._specs.values() if spec.name not in self._published]:
            await self._publish(new)
        await self._schedules.follow_code()

    async def leave(self) -> None:
        await workers.withdraw(self._store, self._worker)

    async def _publish(self, specs: list[Spec]) -> None:
        await definitions.publish(self._store, specs)
        unsettled = await definitions.unsettled(self._store)
        for spec in specs:
            if spec.priority and spec.name in unsettled:
                await manage.settle_priority(self._store, spec.name, spec.priority)
        await definitions.mark_settled(self._store, [spec.name for spec in specs])
        self._published.update(spec.name for spec in specs)
