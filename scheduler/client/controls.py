"""Calls that control how workers take jobs: pauses, and limits in place of the code's."""

from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from scheduler.client.query import MAX_PAGE
from scheduler.errors import InvalidArguments, Refused
from scheduler.model.checks import check_count, check_key, check_name
from scheduler.model.job import Job
from scheduler.model.limits import Limit, Rate
from scheduler.model.overrides import NameLimits, Override, declared_by, read_override
from scheduler.runtime import Calls
from scheduler.store import definitions, overrides, pauses, workers
from scheduler.store.mongo.ownership import ensure_expiry
from scheduler.store.parents import snapshots
from scheduler.store.store import Store


class ControlCalls(Calls):
    async def pause(
        self, name: str | None = None, *, worker: str | None = None, session: Any = None
    ) -> int:
        """Stop all workers from starting jobs of a name, or one worker from starting any job.

        Workers notice within one `process_every`. Running jobs finish, and jobs can still be added.
        A name's pause lasts until `resume`. A worker's pause also ends when the worker is stopped,
        but it holds for a process that the `worker` command starts in that worker's place.

        Args:
            name: The job name.
            worker: Instead of a name, the id of a live worker.
            session: A session of your MongoDB client, to pause inside your transaction.

        Returns:
            1, or 0 if it was paused already.

        Raises:
            InvalidArguments: Both or neither were given, or no live worker has that id.
            Refused: The worker runs an older version, which cannot pause.
        """
        return await self._set_paused(name, worker, True, session)

    async def resume(
        self, name: str | None = None, *, worker: str | None = None, session: Any = None
    ) -> int:
        """End the pause of a name or a worker. The arguments and the errors are as for `pause`.

        Returns:
            1, or 0 if it was not paused.
        """
        return await self._set_paused(name, worker, False, session)

    async def paused(self) -> list[str]:
        """Return the job names that are paused, sorted."""
        return await pauses.paused(await self._read_store())

    async def override(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        global_limit: int | Limit | None = None,
        rate_limit: Rate | str | None = None,
    ) -> int:
        """Set limits for a name in place of the code's, until `clear_override`.

        Every worker follows within one `process_every`, and so does a worker that starts later. A
        limit that is left out stays as it is. Where the code's limit has `per`, so has the new one.

        Args:
            name: A job name that this app defines, or that a worker has run.
            concurrency: How many jobs of the name one worker runs at once.
            global_limit: How many run at once across all workers.
            rate_limit: How many start in a period: a `Rate`, or text such as "100/minute".

        Returns:
            1, or 0 if the name's override had these limits already.

        Raises:
            InvalidArguments: The name is unknown, no limit was given, or a definition could not
                have these limits.
            InvalidSchedule: The rate's period cannot be read.
            Refused: Only workers of an older version have run the name, and they cannot follow.
        """
        name, store = check_name(name), await self._helper_store(overrides.HELPER)
        declared = await self._declared(store, name)
        override = read_override(declared, concurrency, global_limit, rate_limit)
        return await overrides.save(store, name, override)

    async def clear_override(self, name: str) -> int:
        """Go back to the code's limits for a name.

        Returns:
            1, or 0 if the name had no override.
        """
        name = check_name(name)
        return await overrides.clear(await self._helper_store(overrides.HELPER), name)

    async def overrides(self) -> dict[str, Override]:
        """Return the override of each name that has one."""
        return await overrides.by_name(await self._read_store())

    async def limits(self, name: str) -> NameLimits | None:
        """Return the limits in a name's definition, as the last worker to start has published them.

        An override does not change them. The result is None if no worker has published any.
        """
        name = check_name(name)
        entry = (await definitions.published(await self._read_store(), name)).get(name)
        return entry.declared if entry else None

    async def running(
        self, *, name: str | None = None, worker: str | None = None, limit: int = 50
    ) -> list[Job]:
        """Return running jobs, the longest-running first. They are `brief`, as in `page`.

        Args:
            name: Only the jobs of this name.
            worker: Only the jobs that the worker with this id holds.
            limit: The most jobs to give, up to 1,000.

        Raises:
            InvalidArguments: An argument is wrong, or `limit` is out of range.
        """
        if check_count(limit, "limit") > MAX_PAGE:
            raise InvalidArguments(f"running gives at most {MAX_PAGE:,} jobs, not {limit:,}.")
        name = None if name is None else check_name(name)
        worker = None if worker is None else check_key(worker, "worker")
        store = await self._read_store()
        return await snapshots(store, await workers.running_jobs(store, name, worker, limit))

    async def _declared(self, store: Store, name: str) -> NameLimits:
        specs = self._runtime.registry.specs
        if spec := specs.get(name):
            return declared_by(spec)
        published = await definitions.published(store)
        if name not in published:
            hint = _did_you_mean(name, [*specs, *published])
            raise InvalidArguments(f'No worker has defined the job "{name}".{hint}')
        if not (declared := published[name].declared):
            raise Refused(f'The workers of "{name}" are too old for overrides. Upgrade them first.')
        return declared

    async def _set_paused(self, name: object, worker: object, paused: bool, session: Any) -> int:
        if (name is None) == (worker is None):
            raise InvalidArguments("Give either a job name or a worker's id.")
        if name is None:
            return await self._set_worker_paused(check_key(worker, "worker"), paused, session)
        name, change = check_name(name), pauses.pause if paused else pauses.resume
        await self._helper_store(pauses.NAMES)
        changed = await change(await self._write_store(session, needs=()), name)
        if session is None:
            for notify in tuple(self._runtime.pausers):
                notify(name, paused)
        return changed

    async def _set_worker_paused(self, worker: str, paused: bool, session: Any) -> int:
        store = await self._helper_store(pauses.WORKERS)
        lineages = await workers.lineages(store)
        if worker not in lineages:
            hint = _did_you_mean(worker, lineages)
            raise InvalidArguments(f"No live worker has the id {worker!r:.200}.{hint}")
        if not (lineage := lineages[worker]):
            raise Refused(f"Worker {worker} is too old to be paused. Stop it, or pause its names.")
        if paused:
            await ensure_expiry(store, pauses.WORKERS)
        change = pauses.pause_worker if paused else pauses.resume_worker
        return await change(await self._write_store(session, needs=()), lineage)


def _did_you_mean(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word, known, n=1)
    return f' Did you mean "{close[0]}"?' if close else ""
