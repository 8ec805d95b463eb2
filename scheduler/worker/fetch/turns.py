"""Puts the due jobs of a name with `fair_by` in the order of their turns.

A worker goes through the values in sorted order, again and again. So a new value is reached within
one pass. A value misses a turn when another worker gets its job, and makes up for it in the next
read. So each worker gives equal shares, and workers need no shared state.
"""

import asyncio
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from bson import ObjectId

from scheduler.errors import Refused
from scheduler.logs import log
from scheduler.model.registry import Spec
from scheduler.store.fair import OTHER, FairJob, FairQueue, Value
from scheduler.store.fetch import FIRST, Candidate
from scheduler.store.limits import PAGE
from scheduler.store.mongo.errors import MissingIndex
from scheduler.worker.fetch.source import Claimed, Parts

_PAGE = 100
"""A queue of fewer due jobs than this is read whole, in one query."""
_MAX_LEAD = 200
"""About as many jobs as a few other workers reserve at once."""
_SLOW_SEARCH = 0.02
"""A search for values is slow if it takes the server more seconds than this."""
_SEARCH_SHARE = 0.1
"""The share of the time that slow searches take."""


class _Found(NamedTuple):
    """The first job of every value of one priority, from a slow search."""

    rank: float
    firsts: list[FairJob]
    until: datetime


