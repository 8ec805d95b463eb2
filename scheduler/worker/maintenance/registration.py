"""Tells the database that a worker is alive and what it defines."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from scheduler.errors import SchedulerError
from scheduler.model.registry import Spec
from scheduler.model.stats import Problem
from scheduler.runtime import Runtime
from scheduler.store import definitions, history, pauses, workers
from scheduler.store.mongo.index_builder import IndexBuilder
from scheduler.store.mongo.indexes import FOR_RUNNING, any_index_dropped
from scheduler.store.mongo.ownership import ensure_expiry
from scheduler.store.store import Store
from scheduler.worker.fetch.controls import Controls
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.maintenance.recurring import ScheduleUpdater

_LOOK_FOR_INDEXES = timedelta(seconds=30)
_CONFIRM_NAMES = timedelta(minutes=1)


class Registration:
    """Keeps one worker's entry, its published definitions and its schedules up to date.

    The worker calls `refresh` every `interval` seconds.
    """

    def __init__(
        self,
        runtime: Runtime,
        store: Store,
        worker: str,
        lineage: str,
        specs: Mapping[str, Spec],
        controls: Controls,
        slots: Slots,
        problems: Callable[[], list[Problem]],
    ) -> None:
        self._problems = problems
        self._controls = controls
        self._slots = slots
        self._runtime = runtime
        self._store = store
        self._worker = worker
        self._lineage = lineage
        self._specs = specs
        self._schedules = ScheduleUpdater(store, specs)
        self._indexes = IndexBuilder.of(store)
        self._looked_at = self._confirmed_at = store.clock.now()
        self._published: set[str] = set()
        self._only_defined: set[str] = set()
        # For each name that is new to the database: since when, and the next search for late jobs.
        self._new_names: dict[str, tuple[datetime, datetime]] = {}
        self._lifetime = min(runtime.settings.lock_lifetime, timedelta(seconds=15))
        self.interval = self._lifetime.total_seconds() / 3
        self.writes_fail = False
        """Whether the latest write of the worker's entry has failed."""
        self.retiring = False
        """Whether the worker only finishes its runs. Its entry then claims to run no name."""

    async def enter(self, *, quickly: bool) -> None:
        """Register for the first time. With `quickly`, raise within 2 s if MongoDB is down."""
        if quickly:
            with self._store.driver.within(2):
                await self._store.align_clock()
        await self.refresh(repair=True)

    async def refresh(self, *, repair: bool) -> None:
        """With `repair`, also create the indexes and publish again, as after a dropped database."""
        try:
            await self._register(repair)
        except SchedulerError:
            self.writes_fail = True
            raise
        self.writes_fail = False
        await self._indexes.wait_for(FOR_RUNNING)
        self._runtime.indexed = self._indexes.complete
        if new := {name: spec for name, spec in self._specs.items() if name not in self._published}:
            await self._publish(new)
        await self._record_definitions()
        await self._schedules.update()
        await self._search_for_late_jobs()

    async def leave(self) -> None:
        await workers.unregister(self._store, self._worker)

    async def _lacks_an_index(self) -> bool:
        if not self._indexes.complete:
            return self._indexes.may_start
        # No query of a worker would miss an index such as `expiry`.
        if abs((now := self._store.clock.now()) - self._looked_at) < _LOOK_FOR_INDEXES:
            return False
        self._looked_at = now
        return await any_index_dropped(self._store)

    async def _register(self, repair: bool) -> None:
        await self._store.align_clock()
        if repair or await self._lacks_an_index():
            await self._runtime.ownership.check(self._store, with_helpers=True)
            self._indexes.start()
            await ensure_expiry(self._store, "workers")
            await ensure_expiry(self._store, history.HELPER)
            self._published.clear()
            self._only_defined.clear()
        names = () if self.retiring else self._specs
        await workers.register(
            self._store,
            self._worker,
            self._lifetime,
            lineage=self._lineage,
            names=names,
            other_names=self._runtime.registry.specs.keys() - names,
            running=self._slots.running,
            max_concurrency=self._runtime.settings.max_concurrency,
            schedule_versions=self._schedules.versions(),
            problems=self._problems(),
        )
        if self._controls.worker_paused:
            await pauses.renew_worker_pause(self._store, self._lineage)

    async def _publish(self, specs: Mapping[str, Spec]) -> None:
        await definitions.publish(self._store, specs.values())
        for name, since in (await definitions.set_pending_priorities(self._store, specs)).items():
            self._new_names[name] = since, since
        self._published.update(specs)

    async def _record_definitions(self) -> None:
        """For `purge`: record when each name was last defined, also if no worker runs it."""
        store, defined = self._store, self._runtime.registry.specs
        if new := defined.keys() - self._published - self._only_defined:
            await definitions.publish(store, [defined[name] for name in new], replace=False)
            self._only_defined |= new
        if abs((now := store.clock.now()) - self._confirmed_at) >= _CONFIRM_NAMES:
            # After a rollback, a name has a time that its workers of 0.1.0 do not renew.
            of_old_workers = await workers.names_of_old_workers(store)
            await definitions.still_defined(store, of_old_workers | defined.keys())
            self._confirmed_at = now

    async def _search_for_late_jobs(self) -> None:
        """Set the priority of jobs that were added while their name was first published.

        The wait doubles after each search, so a new name costs about seven searches in all.
        """
        now = self._store.clock.now()
        for name, (since, next_search) in list(self._new_names.items()):
            if now >= next_search and (spec := self._specs.get(name)):
                self._new_names[name] = since, now + (now - since)
                if await definitions.set_priority_of_late_jobs(self._store, spec, since):
                    del self._new_names[name]
