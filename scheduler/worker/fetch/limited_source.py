"""Chooses the jobs of one limited name that may start, and moves held ones out of the way."""

import asyncio
import heapq
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import NamedTuple

from bson import ObjectId

from scheduler.client.throttle import RateLimiter
from scheduler.errors import SchedulerError
from scheduler.model.limits import Limits
from scheduler.model.outcome import Interrupted, Outcome, Stop
from scheduler.model.registry import Spec
from scheduler.store import limits
from scheduler.store.fetch import FIRST, Candidate, Ticket, candidate
from scheduler.store.mongo.driver import Document
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.execute.execution import Execution
from scheduler.worker.fetch.capacity import WHOLE, Capacity, bucket_of, key_of

# Reads whose cost grows with what is held back get at most this share of the time.
_LOOK_PAST_SHARE = 0.2
_SWEEP_SHARE = 0.02


class _Seen(NamedTuple):
    job: Candidate
    key: str
    row: Document


class Limiter:
    def __init__(
        self,
        store: Store,
        spec: Spec,
        limits: Limits,
        rate_limiter: RateLimiter,
        expect: Callable[[str, datetime], None],
    ) -> None:
        self._store = store
        self._spec = spec
        self._name = spec.name
        self._limits = limits
        self._rate_limiter = rate_limiter
        self._expect = expect
        self._ready: dict[str, Candidate] = {}
        """Keys that may have both room and waiting jobs, each with its first job if known."""
        self._closed: set[str] = set()
        self._openings: list[tuple[float, str]] = []
        self._look_past_at = self._sweep_at = 0.0
        self.clogged = False
        """Whether held jobs were seen among the queued ones."""

    def look_at(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key != WHOLE and key not in self._closed:
                self._ready.setdefault(key, FIRST)
        self._expect(self._name, self._store.clock.now())

    async def admit(self, room: int, skip: Collection[ObjectId]) -> list[Candidate]:
        """The best jobs that the limits have room for, in order."""
        # Slots first: a job that is given back after this reading is among the queued ones.
        allowance = await self._allowance()
        seen: list[_Seen] = []
        if room := allowance.room(WHOLE, room):
            seen = await self._survey(allowance, room, len(skip))
        chosen: list[Candidate] = []
        for job, key, row in seen:
            if not allowance.room(key, 1):
                self.clogged |= key != WHOLE and "lane" not in row
            elif job.id in skip:
                allowance.take(key)  # Its key's later jobs stay behind it.
            elif len(chosen) < room:
                chosen.append(job._replace(ticket=Ticket(allowance.take(key), row.get("rev"))))
        self._await_openings(allowance)
        return chosen

    async def park(self) -> None:
        """Move the held jobs among the first queued ones to their lanes."""
        self.clogged = False
        allowance, seen = await self._allowance(), await self._queued(limits.PAGE)
        await allowance.read_keys({one.key for one in seen})
        held = {job.id: key for job, key, _ in seen if not allowance.room(key, 1)}
        if await limits.park(self._store, self._name, held):
            self.clogged |= len(seen) == limits.PAGE
            self.look_at(set(held.values()))

    async def is_first(self, job: Candidate, key: str) -> bool:
        """Whether no job of its key is ahead, as one that was given back a moment ago can be."""
        others = await self._queued(10) + await self._waiting(key, 1)
        return not any(one.key == key and one.job < job for one in others)

    async def sweep(self) -> None:
        """Look at every key, since the worker that freed one may have died or be full."""
        if self._limits.per and (began := time.monotonic()) >= self._sweep_at:
            if keys := await limits.keys(self._store, self._name):
                self.look_at(keys)
            self._sweep_at = began + min((time.monotonic() - began) / _SWEEP_SHARE, 10)

    async def held_for(self, seconds: float) -> bool:
        """Whether the rate holds back all of the name's due jobs for longer than this."""
        allowance, keys = await self._allowance(), {WHOLE}
        if self._limits.rate and self._limits.rate.per:
            if len(seen := await self._queued(limits.PAGE)) == limits.PAGE:
                return False
            keys = {*(one.key for one in seen), *await limits.keys(self._store, self._name)}
            await allowance.read_keys(keys)
        soon = self._store.clock.timestamp() + seconds
        return all(allowance.opens.get(key, 0) > soon for key in keys)

    async def _allowance(self) -> Capacity:
        allowance = Capacity(self._store, self._name, self._limits, self._rate_limiter)
        await allowance.read()
        return allowance

    async def _survey(self, allowance: Capacity, room: int, spare: int) -> list[_Seen]:
        """Queued and waiting jobs in order, with none missing before the last of any open key."""
        if not self._limits.per:
            return await self._queued(room + spare)
        size = 2 * room + spare + 10
        seen = page = await self._queued(size)
        ready = self._take_ready(room)
        await allowance.read_keys({*ready, *(one.key for one in seen)})
        if len(page) == size and not any(allowance.room(one.key, 1) for one in page):
            page = await self._look_past(page, size)
            await allowance.read_keys({one.key for one in page})
            seen = seen + page
        keys = {key for key in (*ready, *(one.key for one in seen)) if allowance.room(key, 1)}
        unknown = keys - ready
        keys -= unknown - set(
            await limits.keys(self._store, self._name, unknown) if unknown else ()
        )
        lines = await asyncio.gather(*(self._waiting(k, allowance.room(k, room)) for k in keys))
        found = {one.job.id: one for line in (*lines, seen) for one in line}.values()
        # A job beyond the page may have an earlier one of its key that was not read.
        return sorted(one for one in found if len(page) < size or one.job <= page[-1].job)

    async def _look_past(self, page: list[_Seen], size: int) -> list[_Seen]:
        """Reach other keys' jobs while a flood of held ones is still being parked."""
        per = self._limits.per
        if (began := time.monotonic()) < self._look_past_at:
            return page
        held = {key: row["data"].get(per) for _, key, row in page if type(row.get("data")) is dict}
        beyond = await self._queued(size, list(held.values()))
        self._look_past_at = began + (time.monotonic() - began) / _LOOK_PAST_SHARE
        return beyond

    async def _queued(self, limit: int, but: list[object] | None = None) -> list[_Seen]:
        rows = await limits.queued(self._store, self._name, self._limits.per, limit, but or ())
        return [_Seen(candidate(row), key_of(self._spec, row), row) for row in rows]

    async def _waiting(self, key: str, limit: int) -> list[_Seen]:
        rows = await limits.waiting(self._store, self._name, self._limits.per, key, limit)
        if rows:
            self._ready[key] = candidate(rows[0])
        return [_Seen(candidate(row), key_of(self._spec, row), row) for row in rows]

    def _take_ready(self, room: int) -> set[str]:
        """The most promising keys. Those that turn out to have room and jobs are put back."""
        soon = self._store.clock.timestamp() + self._rate_limiter.pace.horizon
        while self._openings and self._openings[0][0] <= soon:
            self._closed.remove(key := heapq.heappop(self._openings)[1])
            self._ready[key] = FIRST
        some = dict(islice(self._ready.items(), limits.PAGE))
        unread = sum(head is FIRST for head in some.values())
        keys = heapq.nsmallest(room + min(unread, 50), some, key=some.__getitem__)
        for key in keys:
            del self._ready[key]
        if self._ready:
            self._expect(self._name, self._store.clock.now())
        return set(keys)

    def _await_openings(self, allowance: Capacity) -> None:
        for key, opens in allowance.opens.items():
            if key != WHOLE and key not in self._closed:
                self._closed.add(key)
                heapq.heappush(self._openings, (opens, key))
        if opens := allowance.opens.get(WHOLE) or (self._openings[0][0] if self._openings else 0):
            early = max(
                opens - self._rate_limiter.pace.horizon, self._store.clock.timestamp() + 0.002
            )
            if WHOLE in allowance.opens or allowance.room(WHOLE, 1):
                self._expect(self._name, datetime.fromtimestamp(early + 0.001, UTC))


class Limiting:
    def __init__(
        self,
        store: Store,
        specs: Mapping[str, Spec],
        expect: Callable[[str, datetime], None],
        on_error: Callable[[SchedulerError], None],
    ) -> None:
        self._on_error = on_error
        self._store = store
        self._specs = specs
        self._expect = expect
        self._rate_limiter = RateLimiter(store)
        self._limiters: dict[str, Limiter] = {}
        self._clogged = asyncio.Event()

    def __contains__(self, name: str) -> bool:
        spec = self._specs.get(name)
        return bool(spec and spec.limits)

    async def admit(self, name: str, room: int, skip: Collection[ObjectId]) -> list[Candidate]:
        if not (limiter := self._limiter(name)):
            return []
        chosen = await limiter.admit(room, skip)
        if limiter.clogged:
            self._clogged.set()
        return chosen

    async def gate(self, run: Execution) -> Outcome | None:
        """Start in order and at a moment that the rate allows, or else go back."""
        if not run.spec.limits:
            return None
        try:
            if await self._may_start(run, run.spec.limits):
                return None
        except SchedulerError as error:
            self._on_error(error)
            await asyncio.sleep(0.5)  # Or it would be locked again at once.
        return Interrupted(Stop.UNSTARTED)

    async def _may_start(self, run: Execution, limits: Limits) -> bool:
        name, key = run.job.name, key_of(run.spec, run.job.document)
        limiter = self._limiter(name)
        single = limits.at_once and limits.at_once.per and limits.at_once.n == 1
        if limiter and single and not await limiter.is_first(candidate(run.job.document), key):
            return False
        if not limits.rate:
            return True
        entered = await self._rate_limiter.enter(
            bucket_of(name, limits, key), limits.rate, wait=False
        )
        self._look_at(name, key)
        return entered

    def released(self, released: Released) -> None:
        if (name := released.job.name) in self:
            self._look_at(name, key_of(self._specs[name], released.job.document))

    async def park(self) -> None:
        """Wait for held jobs to be seen, and park a page of each name's."""
        await self._clogged.wait()
        for limiter in list(self._limiters.values()):
            if limiter.clogged:
                await limiter.park()
        if not any(limiter.clogged for limiter in self._limiters.values()):
            self._clogged.clear()

    async def sweep(self) -> None:
        for name in list(self._specs):
            if limiter := self._limiter(name):
                await limiter.sweep()

    async def follow_code(self) -> None:
        """Free the jobs that wait for a limit that their definition no longer has."""
        for name in await limits.names(self._store):
            if spec := self._specs.get(name):
                per = spec.limits and spec.limits.per
                await limits.unpark(self._store, name, f"{per}=" if per else None)

    async def held_for(self, name: str, seconds: float) -> bool:
        limiter = self._limiter(name)
        return limiter is not None and await limiter.held_for(seconds)

    def _look_at(self, name: str, key: str) -> None:
        if limiter := self._limiter(name):
            limiter.look_at([key])

    def _limiter(self, name: str) -> Limiter | None:
        spec = self._specs.get(name)
        if not spec or not spec.limits:
            return None
        if name not in self._limiters:
            limiter = Limiter(self._store, spec, spec.limits, self._rate_limiter, self._expect)
            self._limiters[name] = limiter
        return self._limiters[name]
