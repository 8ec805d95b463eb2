"""The usual source: a name's first due jobs, each locked by its own `findAndModify`.

A `findAndModify` that sorts would find the next job by itself, but several at once collide on the
first job. So the ids are read first and then locked all at once, and the writes share one flush of
the server's journal.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from itertools import takewhile

from scheduler.model.registry import Spec
from scheduler.store import fetch
from scheduler.store.fetch import FIRST, Candidate, Cursor
from scheduler.store.query import chunks
from scheduler.store.store import Store
from scheduler.worker.fetch.choose import Demand, Offer
from scheduler.worker.fetch.contention import Contention
from scheduler.worker.fetch.source import Claim, Claimed, Parts, Source

_MAX_READ_AHEAD = 4000


class QueueSource(Source):
    def __init__(self, spec: Spec, parts: Parts, reader: "QueueReader") -> None:
        super().__init__(spec, parts)
        self._reader = reader
        self.cursor = Cursor()
        self.offer = Offer([], FIRST)

    @property
    def reserved(self) -> bool:
        return bool(self.offer.jobs) and self._reader.contention.holds(self.offer.jobs[0])

    def invalidate(self, only: Candidate | None = None) -> None:
        self.cursor.reset()
        self.offer = Offer([only], None) if only else Offer([], FIRST)

    def peek(self) -> Offer:
        return self.offer

    def refill(self, demand: Demand) -> Awaitable[None]:
        return self._reader.read(self, demand)

    def claim(self, count: int) -> list[Claim]:
        jobs, more_from, _ = self.offer
        self.offer = Offer(jobs[count:], more_from)
        self._reader.claimed += count
        if self._reader.contention.active:  # Other workers will lock the jobs that are not ours.
            ours = self._reader.contention.ours
            rest = list(takewhile(lambda job: job.id in ours, jobs[count:]))
            self.offer = Offer(rest, rest[-1] if rest else self.cursor.position)
        elif jobs and count == len(jobs) and more_from is None:  # More may have been added by now.
            self.invalidate()
        size = max(count, 1) if self._spec.batch_lock else 1
        return [Claim(some[0], self._lock_and_count(some)) for some in chunks(jobs[:count], size)]

    async def _lock_and_count(self, jobs: Sequence[Candidate]) -> Claimed:
        won: Claimed = []
        try:
            won = await self._lock(jobs)
        finally:
            if len(won) < len(jobs):
                self.offer = Offer([], self.cursor.position)
        self._reader.contention.count(len(jobs), len(won))
        return won


class QueueReader:
    """Reads for all the sources that ask in one round together, so many names cost few queries."""

    def __init__(self, store: Store, contention: Contention) -> None:
        self._store = store
        self._asking: list[QueueSource] = []
        self._reading: Awaitable[None]
        self.contention = contention
        self.claimed = 0
        """How many jobs were claimed since the last read."""

    def read(self, source: QueueSource, demand: Demand) -> Awaitable[None]:
        """Replace the source's offer. The query is sent once the caller awaits."""
        if not self._asking:
            self._reading = asyncio.create_task(self._read_all(demand))
        self._asking.append(source)
        return self._reading

    async def _read_all(self, demand: Demand) -> None:
        asking, self._asking = self._asking, []
        # The reads grow while their jobs are used up, so a flood needs few, and a trickle none
        # that are wasted. Under contention, other workers would lock the jobs first.
        ahead = 0 if self.contention.active else min(4 * self.claimed, _MAX_READ_AHEAD)
        self.claimed = 0
        for some in chunks(asking):
            await self._read({source.name: source for source in some}, demand, ahead)

    async def _read(self, sources: dict[str, QueueSource], demand: Demand, ahead: int) -> None:
        # The demand comes on top of the jobs that are on offer, and those are read again.
        offered = sum(len(source.offer.jobs) for source in sources.values())
        rooms = {name: demand.rooms[name] + len(one.offer.jobs) for name, one in sources.items()}
        wanted = min(demand.slots + offered, sum(rooms.values()))
        # Reserve only jobs that are sure to get a slot, or other workers would skip them in vain.
        others = sum(room for name, room in demand.rooms.items() if name not in sources)
        certain = min(wanted, demand.slots + offered - others)
        held = self._store.skip_locked.skipped
        # One more than is wanted shows whether the queue ends there.
        extra = self.contention.ahead if certain == wanted else 0
        limit = max(wanted + 1 + 2 * extra + self.contention.reserved, ahead) + len(held)
        start = min(source.cursor.position for source in sources.values())
        while True:
            rows = await fetch.first_due(self._store, list(sources), limit, start)
            found = [fetch.candidate(row) for row in rows]
            # A hand-written document may have a list as its name.
            ours = [job for job in found if job.name in sources and job.id not in held]
            more = extra if len(found) == limit else 0
            each = {name: room + more for name, room in rooms.items()}
            free = await self.contention.reserve(ours, each, certain + more)
            if len(free) > offered or len(found) < limit:
                break
            limit *= 2
        _hand_out(sources, found, free, is_all=len(found) < limit)


def _hand_out(
    sources: dict[str, QueueSource], found: list[Candidate], free: list[Candidate], is_all: bool
) -> None:
    last = found[-1] if found else FIRST
    # A cursor stays at its name's first job, also if that was left to another worker.
    firsts = {job.name: job for job in reversed(found)}
    by_name: defaultdict[str, list[Candidate]] = defaultdict(list)
    for job in free:
        by_name[job.name].append(job)
    for name, source in sources.items():
        source.cursor.position = firsts.get(name, last)
        source.offer = Offer(by_name[name], None if is_all else last)
