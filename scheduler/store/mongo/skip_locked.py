"""Gets a write to many jobs past the few that a caller's open transaction holds."""

import time
from collections.abc import Awaitable, Callable

from bson import ObjectId

from scheduler.store.mongo.driver import Document, Slow
from scheduler.store.store import Store

PATIENCE = 0.5
"""Seconds after which a write counts as held up."""
SHUN_FOR = 2.0


class Obstacles:
    def __init__(self) -> None:
        self._until: dict[ObjectId, float] = {}

    @property
    def shunned(self) -> list[ObjectId]:
        """The jobs to leave alone for now."""
        if not self._until:
            return []
        now = time.monotonic()
        self._until = {job: at for job, at in self._until.copy().items() if at > now - 60}
        return [job for job, at in self._until.copy().items() if at > now]

    def shun(self, job: ObjectId) -> None:
        self._until[job] = time.monotonic() + SHUN_FOR

    async def write(
        self, jobs: list[Document], write: Callable[[list[Document]], Awaitable[int]]
    ) -> int:
        """Call `write`, which is safe to repeat, on ever smaller parts while it is `Slow`."""
        parts = [[job] for job in jobs if job["_id"] in self._until]
        parts.append([job for job in jobs if job["_id"] not in self._until])
        total = 0
        while parts:
            part = parts.pop()
            try:
                total += await write(part) if part else 0
            except Slow:
                if half := len(part) // 2:
                    parts += [part[half:], part[:half]]
                else:
                    self.shun(part[0]["_id"])
        return total


def obstacles(store: Store) -> Obstacles:
    return store.shared("obstacles", Obstacles)
