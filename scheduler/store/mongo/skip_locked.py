"""Gets a write to many jobs past the few that an open transaction holds.

A caller may change a job inside its own transaction. Until that ends, any other write to the job
waits, and so does the rest of a write to many jobs. SQL has `SKIP LOCKED` for such row locks, and
MongoDB has nothing like it. So such a write has a time limit. If it times out, it is split into
eight parts, which are tried in turn. For one held job among 500, the writes of 500, 63, 8 and 1
jobs time out, and about 21 other writes succeed.

A call ends after five timeouts, because many jobs may be held, or the server may be slow. The parts
that are left are remembered. A later call first writes the other jobs, and then goes on with them.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import pymongo
from bson import ObjectId

from scheduler.errors import Unavailable
from scheduler.store.mongo.driver import Collection, Slow

T = TypeVar("T")

WRITE_TIMEOUT = 0.75
"""Seconds after which a write is taken to wait for a transaction.

Under concurrent writes, MongoDB 8.3 may fail a write at once if its time limit is below 0.6 s.
"""
_PARTS = 8
_MAX_TIMEOUTS = 5
_SKIP_FOR = 2.0
_REMEMBER_FOR = 60.0
"""By default, MongoDB aborts a transaction after this many seconds."""


class Timeouts(NamedTuple):
    """The time limits of `SkipLocked.write_timed`, in seconds."""

    full: float
    """For any write, once the server is known to be slow."""
    first: float = WRITE_TIMEOUT
    """For the write of the jobs that no write has timed out on."""
    part: float = WRITE_TIMEOUT
    """For a part of a write that timed out."""


class _Part(NamedTuple):
    """One part of a write that timed out. Parts sort in the order of the queue."""

    split_at: float
    number: int


_NEW = _Part(-math.inf, 0)


class SkipLocked:
    """Writes to many jobs of a collection, and remembers which of them may be held."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        # Threads share these two, by id. So they are copied before they are iterated.
        self._parts: dict[Any, _Part] = {}
        self._skipped_at: dict[Any, float] = {}

    @property
    def skipped(self) -> set[Any]:
        """The ids of the jobs that a write left out a moment ago. Do not choose them yet."""
        since = time.monotonic() - _SKIP_FOR
        return {id for id, at in self._skipped_at.copy().items() if at > since}

    async def write(
        self,
        jobs: Sequence[T],
        id_of: Callable[[T], Any],
        write: Callable[[list[T]], Awaitable[object]],
    ) -> list[T]:
        """Call `write` on all of `jobs`, or on parts of them, and return those that are left out.

        These are the held jobs, and after five timeouts also the jobs that were not reached.
        `write` raises `Slow` when its time limit has passed, and must be safe to repeat.
        """
        queue, timeouts = self._queue(jobs, id_of), 0
        left: list[T] = []
        while queue and timeouts < _MAX_TIMEOUTS:
            some = queue.popleft()
            try:
                await write(some)
            except Slow:
                timeouts += 1
                parts = self._split(some, id_of)
                if len(some) == 1:
                    left += some
                else:
                    queue += parts
            else:
                if self._parts:
                    self._forget([id_of(job) for job in some])
        if timeouts:
            left += [job for some in queue for job in some]
            self._skipped_at.update(dict.fromkeys(map(id_of, left), time.monotonic()))
        return left

    async def write_timed(
        self,
        jobs: Sequence[T],
        id_of: Callable[[T], Any],
        write: Callable[[list[T]], Awaitable[object]],
        timeouts: Timeouts,
    ) -> list[T]:
        """Like `write`, but it sets the time limits, so that a slow server gets enough time.

        When a write fails, an empty write shows whether the server itself is slow. If it is, the
        write is repeated with the full timeout, which the rest of the call then has too.

        Raises:
            Unavailable: The server did not answer the empty write within the full timeout.
        """
        slow_server = False

        async def timed(some: list[T]) -> None:
            nonlocal slow_server
            if not slow_server:
                limit = timeouts.part if id_of(some[0]) in self._parts else timeouts.first
                try:
                    with pymongo.timeout(limit):
                        await write(some)
                    return
                except Unavailable:  # Not only `Slow`: the wait for the write concern can time out.
                    slow_server = await self._time_empty_write(timeouts.full) > timeouts.part / 2
                    if not slow_server:
                        raise
            with pymongo.timeout(timeouts.full):
                await write(some)

        return await self.write(jobs, id_of, timed)

    async def _time_empty_write(self, timeout: float) -> float:
        """The seconds that a write to no job takes. No transaction can delay it."""
        began = time.monotonic()
        try:
            with pymongo.timeout(timeout):
                await self._collection.update_many({"_id": ObjectId()}, {"$unset": {"lockedAt": 1}})
        except Slow as error:  # No job is the cause, so the write must not be split.
            raise Unavailable(str(error)) from None
        return time.monotonic() - began

    def _queue(self, jobs: Sequence[T], id_of: Callable[[T], Any]) -> deque[list[T]]:
        if not self._parts:  # The usual case, which every lock goes through.
            return deque([list(jobs)] if jobs else ())
        since = time.monotonic() - _REMEMBER_FOR
        self._forget([id for id, part in self._parts.copy().items() if part.split_at < since])
        by_part = defaultdict(list)
        for job in jobs:
            by_part[self._parts.get(id_of(job), _NEW)].append(job)
        return deque(by_part[part] for part in sorted(by_part))

    def _split(self, jobs: list[T], id_of: Callable[[T], Any]) -> list[list[T]]:
        now, size = time.monotonic(), math.ceil(len(jobs) / _PARTS)
        parts = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        for number, some in enumerate(parts):
            self._parts.update(dict.fromkeys(map(id_of, some), _Part(now, number)))
        return parts

    def _forget(self, ids: list[Any]) -> None:
        for id in ids:
            self._parts.pop(id, None)
            self._skipped_at.pop(id, None)
