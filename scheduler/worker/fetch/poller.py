"""Asks the database at an interval which names have due jobs, and when the next ones are due."""

from collections.abc import Mapping
from datetime import timedelta

from scheduler.model.registry import Spec
from scheduler.store import fetch, limits
from scheduler.store.store import Store
from scheduler.worker.fetch.slots import Pauses
from scheduler.worker.fetch.sources import Sources
from scheduler.worker.fetch.wakeups import Wakeups


class Poller:
    def __init__(
        self,
        store: Store,
        specs: Mapping[str, Spec],
        interval: timedelta,
        pauses: Pauses,
        sources: Sources,
        wakeups: Wakeups,
    ) -> None:
        self._store = store
        self._specs = specs
        self._interval = interval
        self._pauses = pauses
        self._sources = sources
        self._wakeups = wakeups

    async def poll(self) -> None:
        await self._pauses.refresh()
        await self._report_due()

    async def startable(self, within: float | None) -> list[str]:
        """The names that are not paused, and whose limits may allow a start `within` seconds."""
        await self._pauses.refresh()
        return [
            name
            for name in list(self._specs)
            if name not in self._pauses
            and (within is None or not await self._sources[name].waits_longer_than(within))
        ]

    async def finds_due(self, names: list[str]) -> bool:
        """Whether any job of these names is due. If so, the dispatcher is told."""
        if found := await fetch.any_due(self._store, names):
            await self._report_due()
        return found

    async def _report_due(self) -> None:
        store, now = self._store, self._store.clock.now()
        self._wakeups.due(await fetch.due_names(store, now))
        for job in await fetch.upcoming(store, list(self._specs), now, now + self._interval):
            self._wakeups.due_at(job.name, job.due_at)
        if any(spec.limits and spec.limits.per for spec in self._specs.values()):
            for name in self._specs.keys() & await limits.blocked_names(store):
                self._sources[name].has_blocked_jobs()
