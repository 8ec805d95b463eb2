"""Where the head of the queue was last seen."""

import time

from scheduler.store.fetch import FIRST, Candidate


class Bookmark:
    """It lapses regularly, because a job can turn up ahead of it."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._place = FIRST
        self._until = 0.0

    def floor(self) -> Candidate:
        if (now := time.monotonic()) >= self._until:
            self._place, self._until = FIRST, now + self._lifetime
        return self._place

    def move(self, place: Candidate) -> None:
        self._place = place
