"""Stores outcomes in bulk: at once when idle, and in growing batches under load."""

import asyncio
import logging
import time
from collections.abc import Callable

from scheduler.errors import SchedulerError
from scheduler.store.driver import Slow
from scheduler.store.release import Ending, Released, release
from scheduler.store.store import Store

log = logging.getLogger("scheduler")

_MAX_BATCH = 500
_LINGER = 0.04


class Writer:
    def __init__(self, store: Store, stored: Callable[[Ending, Released | None], None]) -> None:
        """`stored` hears of each ending once, with None if its lock was lost."""
        self._store = store
        self._stored = stored
        self._pending: list[Ending] = []
        self._wakeup = asyncio.Event()
        self._hurry = asyncio.Event()
        self._written_at = 0.0

    def submit(self, ending: Ending, *, urgent: bool) -> None:
        """One that is not `urgent` may wait a moment for others, if a write has just been made."""
        self._pending.append(ending)
        self._wakeup.set()
        if urgent or len(self._pending) >= _MAX_BATCH // 2:
            self._hurry.set()

    async def write(self) -> None:
        """Write one batch. After an error it stays at the head, for the next call."""
        await self._wakeup.wait()
        if not self._hurry.is_set() and (wait := self._written_at + _LINGER - time.monotonic()) > 0:
            timer = asyncio.get_running_loop().call_later(wait, self._hurry.set)
            await self._hurry.wait()
            timer.cancel()
        if len(self._pending) <= _MAX_BATCH:
            self._hurry.clear()
        self._written_at = time.monotonic()
        try:
            await self._write(self._pending[:_MAX_BATCH])
        except Exception as error:
            if isinstance(error, SchedulerError) and not isinstance(error, Slow):
                raise
            # One job is at fault, as when a caller's open transaction holds it. Let the others by.
            for _ in range(len(self._pending)):
                await self._write_first()

    async def _write_first(self) -> None:
        first = self._pending[0]
        try:
            with self._store.driver.within(0.5):
                await self._write([first])
        except Slow:
            self._pending.append(self._pending.pop(0))
        except SchedulerError:
            raise
        except Exception:
            log.exception("The outcome cannot be written", extra=first.job.log_fields)
            self._done([first], [])

    async def _write(self, batch: list[Ending]) -> None:
        self._done(batch, await release(self._store, batch))

    def _done(self, batch: list[Ending], released: list[Released]) -> None:
        done = {(one.job.id, one.job.token): one for one in released}
        del self._pending[: len(batch)]
        if not self._pending:
            self._wakeup.clear()
        for ending in batch:
            self._stored(ending, done.get((ending.job.id, ending.job.token)))
