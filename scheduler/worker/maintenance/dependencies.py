"""Tends parents and children: at once after a parent's end here, and at each poll for others."""

import asyncio
from contextlib import suppress

from scheduler.store import dependencies
from scheduler.store.release import Released
from scheduler.store.store import Store


class DependencyResolver:
    def __init__(self, store: Store, interval: float, wake: dependencies.Wake) -> None:
        self._store = store
        self._interval = interval
        self._wake = wake
        self._wakeup = asyncio.Event()
        self._tending = False

    @property
    def busy(self) -> bool:
        return self._tending or self._wakeup.is_set()

    def released(self, released: Released) -> None:
        if released.affects_children:
            self._wakeup.set()

    async def resolve(self) -> bool:
        self._wakeup.clear()
        return await dependencies.resolve(self._store, self._wake)

    async def resolve_and_wait(self) -> None:
        self._tending = True
        try:
            await self.resolve()
        finally:
            self._tending = False
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interval):
                await self._wakeup.wait()
