"""Looks a deployment over, and changes nothing."""

from collections.abc import AsyncIterator, Iterator

from scheduler.client.caps import capped_concurrency
from scheduler.errors import InvalidSettings, SchedulerError
from scheduler.model.stats import Finding
from scheduler.runtime import Calls
from scheduler.store import fetch, limits, pauses, workers
from scheduler.store.mongo import ownership
from scheduler.store.mongo.indexes import missing_indexes
from scheduler.store.store import Store


class Checking(Calls):
    async def check(self) -> list[Finding]:
        """Check definitions, connection, collections, indexes, and that due jobs have a worker."""
        findings = list(self._definitions())
        try:
            store = await self._unchecked_store()
            findings.append(await self._connection(store))
            async for finding in _contents(store):
                findings.append(finding)
        except SchedulerError as error:
            findings.append(Finding("error", "connection", str(error)))
        return findings

    def _definitions(self) -> Iterator[Finding]:
        specs, sound = self._core.registry.specs, 0
        for spec in specs.values():
            try:
                spec.arguments.check_annotations()
                sound += 1
            except SchedulerError as error:
                yield Finding("error", "definitions", str(error))
        if sound == len(specs):
            yield Finding("ok" if specs else "warning", "definitions", f"Jobs defined: {sound}.")
        for warning in capped_concurrency(specs.values(), self._core.settings):
            yield Finding("warning", "definitions", warning)

    async def _connection(self, store: Store) -> Finding:
        await store.align_clock()
        version, kind = await store.server_version(), store.topology
        where = f"{self._core.settings.database_name}.{store.jobs.name}"
        if int(version.partition(".")[0]) < 7:
            return Finding(
                "error", "connection", f"MongoDB {version} is too old. Use 7.0 or newer."
            )
        return Finding("ok", "connection", f"MongoDB {version}, {kind}, collection {where}.")


async def _contents(store: Store) -> AsyncIterator[Finding]:
    try:
        warnings = await ownership.examine(store, with_helpers=True)
    except InvalidSettings as error:
        yield Finding("error", "collections", str(error))
        return
    for warning in warnings:
        yield Finding("warning", "collections", warning)
    yield await _indexes(store)
    async for finding in _work(store):
        yield finding


async def _indexes(store: Store) -> Finding:
    missing = await missing_indexes(store)
    if missing:
        message = f"Missing: {', '.join(missing)}. A worker creates them when it starts."
        return Finding("error", "indexes", message)
    fresh = "The first job or worker will create them."
    return Finding("ok", "indexes", fresh if missing is None else "All are there.")


async def _work(store: Store) -> AsyncIterator[Finding]:
    live, paused = await workers.live(store), await pauses.paused(store)
    yield Finding("ok" if live else "warning", "workers", f"Live workers: {len(live)}.")
    for name in paused:
        yield Finding("warning", "jobs", f'"{name}" is paused.')
    served = {name for worker in live for name in worker["names"]}
    wanted = {*await limits.names(store), *await fetch.job_names(store)}
    for name in sorted(wanted - served - set(paused)):
        yield Finding("error", "jobs", f'"{name}" has due jobs, and no live worker runs it.')
