"""Tends parents and children: at once after a parent's end here, and at each poll for others."""

import asyncio
from contextlib import suppress

from scheduler.store import dependencies
from scheduler.store.release import Released
from scheduler.store.store import Store


class Relatives:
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
        if "tendAt" in released.change.fields:
            self._wakeup.set()

    async def tend(self) -> bool:
        self._wakeup.clear()
        return await dependencies.tend(self._store, self._wake)

    async def tend_and_wait(self) -> None:
        self._tending = True
        try:
            await self.tend()
        finally:
            self._tending = False
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interval):
                await self._wakeup.wait()
