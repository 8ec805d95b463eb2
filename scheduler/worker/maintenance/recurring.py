"""Keeps the stored schedules equal to the `every=` of the definitions, also during deploys."""

from collections.abc import Mapping

from scheduler.errors import InvalidSchedule
from scheduler.logs import log
from scheduler.model.registry import Spec
from scheduler.store import recurring, workers
from scheduler.store.recurring_rules import code_version
from scheduler.store.store import Store


class ScheduleUpdater:
    """Declares and retires the schedules of one worker's definitions.

    During a deploy, workers with different code run side by side, and must not overwrite each
    other's schedules for ever. So a worker declares its version once when it starts. After that, it
    replaces or retires a stored version only if no live worker declares that version.
    """

    def __init__(self, store: Store, specs: Mapping[str, Spec]) -> None:
        self._store = store
        self._specs = specs
        self._declared: set[str] = set()
        self._without_runs: set[str] = set()

    def versions(self) -> dict[str, str]:
        """The version of each schedule that this worker declares, by name."""
        return {
            spec.name: code_version(spec.schedule, spec.priority)
            for spec in self._specs.values()
            if spec.schedule
        }

    async def update(self) -> None:
        stored = await recurring.keyless(self._store, list(self._specs))
        versions, differing = self.versions(), []
        for spec in list(self._specs.values()):
            job, mine = stored.get(spec.name), versions.get(spec.name)
            if mine and (spec.name not in self._declared or job is None or job.retired):
                await self._declare(spec)
            elif job and job.version not in (None, mine) and (mine or job.unfinished):
                differing.append((spec, job))
        if not differing:
            return
        live = await workers.declared_versions(self._store)
        for spec, job in differing:
            if spec.schedule and job.version not in live[spec.name]:
                await self._declare(spec)
            elif not live[spec.name]:
                await recurring.retire(self._store, job, spec.keep)

    async def _declare(self, spec: Spec) -> None:
        if spec.schedule and spec.name not in self._without_runs:
            try:
                await recurring.declare(self._store, spec.schedule, spec.priority, in_code=True)
            except InvalidSchedule as error:
                log.warning("The job %r will not run. %s", spec.name, error)
                self._without_runs.add(spec.name)
        self._declared.add(spec.name)
