"""Keeps workers that compete from picking the same jobs.

Once too many of its locks miss, a worker reserves its next jobs first, and goes past those that
others have reserved. All still take from the head of the queue, so the order holds.
"""

import time
from collections.abc import Mapping

from scheduler.store.fetch import Candidate
from scheduler.store.reservations import reserve
from scheduler.store.store import Store

_SAMPLE = 8
_ENOUGH_WON = 0.75
_PRESENT_FOR = 2.0


class Contention:
    def __init__(self, store: Store, worker: str, purpose: str = "") -> None:
        self._store = store
        self._worker = worker
        self._purpose = purpose
        self._tried = self._won = self._round = self._lead = 0
        self._until = 0.0

    @property
    def present(self) -> bool:
        return time.monotonic() < self._until

    @property
    def lead(self) -> int:
        """How many jobs at the head of the queue are likely to be theirs."""
        return self._lead if self.present else 0

    def tally(self, tried: int, won: int) -> None:
        self._tried += tried
        self._won += won
        if self._tried >= _SAMPLE:
            if self._won < self._tried * _ENOUGH_WON:
                self._until = time.monotonic() + _PRESENT_FOR
            self._tried = self._won = 0

    async def share(
        self, jobs: list[Candidate], rooms: Mapping[str, int], count: int
    ) -> tuple[list[Candidate], list[Candidate]]:
        """The free jobs, and the rivals'. The caller must lock the first `count` that have room."""
        if len(jobs) < 2 or count < 1 or not self.present:
            return jobs, []
        # Two entries in turn, since a rival may have read the queue before the last round's locks.
        self._round += 1
        entry = f"{self._round % 2}{self._purpose}"
        taken = await reserve(self._store, self._worker, entry, jobs, rooms, count)
        self._lead = max(len(taken) + count, self._lead * 9 // 10)
        if taken:
            self._until = time.monotonic() + _PRESENT_FOR
        return [job for job in jobs if job.id not in taken], [
            job for job in jobs if job.id in taken
        ]
