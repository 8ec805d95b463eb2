"""Renews the locks that a process holds, and tells their holders when to stop.

The heartbeat runs on its own threads, so a handler that blocks the event loop keeps its lock. Its
writes go through the event loop only if the app has nothing but an async client.
"""

import asyncio
import math
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from operator import attrgetter
from typing import Any

from bson import ObjectId

from scheduler.blocking import run_blocking
from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.codec import as_bytes
from scheduler.model.context import Notes
from scheduler.model.outcome import Stop
from scheduler.store import renew
from scheduler.store.mongo.driver import Collection, Document
from scheduler.store.mongo.latency import SMALL
from scheduler.store.mongo.skip_locked import SkipLocked
from scheduler.store.store import Store

_LATE_GRACE = 2.0
"""Seconds that a holder gets to stop, if it was told too late to stop before its lock expires."""


def margin_of(lifetime: float) -> float:
    """How many seconds before its lock expires a holder that cannot renew is stopped."""
    return min(5.0, lifetime / 5)


@dataclass(slots=True, eq=False)
class Lease:
    """One lock, as the heartbeat sees it."""

    id: Any
    token: ObjectId
    renewed: float
    """When the last acknowledged lock or renewal was sent, on the monotonic clock."""
    stop: Callable[[Stop], None]
    """Called on the heartbeat's thread, perhaps more than once."""
    notes: Notes = field(default_factory=Notes)
    saved: int = 0
    """The version of the notes that is stored."""
    taken: float = field(default_factory=time.monotonic)
    stop_sent_at: float | None = None
    """When the holder was told to stop because the lock was lost or could not be renewed."""
    gone: bool = False
    """Whether the document is known not to have this lock any more."""


