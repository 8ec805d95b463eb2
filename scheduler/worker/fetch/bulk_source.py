"""The source for a bulk handler. It offers calls, each of which is locked by one write.

A call is offered as its first job, with the bytes of all its jobs. So the dispatcher and the slots
count calls. Jobs stay `queued` while they wait for a full list, where any worker can take them.

Jobs that have lost locks may include one that kills its worker. They go into ever smaller calls,
and from `NO_PREFETCH_LOSSES` on a worker runs only one such call of a name at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scheduler.client.throttle import RateLimiter
from scheduler.errors import SchedulerError
from scheduler.model.bulk import Bulk
from scheduler.model.clock import later
from scheduler.model.outcome import Outcome
from scheduler.model.registry import Spec
from scheduler.model.retry import NO_PREFETCH_LOSSES
from scheduler.store import fetch
from scheduler.store.fetch import FIRST, Candidate, Cursor, Ticket
from scheduler.store.release import Released
from scheduler.worker.execute.bulk_call import BulkCall
from scheduler.worker.execute.execution import Execution
from scheduler.worker.fetch.choose import Demand, Offer
from scheduler.worker.fetch.contention import Contention
from scheduler.worker.fetch.limited_source import LimitedSource
from scheduler.worker.fetch.source import Claim, Claimed, Parts, Source

_MAX_ROUND = 2000
"""About so many jobs are locked in one round, because other names wait for the round to end."""

Call = list[Candidate]


class BulkSource(Source):
    def __init__(
        self, spec: Spec, parts: Parts, bulk: Bulk, contention: Contention, rates: RateLimiter
    ) -> None:
        super().__init__(spec, parts)
        self._bulk = bulk
        self._store = parts.store
        self._contention = contention
        # The running jobs with no place are no measure of the calls that an override found.
        limits = spec.limits and replace(spec.limits, added=False)
        self._limited = limits and LimitedSource(spec, parts, limits, rates)
        """Its offer says how many calls the limits have room for, and their places."""
        self._cursor = Cursor()
        self._calls: list[Call] = []
        self._offer = Offer([], FIRST)
        self._suspects: BulkCall | None = None
        """The last call of possible poison jobs."""

    def invalidate(self, only: Candidate | None = None) -> None:
        self._cursor.reset()
        self._calls, self._offer = [], Offer([], FIRST)

    def peek(self) -> Offer:
        return self._offer

    async def refill(self, demand: Demand) -> None:
        room = min(demand.rooms[self.name], demand.slots, max(_MAX_ROUND // self._bulk.size, 1))
        places = await self._places(room)
        self._calls = calls = await self._read(places) if places else []
        heads = [call[0]._replace(size=sum(job.size for job in call)) for call in calls]
        self._offer = Offer(heads, None)

    def claim(self, count: int) -> list[Claim]:
        """The rest of the offer is dropped, because its lists may have grown by the next round."""
        calls, self._calls = self._calls[:count], []
        if self._offer.jobs:
            self._offer = Offer([], self._cursor.position)
        return [Claim(call[0], self._lock_call(call)) for call in calls]

    async def gate(self, execution: Execution) -> Outcome | None:
        return await self._limited.gate(execution) if self._limited else None

    def released(self, released: Released) -> None:
        if self._limited:
            self._limited.released(released)
        if self._suspects and not self._suspects.unstored:
            self._suspects = None
            self._parts.wakeups.due([self.name])

    async def waits_longer_than(self, seconds: float) -> bool:
        return await self._limited.waits_longer_than(seconds) if self._limited else False

    async def _places(self, room: int) -> list[str | None]:
        """One for each call that may start: its place under a `global_limit`, or None."""
        if not self._limited:
            return [None] * room
        self._limited.invalidate()
        await self._limited.refill(Demand([self.name], room, {self.name: room}))
        return [job.ticket.place for job in self._limited.peek().jobs if job.ticket]

    async def _read(self, places: Sequence[str | None]) -> list[Call]:
        """The calls that are ready to start, up to one for each place."""
        store, wanted = self._store, len(places) * self._bulk.size
        held = store.skip_locked.skipped
        busy = self._suspects and self._suspects.unstored
        only = fetch.ONE_NAME | (fetch.NO_SUSPECT if busy else {})
        fields = {"rev": 1} if self._limited else None
        limit = wanted + self._contention.reserved + len(held)
        while True:
            start = self._cursor.position
            rows = await fetch.first_due(store, [self.name], limit, start, only=only, fields=fields)
            found = [fetch.candidate(row) for row in rows]
            self._cursor.position = found[0] if found else FIRST
            jobs = [job for job in found if job.id not in held] if held else found
            # Reserving a list that must wait would hide it from a worker that could fill it.
            if len(jobs) >= self._bulk.size:
                jobs = await self._contention.reserve(jobs, {self.name: wanted}, wanted)
            if len(jobs) >= self._bulk.size or len(found) < limit:
                break
            limit *= 2
        calls = list(self._ready(jobs[:wanted], is_all=len(found) < limit))[: len(places)]
        for call, place in zip(calls, places, strict=False):
            if place:
                rev = rows[found.index(call[0])].get("rev")
                call[0] = call[0]._replace(ticket=Ticket(place, rev))
        return calls

    def _ready(self, jobs: Sequence[Candidate], is_all: bool) -> Iterator[Call]:
        """The calls that need not wait for more jobs, in order."""
        full, short = _gather(jobs, self._bulk, self._store.driver.latency.download.size)
        if short and (is_all or not full):
            ready_at = later(min(job.due_at for job in short), self._bulk.wait)
            if ready_at <= self._store.clock.now():
                full.append(short)
            else:
                self._parts.wakeups.due_at(self.name, ready_at)
        has_suspects = False
        for call in sorted(full):
            suspects = call[0].losses >= NO_PREFETCH_LOSSES
            if not (suspects and has_suspects):
                yield call
            has_suspects |= suspects

    async def _lock_call(self, call: Call) -> Claimed:
        claim, executor = self._parts.claimer.claim, self._parts.executor
        if not call[0].ticket:
            won = await claim(call)
        elif (won := await claim(call[:1])) and call[1:]:  # That lock has taken the call's place.
            try:
                won += await claim(call[1:])
            except SchedulerError:
                executor.give_back(executor.hold(won[0], self._spec))
                raise
        self._contention.count(len(call), len(won))
        if not won:
            return []
        execution = BulkCall(won, self._spec, executor.recorders)
        if execution.job.losses >= NO_PREFETCH_LOSSES:
            self._suspects = execution
        return [(call[0], executor.adopt(execution))]


def _gather(jobs: Sequence[Candidate], bulk: Bulk, max_bytes: int) -> tuple[list[Call], Call]:
    """Cut jobs into calls. Return those that need no more jobs, and the list that is short.

    Jobs share a call only if they have lost equally many locks. Those with losses do not wait.
    """
    by_losses: dict[int, Call] = {}
    for job in jobs:
        by_losses.setdefault(max(job.losses, 0), []).append(job)
    full: list[Call] = []
    short: Call = []
    for losses, alike in by_losses.items():
        most, call, size = bulk.size_after(losses), Call(), 0
        for job in alike:
            if call and (len(call) == most or size + job.size > max_bytes):
                full.append(call)
                call, size = [], 0
            call.append(job)
            size += job.size
        if losses or len(call) == most:
            full.append(call)
        else:
            short = call
    return full, short
