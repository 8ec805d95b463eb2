"""`purge`: removes the jobs of names that no worker defines any more."""

from collections.abc import Callable, Collection
from datetime import datetime

from bson import ObjectId

from scheduler.errors import InvalidArguments, Refused
from scheduler.model.checks import check_flag
from scheduler.model.selector import Selector, read_strict_selector
from scheduler.model.stats import PurgeReport
from scheduler.runtime import Calls
from scheduler.store import definitions, manage, purge, query, workers
from scheduler.store.store import Store
from scheduler.when import Duration, parse_duration

DEFAULT_GRACE = "1 day"
_JOBS_PER_CALL = 1000


class PurgeCalls(Calls):
    async def purge(
        self,
        *,
        dry_run: bool = False,
        grace: Duration = DEFAULT_GRACE,
        name: str | Collection[str] | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> PurgeReport:
        """Delete the jobs and schedules of the names that neither a worker nor this app defines.

        It leaves task lists, names with a running job, and jobs on which a remaining job depends.

        Args:
            dry_run: Only report what would be removed.
            grace: Leave a name that a worker has defined within this time, or that has a job which
                was added, changed or run in it. Its workers may be restarting, or not be deployed.
            name: Look only at this name, or at a list of up to 1,000.
            progress: Called after each 1,000 jobs, with the number that were removed so far.

        Returns:
            How many jobs were removed for each name, and why other names were left.

        Raises:
            Refused: The names in use are not known: no worker is live, or one of 0.1.0 is.
            InvalidArguments: An option is wrong.
            InvalidSchedule: `grace` cannot be read.
        """
        check_flag(dry_run, "dry_run")
        if progress is not None and not callable(progress):
            raise InvalidArguments(f"progress must be a function, not {progress!r:.80}.")
        only = None if name is None else read_strict_selector({"name": name}).names
        length = parse_duration(grace)
        store = await self._timed_store()
        since = store.clock.now() - length
        found, kept = await self._sort_names(store, only, since, has_grace=bool(length))
        needed = await purge.still_needed(store, [id for ids in found.values() for id in ids])
        going = {one: [id for id in ids if id not in needed] for one, ids in found.items()}
        for one, ids in going.items():
            if left := len(found[one]) - len(ids):
                kept[one] = f"Jobs that stay depend on {left:,} of its jobs."
        counts = {one: len(ids) for one, ids in going.items()}
        if not dry_run:
            counts = await self._remove_ids(going, progress)
        return PurgeReport({one: count for one, count in counts.items() if count}, kept, dry_run)

    async def _sort_names(
        self, store: Store, only: Collection[str] | None, since: datetime, *, has_grace: bool
    ) -> tuple[dict[str, list[ObjectId]], dict[str, str]]:
        """Of the names that no live worker defines: the unused ones' jobs, and why others stay."""
        if not (defined := await workers.defined_names(store)):
            raise Refused(
                "No live worker defines any job, so purge cannot tell which names are in use. "
                "Start your workers first, or remove the jobs by name."
            )
        if has_grace and await workers.names_of_old_workers(store):
            raise Refused(
                "A worker of 0.1.0 is live, and does not report all the names that it defines. "
                "Upgrade it first, or remove the jobs by name."
            )
        defined_at = await definitions.last_defined(store)
        unused, kept = {}, {}
        for name in await purge.names(store):
            if name in defined or (only is not None and name not in only):
                continue
            at = defined_at.get(name)
            if name in self._runtime.registry.specs:
                kept[name] = "This app defines it."
            elif has_grace and at and at > since:
                when = f"{at:%Y-%m-%d %H:%M} UTC"
                kept[name] = f"A worker defined it at {when}, within the grace period."
            elif has_grace and at is None and name in defined_at:
                kept[name] = (
                    "A worker of 0.1.0 defined it, and recorded no time. "
                    "If the name is gone, purge it with a grace of 0."
                )
            elif isinstance(found := await purge.candidates(store, name, since), str):
                kept[name] = found
            else:
                unused[name] = found
        return unused, kept

    async def _remove_ids(
        self, going: dict[str, list[ObjectId]], progress: Callable[[int], object] | None
    ) -> dict[str, int]:
        store = await self._write_store(needs=())
        counts, unresolved = dict.fromkeys(going, 0), []
        for name, ids in going.items():
            for some in query.chunks(sorted(ids), _JOBS_PER_CALL):
                selector = Selector(id=tuple(some), name=name, state=purge.NOT_RUNNING)
                changed = await manage.remove(store, selector)
                counts[name] += changed.total
                unresolved += changed.unresolved
                if progress:
                    progress(sum(counts.values()))
        if unresolved:
            first = unresolved[: manage.MAX_RESOLVED_BY_CALL]
            await self._resolve_dependencies(store, first, with_descendants=True)
        return counts
