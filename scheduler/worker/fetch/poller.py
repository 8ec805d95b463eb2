"""Asks the database at an interval which names have due jobs, and when the next ones are due."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from datetime import timedelta

from scheduler.model.registry import Spec
from scheduler.store import fetch, limits, pauses
from scheduler.store.poll import Poll, poll
from scheduler.store.store import Store
from scheduler.worker.fetch.controls import Controls
from scheduler.worker.fetch.peers import Peers
from scheduler.worker.fetch.sources import Sources
from scheduler.worker.fetch.wakeups import Wakeups


class Poller:
    def __init__(
        self,
        store: Store,
        lineage: str,
        specs: Mapping[str, Spec],
        interval: timedelta,
        controls: Controls,
        peers: Peers,
        sources: Sources,
        wakeups: Wakeups,
    ) -> None:
        self._store = store
        self._lineage = lineage
        self._specs = specs
        self._interval = interval
        self._controls = controls
        self._sources = sources
        self._wakeups = wakeups
        self._peers = peers
        self.on_polled: list[Callable[[Poll], None]] = []
        self._blocked: list[str] = []
        """The names that had jobs blocked behind a key at the last poll."""
        self._polled = asyncio.Event()

    async def poll_and_wait(self) -> None:
        await self.poll()
        # With jitter, because otherwise the same worker could always be the first to see a job.
        await asyncio.sleep(self._interval.total_seconds() * random.uniform(0.75, 1))

    async def poll(self) -> None:
        sent_at = time.monotonic()
        found = await poll(self._store, self._lineage, list(self._specs), self._interval)
        self._sources.discard(self._controls.polled(found, sent_at))
        self._wakeups.due(found.due)
        for job in found.upcoming:
            self._wakeups.due_at(job.name, job.due_at + self._peers.delay(job))
        for name in self._specs.keys() & found.blocked:
            self._sources[name].has_blocked_jobs()
        self._blocked = found.blocked
        self._polled.set()
        for listener in self.on_polled:
            listener(found)

    async def unblock(self) -> None:
        """Queue the blocked jobs that wait for a limit which the code no longer has."""
        await self._polled.wait()
        specs = [self._specs[name] for name in self._specs.keys() & self._blocked]
        await limits.unblock_after_deploy(self._store, specs)

    async def startable(self, within: float | None) -> list[str]:
        """The names that are not paused, and whose limits may allow a start `within` seconds."""
        sent_at = time.monotonic()
        self._controls.read_paused_names(await pauses.paused(self._store), sent_at)
        return [
            name
            for name in list(self._specs)
            if name not in self._controls.paused_names
            and (within is None or not await self._sources[name].waits_longer_than(within))
        ]

    async def finds_due(self, names: list[str]) -> bool:
        """Whether any job of these names is due. If so, the dispatcher is told."""
        if found := await fetch.any_due(self._store, names):
            await self.poll()
        return found
