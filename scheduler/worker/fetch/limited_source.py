"""The source for a name with a `global_limit` or a `rate_limit`.

A job is chosen only if its limits have room, so it is not locked just to be given back.

Behind a limit on the whole name, jobs simply stay `queued`. Behind a limit with `per`, that would
not do: 100,000 jobs of one full key would stand before the jobs of all other keys, and each read
would go through them. So such jobs are *blocked*: their state becomes `waiting`, and they move to
an index by key. They are locked straight from there once their key has room.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import UTC, datetime

from bson import ObjectId

from scheduler.client.throttle import RateLimiter
from scheduler.model.limits import Limits
from scheduler.model.outcome import Interrupted, Outcome, Stop
from scheduler.model.registry import Spec
from scheduler.store import limits as stored
from scheduler.store.fetch import FIRST, Candidate, Ticket
from scheduler.store.limits import PAGE
from scheduler.store.release import Released
from scheduler.worker.execute.execution import Execution
from scheduler.worker.fetch.blocked_keys import BlockedKeys
from scheduler.worker.fetch.capacity import WHOLE, Capacity, bucket_of, key_of
from scheduler.worker.fetch.choose import Demand, Offer
from scheduler.worker.fetch.limited_reader import Keyed, LimitedReader, Reading, keys_of
from scheduler.worker.fetch.source import Claim, Claimed, Parts, Source

# A sweep gets slower as more keys wait. It takes the first share of the time, or up to the second
# if the pause would otherwise be longer than so many seconds.
_SWEEP_SHARE = 0.02
_MAX_SWEEP_SHARE = 0.2
_LONG_SWEEP_PAUSE = 10.0
_SHORTEST_ROUND = 0.05
"""Seconds that a round may take on a near server, where the worker's own work counts most."""

KeysTest = Callable[[Collection[str]], Awaitable[bool]]


