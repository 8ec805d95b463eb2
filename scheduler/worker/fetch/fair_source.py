"""The sources for a name with `fair_by`. They lock as others do, in the order of `Turns`."""

from collections.abc import Sequence

from scheduler.client.throttle import RateLimiter
from scheduler.model.limits import Limits
from scheduler.model.registry import Spec
from scheduler.store import limits as stored
from scheduler.store.fair import FairJob
from scheduler.store.fetch import Candidate, Ticket
from scheduler.worker.fetch.blocked_keys import MAX_KEYS
from scheduler.worker.fetch.capacity import WHOLE, Capacity, key_of
from scheduler.worker.fetch.choose import Demand, Offer
from scheduler.worker.fetch.limited_source import KeysTest, LimitedSource
from scheduler.worker.fetch.queue_source import QueueReader, QueueSource
from scheduler.worker.fetch.source import Claim, Claimed, Parts
from scheduler.worker.fetch.turns import Turns

_MAX_READ_AHEAD = 1000
_READS_IN_A_ROUND = 4
"""A longer search for a job with room goes on in the next round, so that other names can start."""


class FairSource(QueueSource):
    def __init__(self, spec: Spec, parts: Parts, reader: QueueReader) -> None:
        super().__init__(spec, parts, reader)
        self._turns = Turns(spec, parts)

    async def refill(self, demand: Demand) -> None:
        contention, held = self._reader.contention, self._parts.store.skip_locked.skipped
        offered = len(self.offer.jobs)
        wanted = offered + min(demand.slots, demand.rooms[self.name])
        ahead = 0 if contention.active else min(4 * self._reader.claimed, _MAX_READ_AHEAD)
        self._reader.claimed = 0
        reserving = wanted + contention.ahead
        limit, found = max(2 * reserving + contention.reserved, ahead) + len(held), 0
        while True:
            jobs = [job.candidate for job in await self._turns.read(limit)]
            usable = [job for job in jobs if job.id not in held]
            free = await contention.reserve(usable, {self.name: reserving}, reserving)
            if len(free) > offered or len(jobs) <= found:
                break
            limit, found = 2 * limit, len(jobs)
        self.cursor.position = self._turns.oldest
        more = len(free) > offered and not self._turns.complete
        self.offer = Offer(free, self._turns.oldest if more else None)

    def claim(self, count: int) -> list[Claim]:
        self._turns.go_past(self.offer.jobs[:count])
        return super().claim(count)

    async def _lock(self, jobs: Sequence[Candidate]) -> Claimed:
        return self._turns.locked(await super()._lock(jobs))

    def stop(self) -> None:
        self._turns.stop()


