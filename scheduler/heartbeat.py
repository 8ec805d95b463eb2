"""Keeps held locks alive, and tells their holders when to stop.

It runs on threads of its own, so a handler that blocks the event loop keeps its lock.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from bson import ObjectId

from scheduler.errors import SchedulerError
from scheduler.outcome import Stop
from scheduler.store import renew
from scheduler.store.driver import Collection, step
from scheduler.store.store import Store

log = logging.getLogger("scheduler")


@dataclass(slots=True, eq=False)
class Lease:
    id: Any
    token: ObjectId
    renewed: float
    """When the last acknowledged lock or renewal was sent, on the monotonic clock."""
    stop: Callable[[Stop], None]
    """Called on the heartbeat's thread, perhaps more than once."""


class Heartbeat:
    def __init__(self, store: Store, collection: Collection, lifetime: timedelta) -> None:
        self._store = store
        self._collection = collection
        self._lifetime = lifetime
        self._seconds = lifetime.total_seconds()
        self._interval = min(0.4, self._seconds / 8)
        self.margin = min(5.0, self._seconds / 5)
        """A holder that cannot renew is stopped this long before its lock expires."""
        self._leases: set[Lease] = set()
        self._closed = threading.Event()
        # Two, so that a database call that hangs cannot make a deadline pass unnoticed.
        self._threads = [
            threading.Thread(target=self._repeat, args=task, name=f"scheduler-{name}", daemon=True)
            for name, task in (
                ("heartbeat", (self._beat, self._interval)),
                ("deadlines", (self._enforce_deadlines, self.margin / 4)),
            )
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed.set()

    def join(self) -> None:
        for thread in self._threads:
            if thread.is_alive():
                thread.join(0.1)

    def hold(self, lease: Lease) -> None:
        self._leases.add(lease)

    def drop(self, lease: Lease) -> None:
        self._leases.discard(lease)

    def in_doubt(self, lease: Lease) -> bool:
        return time.monotonic() - lease.renewed > self._seconds - self.margin

    def _repeat(self, action: Callable[[], None], interval: float) -> None:
        while not self._closed.wait(interval):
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
                lease.stop(Stop.LOCK_LOST)

    def _beat(self) -> None:
        with self._store.driver.within(max(1.0, self._seconds / 4)):
            step(self._renew())

    async def _renew(self) -> None:
        sent = time.monotonic()
        # Most runs end before they are old enough to cost anything here.
        leases = [one for one in list(self._leases) if sent - one.renewed > self._interval / 2]
        if not leases:
            return
        aging = [one for one in leases if sent - one.renewed > self._seconds / 6]
        if aging:
            await renew.renew(self._collection, aging, self._store.clock.now() + self._lifetime)
        standing = await renew.standing(self._collection, leases)
        for lease in aging:
            if (lease.id, lease.token) in standing:
                lease.renewed = sent
        for lease in leases:
            ending = standing.get((lease.id, lease.token))
            if ending is not False:
                lease.stop(Stop.CANCEL if ending else Stop.LOCK_LOST)
