"""Stores outcomes in bulk: at once when idle, and in growing batches under load."""

import asyncio
from collections.abc import Callable

from scheduler.store.driver import Slow
from scheduler.store.release import Ending, Released, release
from scheduler.store.store import Store

_MAX_BATCH = 500


class Writer:
    def __init__(self, store: Store, stored: Callable[[Ending, Released | None], None]) -> None:
        """`stored` hears of each ending once, with None if its lock was lost."""
        self._store = store
        self._stored = stored
        self._pending: list[Ending] = []
        self._wakeup = asyncio.Event()

    def submit(self, ending: Ending) -> None:
        self._pending.append(ending)
        self._wakeup.set()

    async def write(self) -> None:
        """Write one batch. After an error it stays at the head, for the next call."""
        await self._wakeup.wait()
        try:
            await self._write(self._pending[:_MAX_BATCH])
        except Slow:
            # A caller's open transaction holds one of the jobs. Let the others past it.
            for _ in range(len(self._pending)):
                try:
                    with self._store.driver.within(0.5):
                        await self._write(self._pending[:1])
                except Slow:
                    self._pending.append(self._pending.pop(0))

    async def _write(self, batch: list[Ending]) -> None:
        done = {(one.job.id, one.job.token): one for one in await release(self._store, batch)}
        del self._pending[: len(batch)]
        if not self._pending:
            self._wakeup.clear()
        for ending in batch:
            self._stored(ending, done.get((ending.job.id, ending.job.token)))
