"""A worker's limiters, and the loops and the gate that serve them."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from datetime import datetime

from bson import ObjectId

from scheduler.client.throttle import Quotas
from scheduler.errors import SchedulerError
from scheduler.model.limits import Limits
from scheduler.model.outcome import Interrupted, Outcome, Stop
from scheduler.model.registry import Spec
from scheduler.store import limits
from scheduler.store.fetch import Candidate, candidate
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.execute.execution import Run
from scheduler.worker.fetch.capacity import key_of, quota_of
from scheduler.worker.fetch.limited_source import Limiter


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
        self._quotas = Quotas(store)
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

    async def gate(self, run: Run) -> Outcome | None:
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

    async def _may_start(self, run: Run, limits: Limits) -> bool:
        name, key = run.job.name, key_of(run.spec, run.job.document)
        limiter = self._limiter(name)
        single = limits.at_once and limits.at_once.per and limits.at_once.n == 1
        if limiter and single and not await limiter.is_first(candidate(run.job.document), key):
            return False
        if not limits.rate:
            return True
        entered = await self._quotas.enter(quota_of(name, limits, key), limits.rate, wait=False)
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
            limiter = Limiter(self._store, spec, spec.limits, self._quotas, self._expect)
            self._limiters[name] = limiter
        return self._limiters[name]
