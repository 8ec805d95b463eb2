"""Locks jobs for a worker or a task list, and deals with a lock whose reply is lost.

Each lock write carries a new token. If the write fails, the server may still have applied it, so
the claimer asks which jobs have that token. If it cannot ask either, the lock is *unconfirmed*.
Its jobs are given back once MongoDB answers again. The lock expires instead if the process dies
first, or if the write reaches the server only after the question.
"""

import time
from collections.abc import Sequence
from datetime import timedelta
from operator import attrgetter

from bson import ObjectId

from scheduler.errors import SchedulerError
from scheduler.model.locked_job import LockedJob
from scheduler.store import lock
from scheduler.store.fetch import Candidate
from scheduler.store.lock import Claim
from scheduler.store.mongo.driver import Filter
from scheduler.store.release import WITHOUT_DATA
from scheduler.store.store import Store


class Claimer:
    def __init__(self, store: Store, holder: str, lifetime: timedelta) -> None:
        self._store = store
        self._claim = Claim(holder, lifetime)
        self.unconfirmed: list[ObjectId] = []
        """The tokens of locks that may have been taken. Call `recover` until there are none."""

    async def claim(self, jobs: Sequence[Candidate]) -> list[LockedJob]:
        """Lock those of one name's `jobs` that are still due, in one write, and keep their order.

        A job that an open transaction holds is left out, and is then in `skip_locked.skipped`.
        """
        won: list[LockedJob] = []

        async def write(some: list[Candidate], limit: float) -> None:
            won.extend(await self._lock(some, limit))

        try:
            with self._store.driver.latency.download.carrying(sum(job.size for job in jobs)):
                await self._store.skip_locked.write(jobs, attrgetter("id"), write)
        except SchedulerError:
            if not won:  # Otherwise the caller must get its jobs. The next call meets the error.
                raise
        if len(won) > 1:  # The parts of a write that was split come in any order.
            position = {job.id: n for n, job in enumerate(jobs)}
            won.sort(key=lambda job: position[job.id])
        return won

    async def recover(self) -> list[LockedJob]:
        """The jobs that one unconfirmed lock has taken. The caller must give them back.

        They lack their data, which may be what made the reply late.
        """
        return await self._confirm(self.unconfirmed.pop(), WITHOUT_DATA)

    async def _lock(self, jobs: list[Candidate], limit: float) -> list[LockedJob]:
        store, token, sent_at = self._store, ObjectId(), time.monotonic()
        try:
            if len(jobs) == 1:
                return _sent(
                    await lock.lock_one(store, jobs[0], token, self._claim, limit), sent_at
                )
            return _sent(await lock.lock_many(store, jobs, token, self._claim, limit), sent_at)
        except SchedulerError:
            seconds = time.monotonic() - sent_at
            won = await self._confirm(token)
            if not won:
                raise
            if len(won) == len(jobs):  # Only the reply was late, so the write took this long.
                store.driver.latency.write.add(seconds)
            return won
        except BaseException:  # The caller was cancelled, and the write may still be applied.
            self.unconfirmed.append(token)
            raise

    async def _confirm(self, token: ObjectId, fields: Filter | None = None) -> list[LockedJob]:
        """The jobs that have this token. If that cannot be found out, it stays unconfirmed."""
        sent_at = time.monotonic()
        try:
            return _sent(await lock.confirm(self._store, token, self._claim, fields), sent_at)
        except BaseException:
            self.unconfirmed.append(token)
            raise


def _sent(jobs: list[LockedJob], sent_at: float) -> list[LockedJob]:
    for job in jobs:
        job.lock_sent_at = sent_at
    return jobs
