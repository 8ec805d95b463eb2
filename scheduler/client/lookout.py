"""Reads the jobs that are being watched, once for all watchers of a connection.

There is no background task: whichever watcher finds the last reading too old makes the next.
So it works the same on threads and on an event loop, and on a standalone server.
"""

import threading
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from bson import ObjectId

from scheduler.errors import SchedulerError
from scheduler.model.job import Job
from scheduler.store import query
from scheduler.store.documents import read_job
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

_INTERVAL = 0.1
# These change only when a lighter field does.
_HEAVY = dict.fromkeys(
    ("data", "shapes", "meta", "result", "checkpoint", "runs", "parents", "lockExpiresAt"), 0
)


@dataclass(slots=True)
class _Watched:
    watchers: int = 0
    read_at: float = 0.0
    """When the latest reading of it began."""
    outline: Document | None = None
    job: Job | None = None
    error: SchedulerError | None = None


class Lookout:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watched: dict[ObjectId, _Watched] = {}
        self._changing = threading.Lock()
        self._reading = threading.Lock()
        self._read_at = 0.0

    async def readings(self, job_id: ObjectId) -> AsyncGenerator[Job | None]:
        """The job as each reading finds it, from now on."""
        with self._changing:
            watched = self._watched.setdefault(job_id, _Watched())
            watched.watchers += 1
        try:
            seen, patience = time.monotonic(), 0.0
            while True:
                while watched.read_at <= seen:
                    await self._read_or_wait(patience)
                seen, patience = watched.read_at, _INTERVAL
                if watched.error:
                    raise type(watched.error)(*watched.error.args)
                yield watched.job
        finally:
            with self._changing:
                watched.watchers -= 1
                if not watched.watchers:
                    del self._watched[job_id]

    async def _read_or_wait(self, patience: float) -> None:
        least = min(_INTERVAL, 0.002 + len(self._watched) / 20_000)
        wait = self._read_at + max(patience, least) - time.monotonic()
        if wait > 0 or not self._reading.acquire(blocking=False):
            await self._store.driver.sleep(max(wait, least))
            return
        try:
            await self._read()
        finally:
            self._reading.release()

    async def _read(self) -> None:
        self._read_at = began = time.monotonic()
        watched, error = self._watched.copy(), None
        try:
            outlines = await query.by_ids(self._store, list(watched), _HEAVY)
            changed = [key for key, one in watched.items() if outlines.get(key) != one.outline]
            documents = await query.by_ids(self._store, changed) if changed else {}
            for key in changed:
                watched[key].outline = outlines.get(key)
                watched[key].job = read_job(documents[key]) if key in documents else None
        except SchedulerError as raised:
            error = raised
        for one in watched.values():
            one.error, one.read_at = error, began
