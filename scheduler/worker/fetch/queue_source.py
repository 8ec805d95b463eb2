"""The due jobs that a worker has seen, and which of them come next."""

import heapq
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from bson import ObjectId

from scheduler.store import fetch
from scheduler.store.fetch import FIRST, Candidate
from scheduler.store.query import chunks
from scheduler.store.store import Store
from scheduler.worker.fetch.contention import Contention
from scheduler.worker.fetch.slots import Room


class Bookmark:
    """It lapses regularly, because a job can turn up ahead of it."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._place = FIRST
        self._until = 0.0

    def floor(self) -> Candidate:
        if (now := time.monotonic()) >= self._until:
            self._place, self._until = FIRST, now + self._lifetime
        return self._place

    def move(self, place: Candidate) -> None:
        self._place = place


_MAX_READ_AHEAD = 500
# Only a flood is served from what was read before. After a pause, the worker looks again.
_FRESH_FOR = 0.05


class Source(NamedTuple):
    """Where a name's next jobs come from, if not from the head of the queue."""

    offer: Callable[[str, int, Collection[ObjectId]], Awaitable[list[Candidate]]]
    """Up to so many of a name's jobs, but for some ids. An offer is good for one round."""
    refills: bool
    """Whether more may follow in a moment, when it offers too few."""


class Line:
    """One name's due jobs, as far as they have been read."""

    __slots__ = ("complete", "horizon", "passed", "seen")

    def __init__(self) -> None:
        self.seen: deque[Candidate] = deque()
        self.horizon = FIRST
        """Any job of this name that is not in `seen` comes after this one."""
        self.complete = False
        self.passed: Candidate | None = None
        """The first that was left to a rival. The next round looks whether it was taken."""

    @property
    def unread(self) -> bool:
        return not self.seen and not self.complete

    def forget(self) -> None:
        """Keep only its place in the order."""
        if self.seen:
            self.horizon, self.complete = self.seen[0]._replace(ticket=None), False
            self.seen.clear()
        if self.passed:
            self.horizon, self.complete, self.passed = min(self.horizon, self.passed), False, None

    def place(self) -> tuple[Candidate, bool]:
        return (self.seen[0], False) if self.seen else (self.horizon, True)


class Backlog:
    def __init__(self, store: Store, rivals: Contention) -> None:
        self._store = store
        self._rivals = rivals
        self.lines: dict[str, Line] = {}
        """The names that may have due work."""
        self.ran_dry_at = 0.0
        self._taken = 0
        self._last_used = 0.0

    def note(self, names: Iterable[str]) -> None:
        """Have these names read afresh. A read in flight keeps its old lines, so none is lost."""
        for name in names:
            self.lines[name] = Line()

    def note_job(self, job: Candidate) -> None:
        """A job was just added. If no other work is known, it can be locked without a read."""
        alone = not self.lines
        self.note([job.name])
        if alone:
            self.lines[job.name].seen.append(job)
            self.lines[job.name].complete = True
            self._taken, self._last_used = 0, time.monotonic()

    def drop(self, lines: dict[str, Line]) -> None:
        """Forget names that have nothing due, unless they were noted again since."""
        for name, line in lines.items():
            if self.lines.get(name) is line:
                del self.lines[name]
                self.ran_dry_at = time.monotonic()

    async def choose(
        self,
        rooms: dict[str, Room],
        slots: int,
        shunned: Collection[ObjectId],
        sources: Mapping[str, Source],
    ) -> list[Candidate]:
        """The best `slots` jobs in order, with no more of a name than it has room for.

        A name that waits only for a write keeps its slots free of the jobs that come after it.
        """
        if time.monotonic() - self._last_used > _FRESH_FOR:
            self.note(list(self.lines))
            self._taken = 0
        lines = {name: self.lines[name] for name in rooms}
        contested = self._rivals.present
        for name, line in lines.items():
            # What was read is soon a rival's. A lone job is quicker to try than to reserve.
            lone = len(line.seen) <= 1 and line.complete
            if name in sources or line.passed or (contested and not lone):
                line.forget()
        chosen: list[Candidate] = []
        heap = [(line.place(), name) for name, line in lines.items()]
        heapq.heapify(heap)
        while heap and len(chosen) < slots:
            name = heap[0][1]
            line, room, source = lines[name], rooms[name], sources.get(name)
            if line.complete and not line.seen:
                slots -= room.soon if source and source.refills else 0
                heapq.heappop(heap)
            elif not room.now:
                slots -= room.soon
                heapq.heappop(heap)
            elif line.seen:
                chosen.append(line.seen.popleft())
                room.now -= 1
                room.soon -= 1
                if line.complete and not line.seen:
                    self.note([name])  # More may have come meanwhile: look once more, next round.
                else:
                    heapq.heapreplace(heap, (line.place(), name))
            elif source:
                line.seen += await source.offer(name, min(room.now, slots - len(chosen)), shunned)
                line.complete = True
                if line.seen:
                    heapq.heapreplace(heap, (line.place(), name))
                elif not source.refills:
                    self.drop({name: line})
            else:
                unread = [
                    n for _, n in heap if lines[n].unread and rooms[n].now and n not in sources
                ]
                skip = {*shunned, *(job.id for job in chosen)}
                left = slots - len(chosen)
                for some in chunks(unread):
                    # Reserve no more than these names get for sure, or rivals would skip in vain.
                    sure = left - sum(rooms[n].soon for n in {n for _, n in heap}.difference(some))
                    await self._read({name: lines[name] for name in some}, rooms, left, sure, skip)
                heap = [(lines[name].place(), name) for _, name in heap]
                heapq.heapify(heap)
        self._taken += len(chosen)
        self._last_used = time.monotonic()
        return chosen

    async def _read(
        self,
        lines: dict[str, Line],
        rooms: dict[str, Room],
        slots: int,
        sure: int,
        skip: set[ObjectId],
    ) -> None:
        room = {name: rooms[name].now for name in lines}
        slots = min(slots, sum(room.values()))
        if self._rivals.present:
            limit = slots + 1 + self._rivals.lead + len(skip)
        else:
            limit = max(slots + 1, min(self._taken, _MAX_READ_AHEAD)) + len(skip)
        floor = min(line.horizon for line in lines.values())
        while True:
            found: Sequence[Candidate] = await fetch.candidates(
                self._store, list(lines), limit, floor
            )
            usable = [job for job in found if job.id not in skip and job.name in lines]
            usable, theirs = await self._rivals.share(usable, room, min(slots, sure))
            if usable or len(found) < limit:
                break
            limit *= 2  # Rivals' jobs, or hand-written ones whose name is a list, filled the page.
        for job in usable:
            lines[job.name].seen.append(job)
        for job in theirs:
            lines[job.name].passed = lines[job.name].passed or job
        for line in lines.values():
            line.complete = len(found) < limit
            line.horizon = found[-1] if found else FIRST
        self.drop({name: line for name, line in lines.items() if line.complete and not line.seen})
