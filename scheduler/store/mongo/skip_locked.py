"""Gets a write to many jobs past the few that an open transaction holds.

A caller may change a job inside its own transaction. Until that ends, any other write to the job
waits, and so does the rest of a write to many jobs. SQL has `SKIP LOCKED` for such row locks, and
MongoDB has nothing like it. So such a write has a time limit. If it times out, it is split into
eight parts, which are tried in turn. For one held job among 500, the writes of 500, 63, 8 and 1
jobs time out, and about 21 other writes succeed.

A call ends after five timeouts, because many jobs may be held. The parts that are left are
remembered. A later call first writes the other jobs, and then goes on with them.

A write may also time out because the server has become slow. An empty write, which no transaction
can delay, tells the two apart. If it is slow too, the time limit grows, and the write is repeated.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from bson import ObjectId

from scheduler.errors import Unavailable
from scheduler.store.mongo.driver import Collection, Driver
from scheduler.store.mongo.errors import Slow

T = TypeVar("T")

_PARTS = 8
_MAX_TIMEOUTS = 5
_SKIP_FOR = 2.0
_REMEMBER_FOR = 60.0
"""By default, MongoDB aborts a transaction after this many seconds."""


class _Part(NamedTuple):
    """One part of a write that timed out. Parts sort in the order of the queue."""

    split_at: float
    number: int


_NEW = _Part(-math.inf, 0)


class SkipLocked:
    """Writes to many jobs of a collection, and remembers which of them may be held."""

    def __init__(self, driver: Driver, collection: Collection, most: float = math.inf) -> None:
        """`most` shortens the time limit for as long as the server is quick enough for it."""
        self._driver = driver
        self._latency = driver.latency
        self._collection = collection
        self._most = most
        # Threads share these, by id. So they are copied before they are iterated.
        self._parts: dict[Any, _Part] = {}
        self._skipped_at: dict[Any, float] = {}
        self._held_since: dict[Any, float] = {}

    @property
    def skipped(self) -> set[Any]:
        """The ids of the jobs that a write left out a moment ago. Do not choose them yet."""
        since = time.monotonic() - _SKIP_FOR
        return {id for id, at in self._skipped_at.copy().items() if at > since}

    async def write(
        self,
        jobs: Sequence[T],
        id_of: Callable[[T], Any],
        write: Callable[[list[T], float], Awaitable[object]],
    ) -> list[T]:
        """Call `write` on all of `jobs`, or on parts of them, and return those that are left out.

        These are the held jobs, and after five timeouts also the jobs that were not reached.
        `write` gets the jobs and the time limit in seconds for each of its writes to them. It
        raises `Slow` when that has passed, and must be safe to repeat.

        Raises:
            Unavailable: The server does not answer.
        """
        queue, timeouts = self._queue(jobs, id_of), 0
        left: list[T] = []
        while queue and timeouts < _MAX_TIMEOUTS:
            some = queue.popleft()
            limit, began = self._limit(id_of(some[0])), time.monotonic()
            try:
                await write(some, limit)
            except Unavailable as error:  # Not only `Slow`: a write concern's wait can time out.
                cut_short = limit / 2 < time.monotonic() - began < self._driver.timeout
                if cut_short and await self._needs_more_than(limit):
                    queue.appendleft(some)
                    continue
                if not isinstance(error, Slow):
                    raise
                timeouts += 1
                parts = self._split(some, id_of)
                if len(some) == 1:
                    left += some
                    self._held_since.setdefault(id_of(some[0]), began)
                else:
                    queue += parts
            else:
                if self._parts:
                    self._forget([id_of(job) for job in some])
        if timeouts:
            left += [job for some in queue for job in some]
            self._skipped_at.update(dict.fromkeys(map(id_of, left), time.monotonic()))
        return left

    def _limit(self, id: Any) -> float:
        """The time limit for a write that begins with this job."""
        if time.monotonic() - self._held_since.get(id, math.inf) > _REMEMBER_FOR:
            # No transaction lasts so long, so the write may be slow by itself: a large job, say.
            self._held_since.pop(id, None)
            return self._driver.timeout
        return min(self._latency.write_timeout, max(self._most, 4 * self._latency.write.seconds))

    async def _needs_more_than(self, limit: float) -> bool:
        """Time an empty write, and say whether the server is too slow for this time limit."""
        began = time.monotonic()
        try:
            await self._collection.update_many({"_id": ObjectId()}, {"$unset": {"lockedAt": 1}})
        except Slow as error:  # No job is the cause, so the write must not be split.
            raise Unavailable(str(error)) from None
        if (seconds := time.monotonic() - began) <= limit / 2:
            return False
        self._latency.write.reset(seconds)
        return limit < self._driver.timeout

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
            self._held_since.pop(id, None)