class LimitedSource(Source):
    def __init__(self, spec: Spec, parts: Parts, limits: Limits, rate_limiter: RateLimiter) -> None:
        super().__init__(spec, parts)
        self._store = parts.store
        self._limits = limits
        self._rate_limiter = rate_limiter
        self._keys = BlockedKeys()
        self._reader = LimitedReader(parts.store, spec, limits, rate_limiter, self._keys)
        self._offer = Offer([], FIRST)
        self._room = 1
        self._spare: Reading | None = None
        """A reading that may serve one more refill, unless there is news first."""
        self._claimed: set[ObjectId] = set()
        """The jobs that were claimed since that reading."""
        self._caught_up = True
        """Whether the last refill ended with no job, so that only news brings another."""
        self._look_again = False
        self._sweep_at = 0.0
        self._blocking: asyncio.Task[None] | None = None
        self._sweeping: asyncio.Task[None] | None = None
        at_once = limits.at_once
        self._keeps_order = bool(at_once and at_once.per and at_once.n == 1)

    def invalidate(self, only: Candidate | None = None) -> None:
        self._offer, self._spare = Offer([], FIRST), None

    def peek(self) -> Offer:
        return self._offer

    async def refill(self, demand: Demand) -> None:
        """Offer the first jobs that the limits have room for."""
        self._room = min(demand.rooms[self.name], demand.slots)
        spare, claimed, self._spare, self._claimed = self._spare, self._claimed, None, set()
        self._caught_up = self._look_again = False
        jobs = await self._choose(spare, claimed) if spare and self._is_fresh(spare) else []
        if not jobs:
            reading = await self._reader.read(self._room)
            jobs = await self._choose(reading)
            self._spare = reading if jobs and not self._keeps_order else None
            self._look_again |= reading.more_keys and bool(reading.capacity.room(WHOLE))
        self._offer, self._caught_up = Offer(jobs, None), not jobs
        if self._caught_up and self._look_again:
            self._look_at([])

    def claim(self, count: int) -> list[Claim]:
        """The capacity is soon out of date, so the rest of the offer is dropped."""
        jobs = self._offer.jobs
        self._claimed = {job.id for job in jobs[:count]}
        if count < len(jobs):
            self._spare = None
        self._offer = Offer([], jobs[count]._replace(ticket=None) if count < len(jobs) else FIRST)
        return [Claim(jobs[0], self._lock_all(jobs[:count]))] if count else []

    async def gate(self, execution: Execution) -> Outcome | None:
        """Let the job start only at a moment that the rate allows."""
        if not (rate := self._limits.rate):
            return None
        key = key_of(self._spec, execution.job.data)
        bucket = bucket_of(self.name, rate, key)
        allowed = await self._rate_limiter.acquire(bucket, rate, wait=False)
        self._look_at([key])
        return None if allowed else Interrupted(Stop.UNSTARTED)

    def released(self, released: Released) -> None:
        self._look_at([key_of(self._spec, released.job.data)])

    def has_blocked_jobs(self) -> None:
        """Look at every key, since the worker that freed one may have died or have no slot."""
        if not self._limits.per or (self._sweeping and not self._sweeping.done()):
            return
        incomplete = self._store.clock.timestamp() >= self._keys.incomplete_from
        if incomplete or time.monotonic() >= self._sweep_at:
            self._sweeping = self._parts.loops.retrying(self._sweep)

    async def waits_longer_than(self, seconds: float) -> bool:
        if not (rate := self._limits.rate):
            return False

        async def closed(keys: Collection[str]) -> bool:
            await (capacity := self._reader.capacity()).read_rates(keys)
            soon = self._store.clock.timestamp() + seconds
            return all(capacity.opens.get(key, 0) > soon for key in keys)

        return await (self._all_due_keys(closed) if rate.per else closed([WHOLE]))

    def stop(self) -> None:
        for task in filter(None, (self._sweeping, self._blocking)):
            task.cancel()

    async def _all_due_keys(self, holds: KeysTest) -> bool:
        """Whether it is certain that the test holds for the keys of all due jobs."""
        queued = (await self._reader.page(PAGE)).queued
        if len(queued) == PAGE or not await holds(keys_of(queued)):
            return False
        async for keys in stored.blocked_keys(self._store, self.name):
            if not await holds(keys):
                return False
        return True

    def _is_fresh(self, reading: Reading) -> bool:
        """Whether it can be from the round before this one, and no older."""
        round_time = max(2 * self._store.driver.latency.write.seconds, _SHORTEST_ROUND)
        return time.monotonic() - reading.at < round_time

    async def _choose(
        self, reading: Reading, claimed: Collection[ObjectId] = ()
    ) -> list[Candidate]:
        capacity, held = reading.capacity, self._store.skip_locked.skipped
        room = capacity.room(WHOLE, self._room)
        chosen: list[Candidate] = []
        must_block = False
        for job, key in await self._reader.next_jobs(reading, room) if room else ():
            if job.candidate.id in claimed:
                continue
            if not capacity.room(key):
                must_block |= key != WHOLE and not job.lane
            elif job.candidate.id in held:
                if self._keeps_order:  # The key's later jobs must stay behind this one.
                    capacity.take(key)
            elif len(chosen) < room:
                chosen.append(job.candidate._replace(ticket=Ticket(capacity.take(key), job.rev)))
        self._wake_when_open(capacity)
        if must_block and (self._blocking is None or self._blocking.done()):
            self._blocking = self._parts.loops.retrying(self._block_jobs)
        return chosen

    async def _lock_all(self, jobs: Sequence[Candidate]) -> Claimed:
        """Lock each job by its own write. They start together, and so share their later calls."""
        results = await asyncio.gather(*(self._lock([job]) for job in jobs), return_exceptions=True)
        won = [one for some in results if isinstance(some, list) for one in some]
        for result in results:
            # If any lock has worked, its job must start. The next round meets the error.
            if isinstance(result, BaseException) and not won:
                raise result
        if len(won) < len(jobs):  # Other workers are taking the same jobs.
            self._spare = None
        return await self._in_order(won) if won and self._keeps_order else won

    async def _in_order(self, won: Claimed) -> Claimed:
        """Give back the jobs that are not the first of their keys.

        Only a read after the lock can show that, because an earlier job may have turned up.
        """
        locked = [
            Keyed(stored.limited_job(one.job), key_of(self._spec, one.job.data)) for _, one in won
        ]
        late = {job.id for job, _ in won}
        try:
            reading = await self._reader.read(self._room, keys_of(locked))
            late = await self._reader.out_of_order(reading, locked)
        finally:
            for job, execution in won:
                if job.id in late:
                    self._parts.executor.give_back(execution)
        if not self._limits.rate:  # These jobs have yet to take their tokens.
            self._spare, self._claimed = reading, set()
        return [one for one in won if one[0].id not in late]

    async def _sweep(self) -> None:
        """Page through the keys that have blocked jobs, as fast as the rounds use them up."""
        self._keys.incomplete_from = math.inf
        began, waited = time.monotonic(), 0.0
        async for keys in stored.blocked_keys(self._store, self.name):
            await (capacity := self._reader.capacity()).read_rates(keys)
            self._keys.close(capacity.opens)
            read_at = time.monotonic()
            await self._keys.add_all(keys - capacity.opens.keys())
            waited += time.monotonic() - read_at
            self._look_at([])
        took = time.monotonic() - began - waited
        pause = max(min(took / _SWEEP_SHARE, _LONG_SWEEP_PAUSE), took / _MAX_SWEEP_SHARE)
        self._sweep_at = began + waited + pause

    async def _block_jobs(self) -> None:
        """Block the queued jobs that their key has no room for, a page at a time.

        The key's earlier jobs count as started. So the queue's first page holds many keys.
        """
        while True:
            # In this order, a job that is locked meanwhile is in the page or holds its place.
            page = (await self._reader.page(PAGE)).queued
            await (capacity := self._reader.capacity()).read()
            await capacity.read_rates(keys_of(page))
            keys, seen = {}, Counter[str]()
            for job, key in page:
                seen[key] += 1
                if capacity.room(key, seen[key]) < seen[key]:
                    keys[job.candidate.id] = key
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
            lead_time = self._rate_limiter.delays.lead_time
            at = max(opens - lead_time, self._store.clock.timestamp() + 0.002) + 0.001
            self._parts.wakeups.due_at(self.name, datetime.fromtimestamp(at, UTC))

    def _look_at(self, keys: Collection[str]) -> None:
        """Have the dispatcher ask for a refill, which looks at these keys too."""
        self._keys.add(keys)
        self._look_again = True
        # If a refill follows anyway, news would only discard the spare reading.
        self._parts.wakeups.due([self.name] if self._caught_up else [])
