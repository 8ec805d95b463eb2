"""Gets a write to many jobs past the few that an open transaction holds.

A caller may change a job inside its own transaction. Until that ends, any other write to the job
waits, and so does the rest of a write to many jobs. SQL has `SKIP LOCKED` for this, and MongoDB
has nothing like it. So such a write has a time limit, and is split until the held jobs are found.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from scheduler.store.mongo.driver import Slow

T = TypeVar("T")

WRITE_TIMEOUT = 0.75
"""Seconds after which a write is taken to wait for a transaction.

Under concurrent writes, MongoDB 8.3 may fail a write at once if its time limit is below 0.6 s.
"""
_SKIP_FOR = 2.0
_REMEMBER_FOR = 60.0


class SkipLocked:
    """The held jobs that one connection has met."""

    def __init__(self) -> None:
        self._found_at: dict[Any, float] = {}

    @property
    def skipped(self) -> set[Any]:
        """The ids of the jobs that were found to be held a moment ago. Do not choose them yet."""
        return self._since(_SKIP_FOR)

    async def write(
        self,
        jobs: Sequence[T],
        id_of: Callable[[T], Any],
        write: Callable[[list[T]], Awaitable[object]],
    ) -> list[T]:
        """Call `write` on all of `jobs`, or on parts of them, and return those that are held.

        `write` raises `Slow` when its time limit has passed, and must be safe to repeat.
        """
        known = self._since(_REMEMBER_FOR)
        parts = [[job] for job in jobs if id_of(job) in known]
        parts.append([job for job in jobs if id_of(job) not in known])
        held = []
        while parts:
            if not (part := parts.pop()):
                continue
            try:
                await write(part)
            except Slow:
                if half := len(part) // 2:
                    parts += [part[half:], part[:half]]
                else:
                    held += part
                    self._found_at[id_of(part[0])] = time.monotonic()
        return held

    def _since(self, seconds: float) -> set[Any]:
        if not self._found_at:
            return set()
        now, found = time.monotonic(), self._found_at.copy()  # Other threads may add to it.
        self._found_at = {id: at for id, at in found.items() if now - at < _REMEMBER_FOR}
        return {id for id, at in found.items() if now - at < seconds}
