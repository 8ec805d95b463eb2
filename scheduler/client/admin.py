"""Calls for operators: look at workers, check a deployment, and shard it."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import islice

from scheduler.client import problems
from scheduler.errors import InvalidArguments, InvalidSettings, SchedulerError
from scheduler.model.checks import JobId, check_count, check_id, check_name
from scheduler.model.job import Job, State, Wait
from scheduler.model.overrides import limits_in_force
from scheduler.model.registry import Spec
from scheduler.model.stats import Finding, WorkerInfo
from scheduler.model.timeline import Timeline
from scheduler.runtime import Calls
from scheduler.settings import Settings
from scheduler.store import (
    definitions,
    fetch,
    limits,
    overrides,
    pauses,
    query,
    recurring,
    timeline,
    workers,
)
from scheduler.store.documents import newer_format, read_job, unused_signals
from scheduler.store.edit import LIGHT
from scheduler.store.mongo import ownership, sharding
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.errors import Slow
from scheduler.store.mongo.indexes import duplicate_keys, missing_indexes
from scheduler.store.store import Store

_MAX_RUNS = 1000
MAX_TIMELINE = 1000
_MAX_NAMED = 5
"""How many jobs or signals one reason names."""


class AdminCalls(Calls):
    async def workers(self) -> list[WorkerInfo]:
        """Return the live workers with their names and load, sorted by id.

        Each worker updates its entry every few seconds.
        """
        rows = await workers.live(await self._timed_store())
        return sorted(map(workers.read_worker, rows), key=lambda worker: worker.id)

    async def explain(self, id: JobId) -> list[str]:
        """Return each reason why a job is not running yet, as a sentence.

        For a workflow, that includes what it waits for, and `timeline` gives its steps. For a
        running job, return what keeps its run from ending, such as a handler that does not stop.
        The list is empty if the run is well, or the job has ended or does not exist.
        """
        job_id, store = check_id(id), await self._timed_store()
        document = (await query.by_ids(store, [job_id], timeline.FIELDS)).get(job_id)
        if not document or (job := read_job(document)).state.ended:
            return []
        if job.state is State.RUNNING:
            return await problems.of_running_job(store, job)
        reasons = []
        if job.disabled:
            reasons.append("It is disabled.")
        if version := newer_format(document):
            reasons.append(f"It is stored in format {version}, and waits for a newer worker.")
        if job.wait:
            reasons += await _why_suspended(store, job.wait, document)
        elif "awaits" in document:
            reasons.append(f"It waits for its parents, among them job {document['awaits']}.")
        if not job.wait and job.next_run_at and job.next_run_at > store.clock.now():
            what = "Its next attempt" if job.attempt else "It"
            reasons.append(f"{what} is due at {job.next_run_at:%Y-%m-%d %H:%M:%S} UTC.")
        if document.get("type") == "task":
            return reasons or ["It is a task, which waits for a script to take it."]
        if job.name in await pauses.paused(store):
            reasons.append(f'The name "{job.name}" is paused.')
        stuck, can_start = await problems.of_name(store, job.name)
        if reasons or not can_start:
            return reasons + stuck
        return await _why_limited(store, job, document) + stuck

    async def timeline(self, id: JobId, *, limit: int = 50, offset: int | None = None) -> Timeline:
        """Return some of a workflow's steps, the signals that it holds, and the jobs that it joins.

        Unlike `steps`, it stays small. A value of over 1 MB divided by `limit` is left out, unless
        `limit` is 1.

        Args:
            id: The job, or its id. If there is no such job, the timeline is empty.
            limit: The most steps to return, up to 1,000.
            offset: How many steps to skip. By default, the latest steps are returned.

        Raises:
            InvalidArguments: `limit` or `offset` is out of range.
        """
        if check_count(limit, "limit") > MAX_TIMELINE:
            raise InvalidArguments(f"A timeline has up to {MAX_TIMELINE:,} steps. Ask for fewer.")
        if offset is not None and (type(offset) is not int or offset < 0):
            raise InvalidArguments(f"offset is a whole number from 0, not {offset!r:.80}.")
        job_id, store = check_id(id), await self._read_store()
        document = (await query.by_ids(store, [job_id], timeline.FIELDS)).get(job_id, {})
        return await timeline.read(store, document, limit, offset)

    async def later_runs(self, ids: Iterable[JobId], count: int = 3) -> dict[str, list[datetime]]:
        """Return when schedules will run after their next run, if every run succeeds.

        Args:
            ids: The schedules, or their ids.
            count: How many times to give for each schedule.

        Returns:
            The start times by id, with bounds, skipped days and spread applied.

        Raises:
            InvalidArguments: More than 1,000 times were asked for in all.
        """
        wanted = [check_id(one) for one in islice(ids, _MAX_RUNS + 1)]
        if len(wanted) * check_count(count, "count") > _MAX_RUNS:
            raise InvalidArguments(
                f"later_runs gives up to {_MAX_RUNS:,} runs in all. Ask for fewer."
            )
        store = await self._timed_store()
        return {
            str(id): list(islice(recurring.later_runs(document, store.clock.now()), count))
            for id, document in (await query.by_ids(store, wanted, LIGHT)).items()
        }

    async def shard(self, *, place: Mapping[str, str] | None = None) -> bool:
        """Shard the jobs collection by job name. It is safe to repeat, also while workers run.

        It needs a connection to `mongos`, and a user with the `clusterManager` role.

        Args:
            place: Maps job names to shards. Each name's jobs are moved to that shard.

        Returns:
            False if the collection was sharded already.

        Raises:
            Refused: The server is not a `mongos`, or the collection is sharded on another key.
            InvalidArguments: `place` is wrong, or names an unknown shard.
        """
        place = {} if place is None else place
        if not isinstance(place, Mapping) or not all(isinstance(v, str) for v in place.values()):
            raise InvalidArguments(
                f'place maps names to shards, as in {{"mail": "shard2"}}, not {place!r:.80}.'
            )
        checked = {check_name(name): target for name, target in place.items()}
        return await sharding.shard(await self._unchecked_store(), self._runtime.ownership, checked)

    async def check(self) -> list[Finding]:
        """Check the deployment: definitions, connection, collections, indexes and workers.

        It changes no job. A problem is returned as a `Finding` and is not raised.
        """
        findings = list(self._check_definitions())
        try:
            store = await self._unchecked_store()
            findings.append(await self._check_connection(store))
            async for finding in _check_contents(store):
                findings.append(finding)
        except SchedulerError as error:
            findings.append(Finding("error", "connection", str(error)))
        return findings

    def _check_definitions(self) -> Iterator[Finding]:
        specs, valid = self._runtime.registry.specs, 0
        for spec in specs.values():
            try:
                spec.arguments.check_annotations()
                valid += 1
            except SchedulerError as error:
                yield Finding("error", "definitions", str(error))
        if valid == len(specs):
            yield Finding("ok" if specs else "warning", "definitions", f"Jobs defined: {valid}.")
        for warning in capped_concurrency(specs.values(), self._runtime.settings):
            yield Finding("warning", "definitions", warning)

    async def _check_connection(self, store: Store) -> Finding:
        await store.align_clock()
        version, kind = await store.server_version(), store.topology
        where = f"{self._runtime.settings.database_name}.{store.jobs.name}"
        return Finding("ok", "connection", f"MongoDB {version}, {kind}, collection {where}.")


async def _why_suspended(store: Store, wait: Wait, document: Document) -> list[str]:
    until = f", until {wait.until:%Y-%m-%d %H:%M:%S} UTC" if wait.until else ""
    reasons = [f"It waits for {wait.describe(with_time=False)}{until}."]
    if ids := await timeline.unfinished_in(store, wait):
        verb = "has" if len(ids) == 1 else "have"
        reasons.append(f"{len(ids):,} of them {verb} not ended: {_first_few(ids)}.")
    if wait.kind == "signal" and (others := dict.fromkeys(map(repr, unused_signals(document)))):
        reasons.append(f"It holds only signals with other names: {_first_few(list(others))}.")
    return reasons


def _first_few(words: list[str]) -> str:
    more = len(words) - _MAX_NAMED
    return ", ".join(words[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")


async def _why_limited(store: Store, job: Job, document: Document) -> list[str]:
    """The reasons for a job that is due, is not paused and has a worker."""
    published = (await definitions.published(store, job.name)).get(job.name)
    limit: object = published and published.limits
    override = (await overrides.by_name(store)).get(job.name)
    if override and published and published.declared:
        limit = limits_in_force(published.declared, override)
    turn = "It is due, and waits for a free slot behind any earlier or more urgent jobs."
    if published and published.fair_by:
        turn = f"It is due, and waits for a slot: the values of {published.fair_by} take turns."
    if job.state is State.WAITING and "lane" in document:
        turn = "It waits for its key's turn."
    reasons = [f"{turn} The limit is {limit}." if limit else turn]
    return reasons + ([f'"{job.name}" has an override: {override}.'] if override else [])


async def _check_contents(store: Store) -> AsyncIterator[Finding]:
    try:
        warnings = await ownership.examine(store, with_helpers=True)
    except InvalidSettings as error:
        yield Finding("error", "collections", str(error))
        return
    for warning in warnings:
        yield Finding("warning", "collections", warning)
    yield await _check_indexes(store)
    async for finding in _check_workers(store):
        yield finding


async def _check_indexes(store: Store) -> Finding:
    missing = await missing_indexes(store)
    if missing:
        message = f"Missing: {', '.join(missing)}. A worker builds them."
        with suppress(Slow):  # The search for duplicates reads every job.
            message = " ".join(
                [message, *(await duplicate_keys(store) if "key" in missing else ())]
            )
        return Finding("error", "indexes", message)
    not_yet = "The first job or worker will create them."
    return Finding("ok", "indexes", not_yet if missing is None else "All are there.")


async def _check_workers(store: Store) -> AsyncIterator[Finding]:
    entries, paused = await workers.entries(store), await pauses.paused(store)
    live = [entry.info for entry in entries if entry.live]
    yield Finding("ok" if live else "warning", "workers", f"Live workers: {len(live)}.")
    for name in paused:
        yield Finding("warning", "jobs", f'"{name}" is paused.')
    served = {name for worker in live for name in worker.names}
    wanted = {*await limits.blocked_names(store), *await fetch.job_names(store)}
    for name in sorted(unserved := wanted - served - set(paused)):
        yield Finding("error", "jobs", f'"{name}" has due jobs, and no live worker runs it.')
    active = {name for worker in live if not worker.paused for name in worker.names}
    for name in sorted((wanted & served) - active - set(paused)):
        yield Finding("warning", "jobs", f'"{name}" has due jobs, and all its workers are paused.')
    for finding in await problems.findings(store, entries, unserved):
        yield finding
    for finding in problems.of_overrides(await overrides.by_name(store), entries):
        yield finding


def capped_concurrency(specs: Iterable[Spec], settings: Settings) -> list[str]:
    """One warning for each setting that is lower than a definition's `concurrency`."""
    capped: defaultdict[str, list[Spec]] = defaultdict(list)
    default_was_set = "default_concurrency" in settings.model_fields_set
    for spec in specs:
        if spec.concurrency == settings.default_concurrency and not default_was_set:
            continue  # Nobody chose this concurrency, so a lower cap is no surprise.
        if spec.concurrency > settings.max_concurrency:
            capped["max_concurrency"].append(spec)
        if spec.concurrency > spec.lock_limit == settings.default_lock_limit:
            capped["default_lock_limit"].append(spec)
    return [_cap_warning(name, getattr(settings, name), some) for name, some in capped.items()]


def _cap_warning(setting: str, value: int, specs: list[Spec]) -> str:
    jobs = ", ".join(f'"{spec.name}" ({spec.concurrency})' for spec in specs)
    needed = max(spec.concurrency for spec in specs)
    return (
        f"The setting {setting} is {value}, so a worker never reaches the concurrency of {jobs}. "
        f"Set SCHEDULER_{setting.upper()}={needed}, or lower the concurrency."
    )
