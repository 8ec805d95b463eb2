"""Lets the records of concurrent workflows share writes.

A caller adds its record to a list, and then waits for its turn. If an earlier caller's write has
not stored the record by then, it writes the whole list. So a workflow alone writes at once, with no
other task or thread between it and the driver.
"""

import asyncio
import threading
from collections import deque
from itertools import islice

from scheduler.model.workflow.records import Record
from scheduler.store import steps
from scheduler.store.store import Store

_MAX_BATCH = 1000


class _Entry:
    __slots__ = ("prefix", "record", "stored")

    def __init__(self, prefix: str, record: Record) -> None:
        self.prefix = prefix
        self.record = record
        self.stored: Record | None = None


class StepWriter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pending: deque[_Entry] = deque()
        self._threads = threading.Lock()
        self._tasks = asyncio.Lock()

    async def put(self, prefix: str, record: Record) -> Record:
        """Store the record, and return the one that counts."""
        self._pending.append(entry := _Entry(prefix, record))
        if self._store.driver.blocking:
            with self._threads:
                return await self._write_up_to(entry)
        async with self._tasks:
            return await self._write_up_to(entry)

    async def _write_up_to(self, own: _Entry) -> Record:
        """The record of a caller that was cancelled stays in the list, since its work is done."""
        link = self._store.driver.latency.upload
        while own.stored is None:
            waiting = list(islice(self._pending.copy(), _MAX_BATCH))
            batch = waiting[: link.fit(one.record.size for one in waiting)]
            try:
                with link.carrying(sum(one.record.size for one in batch)):
                    stored = await steps.put(self._store, [(e.prefix, e.record) for e in batch])
            except Exception:
                self._pending.remove(own)  # Each caller gets the error in its own turn.
                raise
            for entry, record in zip(batch, stored, strict=True):
                entry.stored = record
                self._pending.popleft()
        return own.stored


async def put(store: Store, prefix: str, record: Record) -> Record:
    return await store.shared("step writer", lambda: StepWriter(store)).put(prefix, record)
