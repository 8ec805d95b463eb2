"""Makes the schedules that are declared in code follow the code through deploys."""

import logging
from collections.abc import Mapping

from scheduler.errors import InvalidSchedule
from scheduler.model.job import UNFINISHED
from scheduler.model.registry import Spec
from scheduler.store import recurring, workers
from scheduler.store.recurring_rules import code_print
from scheduler.store.store import Store

log = logging.getLogger("scheduler")


class ScheduleUpdater:
    def __init__(self, store: Store, specs: Mapping[str, Spec]) -> None:
        self._store = store
        self._specs = specs
        self._declared: set[str] = set()
        self._over: set[str] = set()

    def claims(self) -> list[list[str]]:
        """Each name that this worker declares, with the version of its declaration."""
        return [
            [spec.name, code_print(spec.schedule, spec.priority)]
            for spec in self._specs.values()
            if spec.schedule
        ]

    async def follow_code(self) -> None:
        """A starting worker's declaration wins. Later it replaces only one that nobody claims."""
        stored = await recurring.keyless(self._store, list(self._specs))
        disputed = []
        for spec in list(self._specs.values()):
            job = stored.get(spec.name)
            mine = spec.schedule and code_print(spec.schedule, spec.priority)
            if mine and (spec.name not in self._declared or job is None or job.get("retired")):
                await self._declare(spec)
            elif job and job.get("inCode", mine) != mine and (mine or job["state"] in UNFINISHED):
                disputed.append(spec)
        if not disputed:
            return
        live = await workers.live(self._store)
        claims = [claim for worker in live for claim in worker.get("schedules", ())]
        for spec in disputed:
            versions = {version for name, version in claims if name == spec.name}
            if spec.schedule and stored[spec.name]["inCode"] not in versions:
                await self._declare(spec)
            elif not versions:
                await recurring.retire(self._store, stored[spec.name], spec.keep)

    async def _declare(self, spec: Spec) -> None:
        if spec.schedule and spec.name not in self._over:
            try:
                await recurring.declare(self._store, spec.schedule, spec.priority, in_code=True)
            except InvalidSchedule as error:
                log.warning("The job %r will not run. %s", spec.name, error)
                self._over.add(spec.name)
        self._declared.add(spec.name)
