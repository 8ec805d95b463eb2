"""Lets idle workers take turns at a new job, so that they do not all try to lock it at once.

Every worker hears of a new job at the same moment. Each puts the workers that run its name in the
same order, which is another for each job. The first locks the job at once. The second looks a
little later, in case the first is busy or dead, and so on. By then the job is usually gone, and
the look was only a read.
"""

import asyncio
import hashlib
import time
from collections.abc import Mapping
from datetime import timedelta
from itertools import islice

from scheduler.model.registry import Spec
from scheduler.store import workers
from scheduler.store.fetch import Candidate
from scheduler.store.store import Store

_LAST_TURN = 4
"""All workers from this turn on look together, which bounds the delay when many are busy."""
_MIN_TURN = 0.01
"""Seconds by which workers may differ in when they hear of a job."""


class Peers:
    def __init__(self, store: Store, worker: str, specs: Mapping[str, Spec]) -> None:
        self._store = store
        self._worker = worker
        self._specs = specs
        self._lacking: dict[str, set[str]] = {}
        """Each live worker that shares a name with this one, with the names that it lacks."""
        self._since: float | None = None

    async def refresh(self, interval: float) -> None:
        """Read the workers, and wait. Early waits are shorter, since workers start together."""
        self._since = self._since or time.monotonic()
        self._lacking = await workers.sharing(self._store, list(self._specs))
        await asyncio.sleep(min(max(time.monotonic() - self._since, interval / 5), interval))

    def delay(self, job: Candidate) -> timedelta:
        """How long after the job is due it is this worker's turn."""
        seed = f"{job.id} {job.due_at.timestamp()}"  # The time gives each tick another order.
        own = _rank(self._worker, seed)
        earlier = (
            worker
            for worker, lacking in self._lacking.items()
            if job.name not in lacking and _rank(worker, seed) < own
        )
        turn = len(list(islice(earlier, _LAST_TURN)))
        one_turn = _MIN_TURN + 2 * self._store.driver.latency.write.seconds
        return timedelta(seconds=turn * one_turn)


def _rank(worker: str, seed: str) -> bytes:
    """Not `hash`, which differs between processes."""
    return hashlib.blake2b(f"{worker} {seed}".encode(), digest_size=8).digest()
