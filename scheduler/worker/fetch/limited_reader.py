"""Reads the next jobs of a name with limits, mostly in one round trip.

A key's next job may be queued or blocked. Which keys the queued jobs have is known only after the
read. So each read also asks for the blocked jobs of the keys that the last read saw in the queue.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from bson import ObjectId

from scheduler.client.throttle import RateLimiter
from scheduler.model.limits import Limits
from scheduler.model.registry import Spec
from scheduler.store import limits as stored
from scheduler.store.limits import LimitedJob
from scheduler.store.store import Store
from scheduler.worker.fetch.blocked_keys import BlockedKeys
from scheduler.worker.fetch.capacity import WHOLE, Capacity, key_of

_LOOK_PAST_SHARE = 0.2
"""This read gets slower as more jobs wait, so it may take at most this fraction of the time."""


class Keyed(NamedTuple):
    job: LimitedJob
    key: str


class Page(NamedTuple):
    queued: list[Keyed]
    blocked: list[Keyed]
    any_blocked: bool
    """Whether the name has a blocked job of any key."""


class Reading(NamedTuple):
    """What one round trip has shown."""

    capacity: Capacity
    page: Page
    size: int
    """How many queued jobs it asked for."""
    keys: set[str]
    """The keys whose blocked jobs it asked for."""
    more_keys: bool
    """Whether further keys were ready to be looked at."""
    at: float
    """When it arrived, on the monotonic clock."""


class LimitedReader:
    def __init__(
        self, store: Store, spec: Spec, limits: Limits, rate_limiter: RateLimiter, keys: BlockedKeys
    ) -> None:
        self._store = store
        self._spec = spec
        self._limits = limits
        self._rate_limiter = rate_limiter
        self._keys = keys
        self._upcoming: set[str] = set()
        self._look_past_at = 0.0

    def capacity(self) -> Capacity:
        """One that has not been read yet."""
        return Capacity(self._store, self._spec.name, self._limits, self._rate_limiter)

    async def read(self, room: int, also: Collection[str] = ()) -> Reading:
        """Read enough to choose `room` jobs, and `also` the blocked jobs of these keys."""
        capacity, size = self.capacity(), 2 * room + 10 + len(self._store.skip_locked.skipped)
        soon = self._store.clock.timestamp() + self._rate_limiter.delays.lead_time
        ready = self._keys.take(room, soon)
        keys, more_keys = {*ready, *self._upcoming, *also}, self._keys.any_ready
        try:
            _, page = await asyncio.gather(capacity.read(keys), self.page(size, keys, room))
        except Exception:
            self._keys.add(ready)
            raise
        self._remember(capacity, page.blocked)
        return Reading(capacity, page, size, keys, more_keys, time.monotonic())

    async def next_jobs(self, reading: Reading, room: int) -> list[Keyed]:
        """Queued and blocked jobs in order. For a key with room, no earlier job is left out."""
        capacity, size, (seen, blocked, any_blocked) = reading.capacity, reading.size, reading.page
        if not self._limits.per:
            return seen
        await capacity.read_rates(keys_of(page := seen))
        if len(page) == size and not any(map(capacity.room, keys_of(page))):
            page = await self._look_past(page, size)
            await capacity.read_rates(keys_of(page))
            seen = seen + page
        self._upcoming = set(filter(capacity.room, keys_of(seen))) if any_blocked else set()
        # A job beyond the page may have an earlier one of its key that was not read.
        jobs = _in_order(seen + blocked, until=page[-1] if len(page) == size else None)
        if not (unread := self._upcoming - reading.keys):
            return jobs
        known = jobs[: next((n for n, one in enumerate(jobs) if one.key in unread), None)]
        counts = Counter(one.key for one in known)
        if sum(capacity.room(key, count) for key, count in counts.items()) >= room:
            return known
        blocked = (await self.page(0, unread, room)).blocked
        self._remember(capacity, blocked)
        return _in_order(jobs + blocked, until=page[-1] if len(page) == size else None)

    async def out_of_order(self, reading: Reading, locked: list[Keyed]) -> set[ObjectId]:
        """The `locked` jobs whose key has an earlier job, such as one that was just given back.

        The reading must have begun after the locks, and have asked for their keys.
        """
        page, last = reading.page, max(one.job.candidate for one in locked)
        queued = page.queued
        while len(page.queued) == reading.size and page.queued[-1].job.candidate < last:
            page = await self.page(reading.size, keys_of(locked), unlike=queued)
            queued = queued + page.queued
        firsts = {one.key: one.job.candidate for one in reversed(_in_order(queued + page.blocked))}
        return {job.candidate.id for job, key in locked if firsts.get(key, last) < job.candidate}

    async def page(
        self, size: int, keys: Collection[str] = (), each: int = 1, unlike: Sequence[Keyed] = ()
    ) -> Page:
        """The first `size` queued jobs, and up to `each` blocked jobs of each of the keys."""
        for limit in (self._limits.at_once, self._limits.rate):
            each = min(each, limit.n) if limit and limit.per else each
        queued, blocked, any_blocked = await stored.first_jobs(
            self._store,
            self._spec.name,
            self._limits.per,
            size,
            dict.fromkeys(set(keys) - {WHOLE}, each),
            [one.job for one in unlike],
        )
        return Page(self._keyed(queued), self._keyed(blocked), any_blocked)

    async def _look_past(self, page: list[Keyed], size: int) -> list[Keyed]:
        """Reach other keys' jobs while a flood of a full key's jobs is still being blocked."""
        if (began := time.monotonic()) < self._look_past_at:
            return page
        beyond = (await self.page(size, unlike=page)).queued
        self._look_past_at = began + (time.monotonic() - began) / _LOOK_PAST_SHARE
        return beyond

    def _remember(self, capacity: Capacity, blocked: list[Keyed]) -> None:
        self._keys.close(capacity.opens)
        for job, _ in reversed(blocked):
            if job.lane and capacity.room(job.lane):
                self._keys.put_back(job.lane, job.candidate)

    def _keyed(self, jobs: list[LimitedJob]) -> list[Keyed]:
        return [Keyed(job, key_of(self._spec, job.data)) for job in jobs]


def keys_of(jobs: Iterable[Keyed]) -> set[str]:
    return {one.key for one in jobs}


def _in_order(jobs: list[Keyed], until: Keyed | None = None) -> list[Keyed]:
    """Each job once, as it was last read. It may have been blocked between two reads."""
    unique = {one.job.candidate.id: one for one in jobs}.values()
    some = (one for one in unique if not until or one.job.candidate <= until.job.candidate)
    return sorted(some, key=lambda one: one.job.candidate)