class Heartbeat:
    """Renews the leases on one collection, saves their notes, and passes on cancellations."""

    def __init__(self, store: Store, collection: Collection, lifetime: timedelta) -> None:
        self._store = store
        self._collection = collection
        self._lifetime = lifetime
        self._seconds = lifetime.total_seconds()
        self._interval = min(0.4, self._seconds / 8)
        # With a short lifetime, a held job must be found before the other locks expire.
        self._skip_locked = SkipLocked(store.driver, collection, max(0.25, self._seconds / 16))
        self.margin = margin_of(self._seconds)
        self.watchers: list[Callable[[], None]] = []
        """Called several times a second, on the thread that does no I/O."""
        self.on_saved: list[Callable[[list[tuple[Lease, Document]]], None]] = []
        """Called with the notes that a beat has stored, on the thread that wrote them."""
        self._leases: set[Lease] = set()
        self._closed = threading.Event()
        self._loop = None if store.driver.blocking else asyncio.get_running_loop()
        # Two threads, so that a database call that hangs cannot make a deadline pass unnoticed.
        self._duties = {
            "heartbeat": (self._beat, self._interval),
            "deadlines": (self._enforce_deadlines, min(0.2, self.margin / 10)),
        }
        self._threads: dict[str, threading.Thread] = {}
        self._changing = threading.Lock()

    @property
    def holding(self) -> bool:
        return bool(self._leases)

    def close(self) -> None:
        self._closed.set()
        for thread in list(self._threads.values()):
            thread.join(0.1)

    def hold(self, *leases: Lease) -> None:
        """Renew each lease until it is dropped. The threads run only while there are leases."""
        with self._changing:
            self._leases.update(leases)
            for duty in self._duties:
                if duty not in self._threads:
                    self._threads[duty] = threading.Thread(
                        target=self._repeat, args=(duty,), name=f"scheduler-{duty}", daemon=True
                    )
                    self._threads[duty].start()

    def drop(self, lease: Lease) -> None:
        self._leases.discard(lease)

    def in_doubt(self, lease: Lease) -> bool:
        """Whether the lock expires within the margin, so that no work may start or go on."""
        return time.monotonic() - lease.renewed > self._seconds - self.margin

    def overstays(self, lease: Lease) -> bool:
        """Whether the holder's time to stop is up, so that another run may soon begin."""
        if (told_at := lease.stop_sent_at) is None:
            return False
        expiry = lease.renewed + self._seconds
        if lease.gone or told_at > expiry - self.margin / 2:
            # The holder was told too late, as after a freeze. A quick stop would prevent nothing.
            return time.monotonic() > told_at + _LATE_GRACE
        return time.monotonic() > expiry - self.margin / 5

    def _repeat(self, duty: str) -> None:
        action, interval = self._duties[duty]
        while not self._closed.wait(interval):
            with self._changing:
                if not self._leases or (self._loop and self._loop.is_closed()):
                    del self._threads[duty]
                    return
            try:
                action()
            except SchedulerError as error:
                log.debug("Could not renew locks: %s", error)
            except Exception:
                if not self._closed.is_set():
                    log.exception("The heartbeat failed")

    def _enforce_deadlines(self) -> None:
        for lease in list(self._leases):
            if lease.notes.renewed > lease.renewed:
                lease.renewed = lease.notes.renewed
            if self.in_doubt(lease):
                self._give_up(lease)
        for watcher in self.watchers:
            watcher()

    def _give_up(self, lease: Lease) -> None:
        lease.stop_sent_at = lease.stop_sent_at or time.monotonic()
        lease.stop(Stop.LOCK_LOST)

    def _beat(self) -> None:
        # New leases are left out, so that short runs cost no query.
        now = time.monotonic()
        leases = [one for one in list(self._leases) if now - one.taken > self._interval / 2]
        if leases and self._loop:
            with suppress(TimeoutError, CancelledError):
                beat = asyncio.run_coroutine_threadsafe(self._write_all(leases), self._loop)
                beat.result(self._seconds)
        elif leases:
            run_blocking(self._write_all(leases))

    async def _write_all(self, leases: list[Lease]) -> None:
        async def write(some: list[Lease], limit: float) -> None:
            await self._renew(some, limit)
            await self._save_notes(some, limit)

        await self._skip_locked.write(leases, attrgetter("id"), write)

    def _renew_after(self, lease: Lease) -> float:
        """Later if transactions are renewing the lock: they would make the shared write wait."""
        if lease.notes.holds:
            return math.inf
        return self._seconds / (2 if lease.notes.renewed == lease.renewed else 6)

    async def _renew(self, leases: list[Lease], limit: float) -> None:
        sent = time.monotonic()
        aging = [one for one in leases if sent - one.renewed > self._renew_after(one)]
        if aging:
            with self._store.driver.within(limit):
                await renew.renew(self._collection, aging, self._store.clock.now() + self._lifetime)
        standing = await renew.standing(self._collection, leases)
        for lease in aging:
            if (lease.id, lease.token) in standing:
                lease.renewed, lease.stop_sent_at = sent, None
        for lease in leases:
            cancelled = standing.get((lease.id, lease.token))
            if cancelled is None:
                lease.gone = True
                self._give_up(lease)
            elif cancelled:
                lease.stop(Stop.CANCEL)

    async def _save_notes(self, leases: list[Lease], limit: float) -> None:
        """Save as many changed notes as the link carries in time. The others wait for a beat."""
        free = (one for one in leases if not one.notes.holds)
        changed = [(one, one.notes.version) for one in free if one.notes.version != one.saved]
        if not changed:
            return
        random.shuffle(changed)
        notes = [(lease, lease.notes.snapshot()) for lease, _ in changed]
        sizes = [len(as_bytes(fields)) for _, fields in notes]
        driver, link = self._store.driver, self._store.driver.latency.upload
        size = sum(sizes[: (count := link.fit(sizes))])
        seconds = limit if size < SMALL else max(limit, self._seconds / 6)
        with link.carrying(size), driver.within(seconds):
            await renew.save_notes(self._collection, notes[:count])
        for lease, version in changed[:count]:
            lease.saved = version
        for listener in self.on_saved:
            listener(notes[:count])
