"""The source for `batch_lock`: it locks many jobs in one write, and before slots are free for them.

It prefetches about as many jobs as have finished in under 0.1 s each, in the last two *periods*.
So a name with slow jobs prefetches none, and leaves them to workers that have room. A period is
0.1 s and the six round trips of two prefetches. While nothing is prefetched, this is a queue source
that locks the jobs for the free slots in one write.
"""

import asyncio
import time
from collections.abc import Awaitable, Iterable
from datetime import timedelta
from functools import partial
from itertools import takewhile

from bson import ObjectId

from scheduler.model.registry import Spec
from scheduler.model.retry import NO_PREFETCH_LOSSES
from scheduler.store import renew
from scheduler.store.fetch import Candidate
from scheduler.store.release import Released
from scheduler.worker.execute.execution import Execution
from scheduler.worker.fetch.choose import Demand, Offer
from scheduler.worker.fetch.queue_source import QueueReader, QueueSource
from scheduler.worker.fetch.source import Claim, Claimed, Parts, Source

QUICK = timedelta(seconds=0.1)
"""A run that takes less than this is quick."""
_MIN_BATCH = 10
_MAX_BATCH = 5000
_MAX_WAIT = 5
"""After so many periods, prefetched jobs that have not started are given back."""


class PrefetchSource(Source):
    def __init__(self, spec: Spec, parts: Parts, reader: QueueReader) -> None:
        super().__init__(spec, parts)
        self._queue = QueueSource(spec, parts, reader)
        self._latency = parts.store.driver.latency
        self._jobs: list[Candidate] = []
        """The prefetched jobs, in order."""
        self._executions: dict[ObjectId, Execution] = {}
        self._quick_runs = _RecentCount()
        self._shortfall = 0
        """The least size of the next batch, if the jobs on hand ran out during the last prefetch.

        The count of quick runs lags by several round trips, so alone it would grow slowly.
        """
        self._edit_check = renew.EditCheck(self._latency)
        self._returning: list[tuple[ObjectId, ObjectId]] = []
        """The locks of the jobs that have waited too long, while they are being given back."""
        self._returning_until = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._prefetching = self._stopped = False
        # What happened while a prefetch was under way, to be dealt with when it ends.
        self._invalidated = self._gave_back = False

    @property
    def busy(self) -> bool:
        return self._prefetching

    @property
    def _period(self) -> float:
        return QUICK.total_seconds() + 6 * self._latency.round_trip.seconds

    def invalidate(self, only: Candidate | None = None) -> None:
        self._invalidated = self._prefetching
        if not self._prefetching:
            self._queue.invalidate(only)

    def peek(self) -> Offer:
        waiting = self._prefetching or self._going_back()
        unlocked = self._queue.peek()
        if not (self._jobs or waiting):
            return unlocked
        more = waiting or unlocked.jobs or unlocked.more_from
        return Offer(self._jobs, self._queue.cursor.position if more else None, locked=True)

    def refill(self, demand: Demand) -> Awaitable[None]:
        return self._queue.refill(demand)

    def claim(self, count: int) -> list[Claim]:
        if not self._jobs:
            return [Claim(job, self._then_prefetch(one)) for job, one in self._queue.claim(count)]
        taken = [(job, self._executions.pop(job.id)) for job in self._jobs[:count]]
        del self._jobs[:count]
        return (
            [Claim(taken[0][0], self._then_prefetch(self._without_edited(taken)))] if taken else []
        )

    def released(self, released: Released) -> None:
        report = released.report
        if report.started_at and report.finished_at - report.started_at < QUICK:
            self._quick_runs.add()

    def stop(self) -> None:
        self._stopped = True
        self._give_back_all()

    async def _without_edited(self, taken: Claimed) -> Claimed:
        """Give back the jobs that were edited since their lock, so that the edit takes effect."""
        if not self._edit_check.due_before_start():
            return taken
        executions = [*(execution for _, execution in taken), *self._executions.values()]
        edited = {one.job.id for one in executions}  # If the check fails, all go back.
        try:
            edited = await renew.edited(self._parts.store.jobs, [one.job for one in executions])
        finally:
            self._give_back(edited)
            for job, execution in taken:
                if job.id in edited:
                    self._parts.executor.give_back(execution)
        self._edit_check.reset()
        return [(job, execution) for job, execution in taken if job.id not in edited]

    async def _then_prefetch(self, lock: Awaitable[Claimed]) -> Claimed:
        claimed = await lock
        unlocked = self._queue.peek()
        may_begin = not (self._prefetching or self._stopped or self._returning)
        if may_begin and (unlocked.jobs or unlocked.more_from) and (count := self._wanted()):
            self._prefetching, self._gave_back = True, False
            self._parts.loops.once(partial(self._prefetch, count, len(self._jobs) + len(claimed)))
        return claimed

    def _wanted(self) -> int:
        """How many jobs to prefetch now. It is 0 until a batch is worth its round trips."""
        lock_limit = self._spec.lock_limit
        target = min(self._quick_runs.total(self._period), lock_limit)
        locks_left = self._parts.slots.locks_left(self.name)
        # Half of the limit, so that one batch is locked while another runs and is stored.
        needed = max(target - len(self._jobs), self._shortfall) if target else 0
        wanted = min(needed, locks_left, lock_limit // 2, _MAX_BATCH)
        return wanted if wanted >= max(min(target // 6, _MAX_BATCH), _MIN_BATCH) else 0

    async def _prefetch(self, count: int, on_hand: int) -> None:
        try:
            known, more_from, _ = self._queue.peek()
            if more_from and len(known) < count // 2:
                missing = count - len(known)
                await self._queue.refill(Demand([self.name], missing, {self.name: missing}))
            # A possible poison job is not prefetched: it could lose a lock without having run.
            jobs = self._queue.peek().jobs[:count]
            prefetched = sum(job.size for job in self._jobs)
            jobs = jobs[: self._latency.download.fit((job.size for job in jobs), prefetched)]
            safe = list(takewhile(lambda job: job.losses < NO_PREFETCH_LOSSES, jobs))
            # Only a lock of several jobs leaves out one that was not known to be such a job.
            for claim in self._queue.claim(len(safe) if len(safe) > 1 else 0):
                claimed = await claim.locking
                self._shortfall = 0 if self._jobs or self._gave_back else 4 * on_hand
                self._add(claimed)
        finally:
            self._prefetching = False
            if self._invalidated:
                self.invalidate()
            if self._gave_back:  # Or these later jobs would overtake those that went back.
                self._give_back_all()
            self._parts.wakeups.wake()

    def _add(self, claimed: Claimed) -> None:
        if not claimed:
            return
        if not self._jobs:
            self._edit_check.reset()
        overtakes = self._jobs and claimed[0][0] < self._jobs[-1]
        self._jobs += [job for job, _ in claimed]
        self._executions.update((job.id, execution) for job, execution in claimed)
        if overtakes:
            self._jobs.sort()
        if not self._timer:
            self._check_wait()

    def _check_wait(self) -> None:
        self._timer = None
        if self._executions:
            oldest = next(iter(self._executions.values()))
            if (left := oldest.lease.taken + _MAX_WAIT * self._period - time.monotonic()) > 0:
                self._timer = asyncio.get_running_loop().call_later(left, self._check_wait)
            else:
                self._give_back_all()

    def _give_back_all(self) -> None:
        self._gave_back = True
        self._returning += [(one.job.id, one.job.token) for one in self._executions.values()]
        self._returning_until = time.monotonic() + self._parts.store.driver.timeout
        self._give_back(list(self._executions))

    def _going_back(self) -> bool:
        """Whether jobs that were given back are not queued yet, so that no later job may start."""
        if self._returning and (
            self._parts.executor.held.keys().isdisjoint(self._returning)
            or time.monotonic() > self._returning_until  # A transaction may hold one of them.
        ):
            self._returning = []
            self.invalidate()
        return bool(self._returning)

    def _give_back(self, ids: Iterable[ObjectId]) -> None:
        if executions := [self._executions.pop(id) for id in ids if id in self._executions]:
            self._jobs = [job for job in self._jobs if job.id in self._executions]
            for execution in executions:
                self._parts.executor.give_back(execution)


class _RecentCount:
    """Counts events in the current period and in the one before it."""

    def __init__(self) -> None:
        self._began_at = 0.0
        self._current = self._before = 0

    def add(self) -> None:
        self._current += 1

    def total(self, period: float) -> int:
        if (age := time.monotonic() - self._began_at) > period:
            self._before = self._current if age < 3 * period else 0
            self._began_at, self._current = self._began_at + age, 0
        return self._current + self._before
