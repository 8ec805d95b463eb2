"""Keeps held locks alive, and tells their holders when to stop.

It runs on threads of its own, so a handler that blocks the event loop keeps its lock. Only
when it has nothing but an async client do its writes go through the loop.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from bson import ObjectId

from scheduler.errors import SchedulerError
from scheduler.model.context import Notes
from scheduler.model.outcome import Stop
from scheduler.store import renew
from scheduler.store.mongo.driver import Collection, Slow, step
from scheduler.store.store import Store

log = logging.getLogger("scheduler")

_LATE_GRACE = 2.0


@dataclass(slots=True, eq=False)
class Lease:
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
    doubted: float | None = None
    """When the holder was told to stop because the lock was not safe."""
    gone: bool = False
    held_up: bool = False
    """Whether its last renewal on its own was too slow."""


class Heartbeat:
    def __init__(self, store: Store, collection: Collection, lifetime: timedelta) -> None:
        self._store = store
        self._collection = collection
        self._lifetime = lifetime
        self._seconds = lifetime.total_seconds()
        self._interval = min(0.4, self._seconds / 8)
        self.margin = min(5.0, self._seconds / 5)
        """A holder that cannot renew is stopped this long before its lock expires."""
        self.watchers: list[Callable[[], None]] = []
        """Called several times a second, on the thread that does no I/O."""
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

    def hold(self, lease: Lease) -> None:
        """The threads run only for as long as there are leases."""
        with self._changing:
            self._leases.add(lease)
            for duty in self._duties:
                if duty not in self._threads:
                    self._threads[duty] = threading.Thread(
                        target=self._repeat, args=(duty,), name=f"scheduler-{duty}", daemon=True
                    )
                    self._threads[duty].start()

    def drop(self, lease: Lease) -> None:
        self._leases.discard(lease)

    def in_doubt(self, lease: Lease) -> bool:
        return time.monotonic() - lease.renewed > self._seconds - self.margin

    def overstays(self, lease: Lease) -> bool:
        """Whether the holder's time to stop is up, so that another run may soon begin."""
        if (doubted := lease.doubted) is None:
            return False
        expiry = lease.renewed + self._seconds
        if lease.gone or doubted > expiry - self.margin / 2:
            # It was told too late, as after a freeze, so hurrying would prevent nothing.
            return time.monotonic() > doubted + _LATE_GRACE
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
            if self.in_doubt(lease):
                self._give_up(lease)
        for watcher in self.watchers:
            watcher()

    def _give_up(self, lease: Lease) -> None:
        lease.doubted = lease.doubted or time.monotonic()
        lease.stop(Stop.LOCK_LOST)

    def _beat(self) -> None:
        leases, patience = self._old_enough(), max(1.0, self._seconds / 6)
        tended: set[Lease] = set()
        # A caller's open transaction may hold one of the jobs. It must not cost the others theirs.
        with suppress(Slow):
            self._tend(together := [one for one in leases if not one.held_up], patience)
            tended.update(together)
        if len(tended) == len(leases):
            return
        # One by one is slow, so a lease that is taken meanwhile gets its turn too.
        until = time.monotonic() + self._seconds / 2
        while time.monotonic() < until and (left := set(self._old_enough()) - tended):
            lease = min(left, key=lambda one: (one.held_up or self.in_doubt(one), one.renewed))
            tended.add(lease)
            lease.held_up = True
            with suppress(Slow):
                self._tend([lease], max(0.25, patience / 10))
                lease.held_up = False

    def _old_enough(self) -> list[Lease]:
        """Most runs end before they cost anything here."""
        now = time.monotonic()
        return [one for one in list(self._leases) if now - one.taken > self._interval / 2]

    def _tend(self, leases: list[Lease], patience: float) -> None:
        async def tend() -> None:
            with self._store.driver.within(patience):
                await self._renew(leases)
                await self._save_notes(leases)

        if leases and self._loop:
            with suppress(TimeoutError, CancelledError):
                asyncio.run_coroutine_threadsafe(tend(), self._loop).result(2 * patience)
        elif leases:
            step(tend())

    async def _renew(self, leases: list[Lease]) -> None:
        sent = time.monotonic()
        aging = [one for one in leases if sent - one.renewed > self._seconds / 6]
        if aging:
            await renew.renew(self._collection, aging, self._store.clock.now() + self._lifetime)
        standing = await renew.standing(self._collection, leases)
        for lease in aging:
            if (lease.id, lease.token) in standing:
                lease.renewed, lease.doubted = sent, None
        for lease in leases:
            ending = standing.get((lease.id, lease.token))
            if ending is None:
                lease.gone = True
                self._give_up(lease)
            elif ending:
                lease.stop(Stop.CANCEL)

    async def _save_notes(self, leases: list[Lease]) -> None:
        changed = {one: one.notes.version for one in leases if one.notes.version != one.saved}
        if changed:
            notes = [(lease, lease.notes.snapshot()) for lease in changed]
            await renew.save_notes(self._collection, notes)
            for lease, version in changed.items():
                lease.saved = version
