"""Locks due jobs: several at once by id, which share a journal flush, or the first by a sort."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Sequence

from bson import ObjectId

from scheduler.errors import SchedulerError
from scheduler.model.locked_job import LockedJob
from scheduler.store import lock
from scheduler.store.fetch import FIRST, Candidate, candidate
from scheduler.store.lock import Claim
from scheduler.store.mongo.driver import Slow
from scheduler.store.mongo.indexes import MAX_MERGE
from scheduler.store.mongo.skip_locked import SHUN_FOR, Obstacles
from scheduler.store.store import Store
from scheduler.worker.fetch.contention import Contention
from scheduler.worker.fetch.queue_source import Bookmark

Won = list[tuple[LockedJob, float]]
"""Locked jobs, each with the time when its lock was sent."""

_STAGGER = 0.0025


class Locker:
    def __init__(self, store: Store, claim: Claim, rivals: Contention, bookmark: Bookmark) -> None:
        self._store = store
        self._claim = claim
        self._rivals = rivals
        self._bookmark = bookmark
        self._bookmarked: list[str] = []
        self._singly_until = 0.0
        self.obstacles = Obstacles()
        self.doubts: list[ObjectId] = []
        """Tokens of locks that may have been taken though no reply came."""

    @property
    def unhindered(self) -> bool:
        """Whether a write may take whichever jobs it meets, as none is known to be held up."""
        return time.monotonic() > self._singly_until and not self.obstacles.shunned

    def competes(self, names: int) -> bool:
        """Whether the server should choose among this many names. A router cannot."""
        return (
            self._rivals.present
            and self.unhindered
            and names <= MAX_MERGE
            and self._store.topology != "sharded"
        )

    def send(
        self, jobs: Sequence[Candidate], batched: Container[str]
    ) -> list[tuple[Candidate, "asyncio.Task[Won]"]]:
        """Begin all the locks at once. Each comes with its first job."""
        singles: list[Candidate] = []
        batches: defaultdict[str, list[Candidate]] = defaultdict(list)
        for job in jobs:
            (batches[job.name] if job.name in batched and self.unhindered else singles).append(job)
        return [
            *((job, asyncio.create_task(self._lock_one(job))) for job in singles),
            *((some[0], asyncio.create_task(self._lock_some(some))) for some in batches.values()),
        ]

    async def lock_first(self, names: list[str]) -> Won | None:
        """The best due job of these names, if there is one. None if that is not known."""
        # One journal flush answers all rivals at once. Without this, they would collide again.
        await asyncio.sleep(random.random() * _STAGGER)
        floor = self._bookmark.floor() if names == self._bookmarked else FIRST
        try:
            won = await self._attempt(
                lambda token: lock.lock_first(self._store, names, token, self._claim, floor)
            )
        except Slow:
            self._singly_until = time.monotonic() + SHUN_FOR
            return None
        self._bookmarked = names
        self._bookmark.move(candidate(won[0][0].document) if won else FIRST)
        return won if won or floor is FIRST else None

    async def lock_batch(self, jobs: Sequence[Candidate], *, ahead: bool = False) -> Won:
        name, ids = jobs[0].name, [job.id for job in jobs]
        try:
            return await self._attempt(
                lambda token: lock.lock_many(
                    self._store, name, ids, token, self._claim, ahead=ahead
                ),
                len(ids),
            )
        except Slow:
            self._singly_until = time.monotonic() + SHUN_FOR
            return []

    async def recover(self) -> Won:
        """Settle one doubt."""
        won = await self._confirm(self.doubts[0])
        del self.doubts[0]
        return won

    async def _lock_some(self, jobs: Sequence[Candidate]) -> Won:
        won = await self.lock_batch(jobs)
        self._rivals.tally(len(jobs), len(won))
        return won

    async def _lock_one(self, job: Candidate) -> Won:
        try:
            won = await self._attempt(
                lambda token: lock.lock_one(self._store, job, token, self._claim)
            )
        except Slow:
            self.obstacles.shun(job.id)
            return []
        if job.ticket is None:
            self._rivals.tally(1, len(won))
        return won

    async def _attempt(
        self, send: Callable[[ObjectId], Awaitable[list[LockedJob]]], count: int = 1
    ) -> Won:
        token, sent = ObjectId(), time.monotonic()
        try:
            return [(job, sent) for job in await send(token)]
        except SchedulerError:
            try:
                won = await self._confirm(token)
            except SchedulerError:
                self.doubts.append(token)
                raise
            if not won:
                raise
            if len(won) == count:  # Only the reply was late, so this cluster needs more time.
                patience = min(self._claim.patience * 2, self._store.driver.timeout / 2)
                self._claim = self._claim._replace(patience=patience)
            return won

    async def _confirm(self, token: ObjectId) -> Won:
        sent = time.monotonic()
        return [(job, sent) for job in await lock.confirm(self._store, token, self._claim)]
