"""Tells the database that a worker is alive, what it defines and which schedules it declares."""

import os
import socket
from collections.abc import Mapping
from datetime import timedelta

from scheduler.client.core import Core
from scheduler.registry import Spec
from scheduler.store import catalog, declare, manage, workers
from scheduler.store.indexes import ensure_expiry, ensure_indexes
from scheduler.store.store import Store


class Presence:
    def __init__(self, core: Core, store: Store, worker: str, specs: Mapping[str, Spec]) -> None:
        self._core = core
        self._store = store
        self._worker = worker
        self._specs = specs
        self._published: set[str] = set()
        self._lifetime = min(core.settings.lock_lifetime, timedelta(seconds=30))
        self.interval = self._lifetime.total_seconds() / 3

    async def enter(self, *, quickly: bool) -> None:
        """With `quickly`, it finds out within two seconds that MongoDB is not there."""
        if quickly:
            with self._store.driver.within(2):
                await self._store.align_clock()
        await ensure_indexes(self._store)
        await ensure_expiry(self._store, "workers")
        self._core.indexed = True
        await self.refresh()

    async def refresh(self) -> None:
        await self._store.align_clock()
        facts = {"host": socket.gethostname(), "pid": os.getpid(), "names": sorted(self._specs)}
        await workers.announce(self._store, self._worker, facts, self._lifetime)
        if new := [spec for spec in self._specs.values() if spec.name not in self._published]:
            await self._publish(new)

    async def leave(self) -> None:
        await workers.withdraw(self._store, self._worker)

    async def _publish(self, specs: list[Spec]) -> None:
        known = await catalog.published(self._store)
        await catalog.publish(self._store, specs)
        for spec in specs:
            if spec.priority and spec.name not in known:
                await manage.settle_priority(self._store, spec.name, spec.priority)
            if spec.schedule:
                await declare.declare(self._store, spec.schedule, spec.priority, in_code=True)
            self._published.add(spec.name)
