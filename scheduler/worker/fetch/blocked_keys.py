"""Remembers which keys of a limited name have blocked jobs that may be able to start."""

import asyncio
import heapq
import math
from collections.abc import Iterable, Mapping
from itertools import islice

from scheduler.store.fetch import FIRST, Candidate
from scheduler.worker.fetch.capacity import WHOLE

# These bound the work of one round, however many keys there are.
_MAX_COMPARED = 1000
_MAX_UNREAD = 50
MAX_KEYS = 10_000
"""About so many ready keys are kept, and so many closed ones. A sweep finds the others again."""


class BlockedKeys:
    """Each key is *ready* to be looked at, *closed* until its rate has room, or not known here."""

    def __init__(self) -> None:
        self._ready: dict[str, Candidate] = {}
        """Each with its first blocked job, or `FIRST` if that has not been read."""
        self._closed: set[str] = set()
        self._openings: list[tuple[float, str]] = []
        """A heap of the closed keys, by the Unix time when each has room again."""
        self._not_full = asyncio.Event()
        self.incomplete_from = math.inf
        """The earliest Unix time at which a key that was not kept may have room."""

    @property
    def any_ready(self) -> bool:
        return bool(self._ready)

    @property
    def next_opening(self) -> float | None:
        return self._openings[0][0] if self._openings else None

    def add(self, keys: Iterable[str]) -> None:
        """These keys may have both room and blocked jobs."""
        for key in keys:
            if len(self._ready) >= MAX_KEYS:
                self.incomplete_from = 0
            elif key != WHOLE and key not in self._closed:
                self._ready.setdefault(key, FIRST)

    async def add_all(self, keys: Iterable[str]) -> None:
        """Like `add`, but it waits until the keys can be kept, so that every key gets its turn."""
        while len(self._ready) > MAX_KEYS:
            self._not_full.clear()
            await self._not_full.wait()
        self._ready |= {key: FIRST for key in keys if key not in self._ready}

    def put_back(self, key: str, first: Candidate) -> None:
        """A key that was taken has turned out to have room, and `first` is its next job."""
        self._ready[key] = first

    def close(self, opens: Mapping[str, float]) -> None:
        """These keys' rates are used up until these times."""
        for key, at in opens.items():
            if key != WHOLE and key not in self._closed:
                self._closed.add(key)
                heapq.heappush(self._openings, (at, key))
        if len(self._openings) > 2 * MAX_KEYS:
            self._openings.sort()
            self.incomplete_from = min(self.incomplete_from, self._openings[MAX_KEYS][0])
            del self._openings[MAX_KEYS:]
            self._closed = {key for _, key in self._openings}

    def take(self, count: int, by: float) -> set[str]:
        """Remove and return the keys with the earliest jobs, of those that are open `by` then."""
        while self._openings and self._openings[0][0] <= by:
            self._closed.remove(key := heapq.heappop(self._openings)[1])
            self.add([key])
        some = dict(islice(self._ready.items(), _MAX_COMPARED))
        # Keys that have not been read sort first, and must not push out those that have.
        unread = sum(first is FIRST for first in some.values())
        keys = heapq.nsmallest(count + min(unread, _MAX_UNREAD), some, key=some.__getitem__)
        for key in keys:
            del self._ready[key]
        self._not_full.set()
        return set(keys)
