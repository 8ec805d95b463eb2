"""Locks due jobs, one `findAndModify` each, in whichever of two ways is faster just now.

Alone, a worker locks several candidates at once by id, which lets the writes share a journal
flush. Workers that compete would pick the same candidates, so they let the server choose.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection

from bson import ObjectId

from scheduler.errors import SchedulerError
from scheduler.locked import LockedJob
from scheduler.store import lock
from scheduler.store.driver import Slow
from scheduler.store.due import Candidate
from scheduler.store.indexes import MAX_MERGE
from scheduler.store.lock import Claim
from scheduler.store.store import Store
from scheduler.worker.backlog import Backlog

Won = tuple[LockedJob, float]
"""A locked job, and when its lock was sent."""

_SAMPLE = 8
_ENOUGH_WON = 0.75
_COMPETE_FOR = 1.0
_SHUN_FOR = 2.0


class Locker:
    def __init__(self, store: Store, backlog: Backlog, claim: Claim) -> None:
        self._store = store
        self._backlog = backlog
        self._claim = claim
        self._tried = self._won = 0
        self._competing_until = 0.0
        self._shunned: dict[ObjectId, float] = {}
        """Jobs that a caller's open transaction holds, and when to try them again."""
        self.doubts: list[ObjectId] = []
        """Tokens of locks that may have been taken though no reply came."""

    async def lock(
        self, rooms: dict[str, int], slots: int, start: Callable[[LockedJob, float], None]
    ) -> None:
        """Lock up to `slots` jobs, and hand each to `start`, in order."""
        now = time.monotonic()
        self._shunned = {job: until for job, until in self._shunned.items() if until > now}
        if now < self._competing_until and self._server_can_choose(rooms):
            if won := await self._lock_first(list(rooms)):
                start(*won)
            return
        chosen = await self._backlog.choose(rooms, slots, self._shunned)
        failure = None
        attempts = [asyncio.create_task(self._lock_candidate(job)) for job in chosen]
        for job, attempt in zip(chosen, attempts, strict=True):
            try:
                won = await attempt
            except SchedulerError as error:
                failure = error
                continue
            if job.ticket is None:
                self._tally(won is not None)
            if won:
                start(*won)
        if failure:
            raise failure

    async def recover(self) -> Won | None:
        """Settle one doubt."""
        won = await self._confirm(self.doubts[-1])
        self.doubts.pop()
        return won

    def _server_can_choose(self, names: Collection[str]) -> bool:
        limited = any(name in self._backlog.limited for name in names)
        return len(names) <= MAX_MERGE and not self._shunned and not limited

    async def _lock_first(self, names: list[str]) -> Won | None:
        lanes = {name: self._backlog.lanes[name] for name in names}
        try:
            won = await self._attempt(lambda t: lock.lock_first(self._store, names, t, self._claim))
        except Slow:
            self._competing_until = 0.0  # Only locking by id can go past a job that is held up.
            return None
        if won is None:
            self._backlog.drop(lanes)
        return won

    async def _lock_candidate(self, job: Candidate) -> Won | None:
        try:
            return await self._attempt(
                lambda token: lock.lock_candidate(self._store, job, token, self._claim)
            )
        except Slow:
            self._shunned[job.id] = time.monotonic() + _SHUN_FOR
            return None

    async def _attempt(self, send: Callable[[ObjectId], Awaitable[LockedJob | None]]) -> Won | None:
        token, sent = ObjectId(), time.monotonic()
        try:
            job = await send(token)
        except SchedulerError:
            self.doubts.append(token)
            won = await self._confirm(token)
            self.doubts.remove(token)
            if won is None:
                raise
            # The write went through and its reply was late, so this cluster needs more time.
            patience = min(self._claim.patience * 2, self._store.driver.timeout / 2)
            self._claim = self._claim._replace(patience=patience)
            return won
        return (job, sent) if job else None

    async def _confirm(self, token: ObjectId) -> Won | None:
        sent = time.monotonic()
        job = await lock.confirm(self._store, token, self._claim)
        return (job, sent) if job else None

    def _tally(self, won: bool) -> None:
        self._tried += 1
        self._won += won
        if self._tried == _SAMPLE:
            if self._won < _SAMPLE * _ENOUGH_WON:
                self._competing_until = time.monotonic() + _COMPETE_FOR
                self._backlog.note(list(self._backlog.lanes))
            self._tried = self._won = 0
