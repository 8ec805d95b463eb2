"""Keeps workers that compete for the same jobs from choosing the same ones.

All workers read the first due jobs, so all would try to lock the same ones, and only one would win
each. Once a worker misses too many locks, it reserves its next jobs in a shared document before it
locks them, and goes past the jobs that other workers have reserved.

Reading and reserving cost two round trips. So while the queue is long, and no worker can be idle, a
worker also reserves a few jobs for the slots that will be free in a moment.
"""

import time
from collections.abc import Mapping

from bson import ObjectId

from scheduler.store import reservations
from scheduler.store.fetch import Candidate
from scheduler.store.store import Store

_SAMPLE = 8
_ENOUGH_WON = 0.75
_MAX_AHEAD = 50
_LASTS = 2.0
"""Seconds for which a worker goes on reserving after the last sign of other workers."""


class Contention:
    def __init__(self, store: Store, worker: str, label: str) -> None:
        """`label` tells this reader's reservations from those of the worker's other readers."""
        self._store = store
        self._worker = worker
        self._label = label
        self._tried = self._won = self._round = self._reserved = 0
        self._until = self._reserved_at = 0.0
        self._won_since = 0
        self.ours: set[ObjectId] = set()
        """The jobs of this worker's last reservation."""

    @property
    def active(self) -> bool:
        return time.monotonic() < self._until

    @property
    def reserved(self) -> int:
        """How many of the first due jobs other workers have probably reserved."""
        return self._reserved if self.active else 0

    @property
    def ahead(self) -> int:
        """How many jobs the worker will probably lock well before a reservation ends."""
        pace = self._won_since / max(time.monotonic() - self._reserved_at, 0.001)
        expected = int(pace * reservations.LIFETIME * 0.8)
        return min(expected, 2 * self._won_since, _MAX_AHEAD) if self.active else 0

    def holds(self, job: Candidate) -> bool:
        return job.id in self.ours and time.monotonic() - self._reserved_at < reservations.LIFETIME

    def count(self, tried: int, won: int) -> None:
        """Note how many locks were tried, and how many of them were won."""
        self._tried += tried
        self._won += won
        self._won_since += won
        if self._tried >= _SAMPLE:
            if self._won < self._tried * _ENOUGH_WON:
                self._until = time.monotonic() + _LASTS
            self._tried = self._won = 0

    async def reserve(
        self, jobs: list[Candidate], rooms: Mapping[str, int], count: int
    ) -> list[Candidate]:
        """The jobs that no other worker has. Lock the first `count` of them that have room."""
        self.ours, self._won_since, self._reserved_at = set(), 0, time.monotonic()
        # For a single job, trying the lock is cheaper than reserving it.
        if len(jobs) < 2 or count < 1 or not self.active:
            return jobs
        # The last round's reservation stays too, since another worker may have read the queue
        # before that round's locks. So two entries are used in turn.
        self._round += 1
        entry = f"{self._round % 2}{self._label}"
        self.ours, taken = await reservations.reserve(
            self._store, self._worker, entry, jobs, rooms, count
        )
        self._reserved = max(len(taken) + count, self._reserved * 9 // 10)
        if taken:
            self._until = time.monotonic() + _LASTS
        return [job for job in jobs if job.id not in taken]