class Turns:
    def __init__(self, spec: Spec, parts: Parts) -> None:
        assert spec.fair_by
        self._name = spec.name
        self._parts = parts
        self._queue = FairQueue(parts.store, spec.name, spec.fair_by)
        self._last: dict[float, Value] = {}
        """For each priority, the value that had the last turn."""
        self._lead = Counter[tuple[float, Value]]()
        """For each priority and value of the last read, how many turns it is ahead of others."""
        self._most_lead = spec.concurrency if spec.limits and spec.limits.per else _MAX_LEAD
        """A value whose own limit had no room for long must not take every slot afterwards."""
        self._read: dict[ObjectId, FairJob] = {}
        self._found: _Found | None = None
        self._warned = False
        self._indexed = True
        """Assumed until a read fails. Otherwise each new worker would begin in the usual order."""
        self._building = self._build()
        self.oldest = FIRST
        """The job that was first in the usual order at the last read."""
        self.complete = False
        """Whether the last read gave every due job."""
        self.more_values = False
        """Whether the last read may have left out some values of its priority."""

    async def read(
        self, limit: int, most_each: int | None = None, below: float | None = None
    ) -> list[FairJob]:
        """About `limit` of the next jobs with a priority `below` that. Lower ones may follow."""
        size = _PAGE if self._indexed else max(limit, _PAGE)
        jobs = await self._queue.oldest(size, below)
        self.complete = len(jobs) < size
        self.oldest, self.more_values = jobs[0].candidate if jobs else FIRST, False
        if not self.complete and self._indexed:
            # The page has all jobs of each priority but its last.
            whole = [job for job in jobs if job.candidate.rank < jobs[-1].candidate.rank]
            jobs = whole + await self._by_value(jobs[len(whole) :], limit, most_each)
        self._warn_of_other_values(jobs)
        self._read = {job.candidate.id: job for job in jobs}
        self._keep_leads({(job.candidate.rank, job.value) for job in jobs})
        return self._in_turns(self._read.values())

    def locked(self, claimed: Claimed) -> Claimed:
        """Count the turns of these jobs, and return them."""
        for job, _ in claimed:
            if read := self._read.get(job.id):
                self._lead[job.rank, read.value] += 1
        return claimed

    def go_past(self, jobs: Iterable[Candidate]) -> None:
        """The next read begins after the values of these jobs, which are in the order of turns."""
        for job in jobs:
            if read := self._read.get(job.id):
                self._last[job.rank] = read.value

    async def overtaking(self, jobs: Iterable[Candidate]) -> set[ObjectId]:
        """Those of these locked jobs of the last read whose value has an earlier job queued."""
        locked = [self._read[job.id] for job in jobs if job.id in self._read]
        queued = await self._queue.oldest(_PAGE)
        if len(queued) == _PAGE and self._indexed:
            queued += await self._queue.of_each([job for job in locked if job.value != OTHER], 1)
        return {
            job.candidate.id
            for job in locked
            if any(one.candidate < job.candidate and one.data == job.data for one in queued)
        }

    async def of_every_value(self) -> AsyncIterator[list[FairJob]]:
        """Pages of due jobs, among which is one of each value that a `read` can give."""
        below = None
        while page := await self._queue.oldest(_PAGE, below):
            yield page
            if len(page) < _PAGE:
                return
            rank, after = page[-1].candidate.rank, OTHER
            await asyncio.wait([self._building])
            while self._indexed and (jobs := await self._queue.firsts(rank, after, PAGE)):
                yield jobs
                if len(jobs) < PAGE or (after != OTHER and jobs[-1].value <= after):
                    break
                after = jobs[-1].value
            below = -rank

    def stop(self) -> None:
        self._building.cancel()

    async def _by_value(self, page: list[FairJob], limit: int, most: int | None) -> list[FairJob]:
        """The next jobs of the page's priority, wherever in the queue they are."""
        rank, known = page[0].candidate.rank, self._known_values(page[0].candidate.rank)
        try:
            jobs = known or await self._search(rank, limit)
            each = max(min(limit // max(len(jobs), 1), most or limit), 1)
            if known or each > 1:
                jobs = await self._queue.of_each(jobs, each)
            else:
                jobs = await self._queue.unexpired(jobs)
        except MissingIndex:
            self._indexed = False
            if self._building.done():
                self._building = self._build()
            return page
        # The index does not give jobs of other values, so they wait until they are in the page.
        others = [job for job in page if job.value == OTHER]
        return jobs + others[: 1 if self.more_values else limit] if jobs else page

    async def _search(self, rank: float, limit: int) -> list[FairJob]:
        """The first job of each of the next values.

        The server steps over every value whose jobs are not due yet. If that is slow, the values
        that it has found serve further reads, for at most one poll.
        """
        store, began = self._parts.store, self._parts.store.clock.now()
        jobs = await self._queue.firsts(rank, self._last.get(rank, OTHER), limit)
        took = (store.clock.now() - began).total_seconds() - store.driver.latency.round_trip.seconds
        self.more_values, self._found = len(jobs) == limit, None
        if took > _SLOW_SEARCH and not self.more_values and len(jobs) <= _PAGE:
            lasts = min(timedelta(seconds=took / _SEARCH_SHARE), self._parts.wakeups.poll_interval)
            self._found = _Found(rank, jobs, began + lasts)
        return jobs

    def _known_values(self, rank: float) -> list[FairJob]:
        found = self._found
        if not found or found.rank != rank or found.until <= self._parts.store.clock.now():
            return []
        self._parts.wakeups.due_at(self._name, found.until)  # A new value may be missing.
        return found.firsts

    def _warn_of_other_values(self, jobs: list[FairJob]) -> None:
        if not self._warned and (other := next((j for j in jobs if j.value == OTHER), None)):
            self._warned = True
            log.warning(
                'The job %s of "%s" gets no turn of its own, because its value of fair_by is not '
                "text, a number, a boolean, a UUID or an ObjectId.",
                other.candidate.id,
                self._name,
            )

    def _keep_leads(self, present: set[tuple[float, Value]]) -> None:
        """Forget the other values. A new value is level with the one that is furthest behind."""
        least: dict[float, int] = {}
        for rank, value in present & self._lead.keys():
            least[rank] = min(self._lead[rank, value], least.get(rank, sys.maxsize))
        leads = {one: self._lead[one] - least.get(one[0], 0) for one in present}
        self._lead = Counter({one: min(max(n, 0), self._most_lead) for one, n in leads.items()})

    def _in_turns(self, jobs: Iterable[FairJob]) -> list[FairJob]:
        earlier = self._lead.copy()

        def turn(job: FairJob) -> tuple[float, int, bool, Value]:
            rank, value = job.candidate.rank, job.value
            earlier[rank, value] += 1
            return rank, earlier[rank, value], value <= self._last.get(rank, OTHER), value

        return sorted(sorted(jobs, key=lambda job: job.candidate), key=turn)

    def _build(self) -> "asyncio.Task[None]":
        async def build() -> None:
            try:
                await self._queue.build_index()
            except Refused as error:
                self._indexed = False
                log.error(
                    'The index "%s" cannot be built, so only the oldest jobs take turns. %s',
                    self._queue.index,
                    error,
                )
            else:
                self._parts.wakeups.due([] if self._indexed else [self._name])
                self._indexed = True

        return self._parts.loops.retrying(build)
