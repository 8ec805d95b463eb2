"""Jobs of one `batch_lock` name that are locked ahead of a free slot.

A stock holds only as many jobs as have just run quickly, so a name with slow jobs has none.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import timedelta
from functools import partial
from itertools import islice
from operator import itemgetter

from bson import ObjectId

from scheduler.model.registry import Spec
from scheduler.store import fetch, renew
from scheduler.store.fetch import FIRST, Candidate, candidate
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.executor import Executor
from scheduler.worker.fetch.claimer import Locker, Won
from scheduler.worker.fetch.contention import Contention
from scheduler.worker.fetch.queue_source import Bookmark
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.loops import Loops

QUICK = 0.1
"""Seconds: a run that counts as quick, and the window in which such runs are counted."""
_FEWEST = 10
_MAX_BATCH = 5000
_MAX_WAIT = 0.5
# Before the next jobs start, the stock is checked for edits if it has stood still or not been
# checked for this long.
_PAUSE = 0.002
_CHECK_EVERY = 0.05


class Stock:
    def __init__(
        self,
        spec: Spec,
        store: Store,
        locker: Locker,
        executor: Executor,
        bookmark: Bookmark,
        rivals: Contention,
    ) -> None:
        self._spec = spec
        self._store = store
        self._locker = locker
        self._executor = executor
        self._bookmark = bookmark
        self._rivals = rivals
        self.runs: deque[tuple[Candidate, Execution]] = deque()
        self._sorted = True
        self._overdue = False
        self._quick = self._quick_before = 0
        self._window = self._moved_at = self._checked_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self.dry = False
        """Whether the last filling fell short. Then jobs are locked only for free slots."""

    def ran_quickly(self) -> None:
        self._quick += 1

    def wanted(self, locks_left: int) -> int:
        """How many to lock now: none until a batch is worth its round trips."""
        if (age := time.monotonic() - self._window) > QUICK:
            self._quick_before, self._quick = self._quick if age < 3 * QUICK else 0, 0
            self._window += age
        target = min(self._quick + self._quick_before, self._spec.lock_limit)
        # A quarter, so that one batch is locked while others run and have their outcomes stored.
        wanted = min(target - len(self.runs), locks_left, self._spec.lock_limit // 4, _MAX_BATCH)
        worthwhile = wanted >= max(min(target // 6, _MAX_BATCH), _FEWEST)
        return wanted if worthwhile and not self.dry and self._locker.unhindered else 0

    async def fill(self, count: int) -> None:
        self.dry, self._overdue = True, False
        name, limit = self._spec.name, count + self._rivals.lead
        found = await fetch.candidates(self._store, [name], limit, self._bookmark.floor())
        named = [job for job in found if job.name == name]  # A hand-written name may be a list.
        free, theirs = await self._rivals.share(named, {name: count}, count)
        if ours := free[:count]:
            self._bookmark.move(min([ours[-1], *theirs[:1]]))
            self._add(won := await self._locker.lock_batch(ours, ahead=True))
            if len(won) < len(ours) and await fetch.any_queued(self._store, [j.id for j in ours]):
                return  # What was left out has to be locked for a free slot.
            self._rivals.tally(len(ours), len(won))
        self.dry = len(found) < limit or not named or self._overdue

    def _add(self, won: Won) -> None:
        new = [
            (candidate(job.document), self._executor.hold(job, self._spec, at)) for job, at in won
        ]
        if new and self.runs:
            self._sorted &= self.runs[-1][0] < new[0][0]
        elif new:
            self._moved_at = self._checked_at = time.monotonic()
        self.runs += new
        self._watch()

    async def offer(self, room: int) -> list[Candidate]:
        if not self._sorted:
            self.runs, self._sorted = deque(sorted(self.runs, key=itemgetter(0))), True
        now = time.monotonic()
        if self.runs and (now - self._moved_at > _PAUSE or now - self._checked_at > _CHECK_EVERY):
            self._checked_at = now
            await self._drop_edited()
        return [job for job, _ in islice(self.runs, room)]

    def take(self, job: Candidate) -> Execution | None:
        if not self.runs or self.runs[0][0] is not job:
            return None
        self._moved_at = time.monotonic()
        return self.runs.popleft()[1]

    def give_back(self) -> None:
        """All of it, and what a filling under way brings, so that no later job goes ahead."""
        self._overdue = self.dry = True
        self._bookmark.move(FIRST)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self.runs:
            self._executor.give_back(self.runs.popleft()[1])

    async def _drop_edited(self) -> None:
        """Give back the jobs that have changed: a cancel or a new time then takes effect."""
        if revs := await renew.revisions(self._store.jobs, [run.job for _, run in self.runs]):
            for job, run in list(self.runs):
                if revs.get(job.id) not in (None, run.job.document.get("rev")):
                    self.runs.remove((job, run))
                    self._executor.give_back(run)

    def _watch(self) -> None:
        """Jobs that wait too long go back, for workers that have room."""
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if self.runs:
            left = min(run.lease.taken for _, run in self.runs) + _MAX_WAIT - time.monotonic()
            if left > 0 and not self._overdue:
                self._timer = asyncio.get_running_loop().call_later(left, self._watch)
            else:
                self.give_back()


_QUICK = timedelta(seconds=QUICK)


class Stocks:
    def __init__(
        self,
        specs: Mapping[str, Spec],
        slots: Slots,
        loops: Loops,
        make: Callable[[Spec], Stock],
        filled: Callable[[list[str]], None],
    ) -> None:
        self._specs = specs
        self._slots = slots
        self._loops = loops
        self._make = make
        self._filled = filled
        self._stocks: dict[str, Stock] = {}
        self.filling: dict[str, asyncio.Task[bool]] = {}
        self._stopped = False

    def names(self) -> set[str]:
        """Those whose next jobs come from a stock."""
        return {name for name, stock in self._stocks.items() if stock.runs or name in self.filling}

    async def offer(self, name: str, room: int, _: Collection[ObjectId]) -> list[Candidate]:
        stock = self._stocks[name]
        if not stock.runs and name in self.filling:
            await asyncio.wait([self.filling[name]], timeout=QUICK)
        return await stock.offer(room)

    def take(self, job: Candidate) -> Execution | None:
        return self._stocks[job.name].take(job)

    def opened(self, name: str) -> None:
        """Jobs of this name were locked for free slots, so there may be more."""
        if name not in self._stocks and name in self._specs:
            self._stocks[name] = self._make(self._specs[name])
        if stock := self._stocks.get(name):
            stock.dry = False

    def released(self, released: Released) -> None:
        stock, report = self._stocks.get(released.job.name), released.report
        if stock and report.started_at and report.finished_at - report.started_at < _QUICK:
            stock.ran_quickly()

    def top_up(self) -> None:
        for name, stock in self._stocks.items():
            if name in self.filling or self._stopped:
                continue
            if count := stock.wanted(self._slots.locks_left(name)):
                fill: Callable[[], Awaitable[None]] = partial(stock.fill, count)
                self.filling[name] = task = asyncio.create_task(self._loops.attempt(fill))
                task.add_done_callback(partial(self._done, name))

    def stop(self) -> None:
        self._stopped = True
        for stock in self._stocks.values():
            stock.give_back()

    def _done(self, name: str, _: object) -> None:
        del self.filling[name]
        if self._stopped:
            self.stop()
        self._filled([name])