class LimitedFairSource(LimitedSource):
    """A value whose limit has no room misses its turn, so no job has to be blocked."""

    def __init__(self, spec: Spec, parts: Parts, limits: Limits, rate_limiter: RateLimiter) -> None:
        super().__init__(spec, parts, limits, rate_limiter)
        self._turns = Turns(spec, parts)
        self._passed: set[Candidate] = set()
        """The last job of each read in which no job had room."""
        self._below: float | None = None
        """The lowest priority of which no job had room."""
        self._room_since = False
        """Whether a key got room during a search, which may have passed that key already."""
        self._ahead: list[FairJob] = []
        """What is left of the last read. It serves further rounds, until news or a missed lock."""
        self._used = 0
        """How many jobs were claimed since that read."""

    def invalidate(self, only: Candidate | None = None) -> None:
        super().invalidate()
        self._ahead = []

    async def refill(self, demand: Demand) -> None:
        self._caught_up = self._look_again = False
        soon = self._store.clock.timestamp() + self._rate_limiter.delays.lead_time
        freed = bool(self._keys.take(MAX_KEYS, soon))
        self._room_since = self._searching and (self._room_since or freed)
        await (capacity := self._reader.capacity()).read()
        room = capacity.room(WHOLE, min(demand.rooms[self.name], demand.slots))
        size = 2 * room + 10 + len(self._store.skip_locked.skipped)
        chosen = await self._with_room(self._ahead[:size], capacity, room) if room else []
        for _ in range(_READS_IN_A_ROUND if room and not chosen else 0):
            if (chosen := await self._read(size, capacity, room)) or not self._searching:
                break
        self._wake_when_open(capacity)
        self._offer, self._caught_up = Offer(chosen, None), not chosen
        if not chosen and (self._look_again or (room and (self._searching or self._room_since))):
            self._look_at([])

    def claim(self, count: int) -> list[Claim]:
        self._turns.go_past(self._offer.jobs[:count])
        claims = super().claim(count)
        self._ahead = [job for job in self._ahead if job.candidate.id not in self._claimed]
        self._used += count
        return claims

    async def _lock(self, jobs: Sequence[Candidate]) -> Claimed:
        won: Claimed = []
        try:
            return (won := self._turns.locked(await super()._lock(jobs)))
        finally:
            if not won:
                self._ahead, self._used = [], 0

    def has_blocked_jobs(self) -> None:
        """A worker without `fair_by` has blocked them."""
        if self._sweeping is None or self._sweeping.done():
            self._sweeping = self._parts.loops.retrying(self._unblock)

    def stop(self) -> None:
        super().stop()
        self._turns.stop()

    @property
    def _searching(self) -> bool:
        return bool(self._passed) or self._below is not None

    async def _read(self, size: int, capacity: Capacity, room: int) -> list[Candidate]:
        """Read the next turns, and choose from them."""
        ahead = _MAX_READ_AHEAD if self._passed else min(4 * self._used, _MAX_READ_AHEAD)
        each = 1 if self._keeps_order or self._passed else None
        jobs = await self._turns.read(max(size, ahead), each, self._below)
        chosen = await self._with_room(jobs[:size], capacity, room)
        chosen = chosen or await self._with_room(jobs[size:], capacity, room)
        # A read below a priority must not serve later rounds, in which that priority has room.
        self._ahead = jobs if chosen and self._below is None else []
        self._used = 0
        if jobs and not chosen and not self._turns.complete:
            self._look_further([job.candidate for job in jobs])
        else:
            self._passed, self._below = set(), None
        return chosen

    async def _with_room(
        self, jobs: list[FairJob], capacity: Capacity, room: int
    ) -> list[Candidate]:
        """Up to `room` of these jobs, which the limits allow to start."""
        keys, held = self._keys_of(jobs), self._store.skip_locked.skipped
        await capacity.read_rates(set(keys))
        chosen: list[Candidate] = []
        for job, key in zip(jobs, keys, strict=True):
            if len(chosen) == room or not capacity.room(key):
                continue
            if job.candidate.id not in held:
                chosen.append(job.candidate._replace(ticket=Ticket(capacity.take(key), job.rev)))
            elif self._keeps_order:  # The key's later jobs must stay behind this one.
                capacity.take(key)
        return chosen

    def _keys_of(self, jobs: list[FairJob]) -> list[str]:
        return [key_of(self._spec, job.data) for job in jobs]

    async def _all_due_keys(self, holds: KeysTest) -> bool:
        async for jobs in self._turns.of_every_value():
            if not await holds(set(self._keys_of(jobs))):
                return False
        return True

    def _look_further(self, jobs: list[Candidate]) -> None:
        """None of these jobs has room. Go on with the next values, and then the next priority."""
        if self._turns.more_values and self._passed.isdisjoint(jobs):
            self._passed.add(jobs[-1])
            self._turns.go_past(jobs)
        else:
            self._passed, self._below = set(), -jobs[-1].rank

    async def _unblock(self) -> None:
        await stored.unblock_all(self._store, self.name)
        self._parts.wakeups.due([self.name])

    async def _in_order(self, won: Claimed) -> Claimed:
        late = {job.id for job, _ in won}
        try:
            late = await self._turns.overtaking(job for job, _ in won)
        finally:
            for job, execution in won:
                if job.id in late:
                    self._ahead = []
                    self._parts.executor.give_back(execution)
        return [one for one in won if one[0].id not in late]
