"""Runs `store.dependencies.resolve` in a worker."""

import asyncio
from contextlib import suppress

from scheduler.store import dependencies
from scheduler.store.release import Released
from scheduler.store.store import Store


class DependencyResolver:
    """Queues or fails the children of jobs that have ended.

    It runs at once when a parent ends in this worker, and at each poll for all other changes.
    """

    def __init__(self, store: Store, interval: float, wake: dependencies.Wake) -> None:
        self._store = store
        self._interval = interval
        self._wake = wake
        self._wakeup = asyncio.Event()
        self._resolving = False

    @property
    def busy(self) -> bool:
        return self._resolving or self._wakeup.is_set()

    def released(self, released: Released) -> None:
        if released.affects_children:
            self._wakeup.set()

    async def resolve(self) -> bool:
        """Resolve every job that needs it, and return whether there were any."""
        self._wakeup.clear()
        return await dependencies.resolve(self._store, self._wake)

    async def resolve_and_wait(self) -> None:
        self._resolving = True
        try:
            await self.resolve()
        finally:
            self._resolving = False
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interval):
                await self._wakeup.wait()
