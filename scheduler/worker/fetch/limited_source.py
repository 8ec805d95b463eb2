"""The source for a name with a `global_limit` or a `rate_limit`.

A job is chosen only if its limits have room, so it is not locked just to be given back.

Behind a limit on the whole name, jobs simply stay `queued`. Behind a limit with `per`, that would
not do: 100,000 jobs of one full key would stand before the jobs of all other keys, and each read
would go through them. So such jobs are *blocked*: their state becomes `waiting`, and they move to
an index by key. They are locked straight from there once their key has room.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from scheduler.client.throttle import RateLimiter
from scheduler.model.limits import Limits
from scheduler.model.outcome import Interrupted, Outcome, Stop
from scheduler.model.registry import Spec
from scheduler.store import limits as stored
from scheduler.store.fetch import FIRST, Candidate, Ticket
from scheduler.store.limits import PAGE, LimitedJob
from scheduler.store.release import Released
from scheduler.worker.execute.execution import Execution
from scheduler.worker.fetch.blocked_keys import BlockedKeys
from scheduler.worker.fetch.capacity import WHOLE, Capacity, bucket_of, key_of
from scheduler.worker.fetch.choose import Demand, Offer
from scheduler.worker.fetch.source import Claim, Parts, Source

# Two reads get slower as more jobs wait. Each may take at most this fraction of the time.
_LOOK_PAST_SHARE = 0.2
_POLL_SHARE = 0.02
_MAX_POLL_PAUSE = 10.0
_ORDER_PAGE = 20


class _Keyed(NamedTuple):
    job: LimitedJob
    key: str


class LimitedSource(Source):
    def __init__(self, spec: Spec, parts: Parts, limits: Limits, rate_limiter: RateLimiter) -> None:
        super().__init__(spec, parts)
        self._store = parts.store
        self._limits = limits
        self._rate_limiter = rate_limiter
        self._keys = BlockedKeys()
        self._offer = Offer([], FIRST)
        self._look_past_at = self._poll_at = 0.0
        self._blocking: asyncio.Task[None] | None = None
        at_once = limits.at_once
        self._keeps_order = bool(at_once and at_once.per and at_once.n == 1)

    def invalidate(self, only: Candidate | None = None) -> None:
        self._offer = Offer([], FIRST)

    def peek(self) -> Offer:
        return self._offer

    async def refill(self, demand: Demand) -> None:
        """Offer the first jobs that the limits have room for."""
        # Read the places before the queue, so a job that is given back between the two is seen.
        capacity, held = await self._capacity(), self._store.skip_locked.skipped
        room = capacity.room(WHOLE, min(demand.rooms[self.name], demand.slots))
        chosen: list[Candidate] = []
        must_block = False
        for job, key in await self._next_jobs(capacity, room, len(held)) if room else ():
            if not capacity.room(key):
                must_block |= key != WHOLE and not job.blocked
            elif job.candidate.id in held:
                if self._keeps_order:  # The key's later jobs must stay behind this one.
                    capacity.take(key)
            elif len(chosen) < room:
                chosen.append(job.candidate._replace(ticket=Ticket(capacity.take(key), job.rev)))
        self._offer = Offer(chosen, None)
        self._wake_when_open(capacity)
        if must_block and (self._blocking is None or self._blocking.done()):
            self._blocking = self._parts.loops.retrying(self._block_jobs)

    def claim(self, count: int) -> list[Claim]:
        """The capacity was read for this round alone, so the rest of the offer is dropped."""
        jobs = self._offer.jobs
        self._offer = Offer([], jobs[count]._replace(ticket=None) if count < len(jobs) else FIRST)
        return [Claim(job, self._lock([job])) for job in jobs[:count]]

    async def gate(self, execution: Execution) -> Outcome | None:
        """Let the job start only in its key's order, and at a moment that the rate allows."""
        job, rate = execution.job, self._limits.rate
        key = key_of(self._spec, job.data)
        allowed = not self._keeps_order or await self._is_first(stored.candidate_of(job), key)
        if allowed and rate:
            bucket = bucket_of(self.name, rate, key)
            allowed = await self._rate_limiter.acquire(bucket, rate, wait=False)
            self._look_at([key])
        return None if allowed else Interrupted(Stop.UNSTARTED)

    def released(self, released: Released) -> None:
        self._look_at([key_of(self._spec, released.job.data)])

    async def poll(self) -> None:
        """Look at every key, since the worker that freed one may have died or have no slot."""
        if self._limits.per and (began := time.monotonic()) >= self._poll_at:
            if keys := await stored.blocked_keys(self._store, self.name):
                self._look_at(keys)
            self._poll_at = began + min((time.monotonic() - began) / _POLL_SHARE, _MAX_POLL_PAUSE)

    async def waits_longer_than(self, seconds: float) -> bool:
        capacity, keys = await self._capacity(), {WHOLE}
        if self._limits.rate and self._limits.rate.per:
            if len(queued := await self._queued(PAGE)) == PAGE:
                return False
            keys = {*_keys_of(queued), *await stored.blocked_keys(self._store, self.name)}
            await capacity.read_rates(keys)
        soon = self._store.clock.timestamp() + seconds
        return all(capacity.opens.get(key, 0) > soon for key in keys)

    async def _next_jobs(self, capacity: Capacity, room: int, spare: int) -> list[_Keyed]:
        """Queued and blocked jobs in order. For a key with room, no earlier job is left out."""
        if not self._limits.per:
            return await self._queued(room + spare)
        size = 2 * room + spare + 10
        seen = page = await self._queued(size)
        ready = self._keys.take(room, self._store.clock.timestamp() + self._lead_time)
        if self._keys.any_ready:
            self._parts.wakeups.due([self.name])
        await capacity.read_rates(ready | _keys_of(seen))
        if len(page) == size and not any(map(capacity.room, _keys_of(page))):
            page = await self._look_past(page, size)
            await capacity.read_rates(_keys_of(page))
            seen = seen + page
        keys = set(filter(capacity.room, ready | _keys_of(seen)))
        if unknown := keys - ready:
            keys -= unknown - set(await stored.blocked_keys(self._store, self.name, unknown))
        blocked = await asyncio.gather(*(self._blocked(k, capacity.room(k, room)) for k in keys))
        found = {one.job.candidate.id: one for some in (*blocked, seen) for one in some}.values()
        in_order = sorted(found, key=lambda one: one.job.candidate)
        if len(page) < size:
            return in_order
        # A job beyond the page may have an earlier one of its key that was not read.
        return [one for one in in_order if one.job.candidate <= page[-1].job.candidate]

    async def _look_past(self, page: list[_Keyed], size: int) -> list[_Keyed]:
        """Reach other keys' jobs while a flood of a full key's jobs is still being blocked."""
        if (began := time.monotonic()) < self._look_past_at:
            return page
        beyond = await self._queued(size, unlike=page)
        self._look_past_at = began + (time.monotonic() - began) / _LOOK_PAST_SHARE
        return beyond

    async def _is_first(self, job: Candidate, key: str) -> bool:
        """Whether this is its key's first job. A job that was just given back may be before it."""
        others: list[_Keyed] = []
        while True:
            page = await self._queued(_ORDER_PAGE, unlike=others)
            earlier = [one for one in page if one.job.candidate < job]
            if key in _keys_of(earlier):
                return False
            if len(earlier) < _ORDER_PAGE:
                return all(one.job.candidate > job for one in await self._blocked(key, 1))
            others += earlier

    async def _block_jobs(self) -> None:
        """Block the queued jobs whose key has no room, a page at a time."""
        while True:
            capacity, page = await self._capacity(), await self._queued(PAGE)
            await capacity.read_rates(_keys_of(page))
            keys = {job.candidate.id: key for job, key in page if not capacity.room(key)}
            if not await stored.block(self._store, self.name, keys):
                return
            self._look_at(set(keys.values()))
            if len(page) < PAGE:
                return

    def _wake_when_open(self, capacity: Capacity) -> None:
        """Set a timer for when a rate that is used up has room again."""
        self._keys.close(capacity.opens)
        opens = capacity.opens.get(WHOLE) or self._keys.next_opening
        if opens and (WHOLE in capacity.opens or capacity.room(WHOLE)):
            # The timer has whole milliseconds. It must be neither early nor due at once.
            at = max(opens - self._lead_time, self._store.clock.timestamp() + 0.002) + 0.001
            self._parts.wakeups.due_at(self.name, datetime.fromtimestamp(at, UTC))

    @property
    def _lead_time(self) -> float:
        """How many seconds before a rate has room a job is chosen, so that it starts on time."""
        return self._rate_limiter.delays.lead_time

    def _look_at(self, keys: Collection[str]) -> None:
        self._keys.add(keys)
        self._parts.wakeups.due([self.name])

    async def _capacity(self) -> Capacity:
        capacity = Capacity(self._store, self.name, self._limits, self._rate_limiter)
        await capacity.read()
        return capacity

    async def _queued(self, limit: int, unlike: Sequence[_Keyed] = ()) -> list[_Keyed]:
        per, others = self._limits.per, [one.job for one in unlike]
        return self._keyed(await stored.queued(self._store, self.name, per, limit, others))

    async def _blocked(self, key: str, limit: int) -> list[_Keyed]:
        jobs = await stored.blocked(self._store, self.name, self._limits.per, key, limit)
        if jobs:
            self._keys.put_back(key, jobs[0].candidate)
        return self._keyed(jobs)

    def _keyed(self, jobs: list[LimitedJob]) -> list[_Keyed]:
        return [_Keyed(job, key_of(self._spec, job.data)) for job in jobs]


def _keys_of(jobs: list[_Keyed]) -> set[str]:
    return {one.key for one in jobs}
