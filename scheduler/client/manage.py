"""Calls that change jobs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from scheduler.errors import InvalidArguments
from scheduler.model.arguments import Payload, pack_by_name
from scheduler.model.changes import Changes, read_update
from scheduler.model.checks import check_flag
from scheduler.model.selector import Selection, Selector, read_strict_selector
from scheduler.runtime import Calls
from scheduler.store import manage, recurring
from scheduler.store.store import Store
from scheduler.store.update import update
from scheduler.when import Moment, parse_moment


class Target(Selection, total=False):
    """Which jobs to change. At least one selector is needed, and none may be `None` or empty."""

    session: Any
    """A session of your MongoDB client, to make the change inside your transaction."""
    progress: Callable[[int], object] | None
    """Called after each 1,000 selected jobs, with the number that were changed so far."""


class ManageCalls(Calls):
    async def cancel(self, **target: Unpack[Target]) -> int:
        """End unfinished jobs and schedules, and fail the jobs that depend on them.

        A run in progress is interrupted, and shows as `running` until it has stopped. The call
        itself updates up to 5,000 jobs that have dependencies, and 20 generations of descendants.
        Workers update the rest at their next poll.

        Args:
            **target: The selectors in `Selection`, and the options in `Target`.

        Returns:
            How many jobs were changed.

        Raises:
            InvalidArguments: There is no selector, or one is wrong, `None` or empty.
        """
        store, selector = await self._select(target)
        keep = await self._runtime.keep_of(await self._read_store())
        return await self._resolve_descendants(store, await manage.cancel(store, selector, keep))

    async def retry(self, *, restart: bool = False, **target: Unpack[Target]) -> int:
        """Run failed and cancelled jobs, or a schedule's failed tick, again with fresh attempts.

        A cancelled schedule resumes at its next tick. A job is left alone if another job has taken
        its `unique` key. The selectors, the returned count and the errors are as for `cancel`.

        A workflow goes on from the step that failed. With `restart`, a job begins a new pass: with
        no records, no checkpoint and a new `idempotency_key`.
        """
        check_flag(restart, "restart")
        store, selector = await self._select(target)
        return await self._resolve_descendants(store, await manage.retry(store, selector, restart))

    async def rerun(self, **target: Unpack[Target]) -> int:
        """Run succeeded jobs again, as a new pass. Their children do not run again.

        A job is left alone if another job has taken its `unique` key. The selectors, the returned
        count and the errors are as for `cancel`.
        """
        return await manage.rerun(*await self._select(target))

    async def update(
        self, changes: Changes, /, *, restart: bool = False, **target: Unpack[Target]
    ) -> int:
        """Change the arguments or options of unfinished and failed jobs, or a schedule's timing.

        A run that is under way is neither stopped nor repeated, and a failed job stays failed
        until `retry`. If the change is wrong for one selected job, no job is changed.

        Args:
            changes: Such as `{"data": {"to": "a@example.com"}, "priority": "high"}`. `data` and
                `meta` merge by top-level key. See `Changes`.
            restart: Let a workflow that has recorded steps begin a new pass. Without this, its
                `data` cannot be changed. It also drops a one-off job's checkpoint.
            **target: The selectors and `session`, as for `cancel`.

        Returns:
            How many jobs were changed. A job that already has these values does not count.

        Raises:
            InvalidArguments: A change or a selector is wrong. Arguments are checked against the
                handler if this app has the job's definition.
            InvalidSchedule: The new timing cannot be read, or leaves the schedule no run.
            Refused: A selected schedule is declared in the code.
        """
        checked = read_update(changes, check_flag(restart, "restart"))
        return await update(*await self._select(target), checked, self._pack_some)

    async def disable(self, **target: Unpack[Target]) -> int:
        """Keep unfinished jobs from starting until `enable`. A run in progress continues.

        The selectors, the returned count and the errors are as for `cancel`.
        """
        return await manage.set_disabled(*await self._select(target), True)

    async def enable(self, **target: Unpack[Target]) -> int:
        """Let disabled jobs start again.

        The selectors, the returned count and the errors are as for `cancel`.
        """
        return await manage.set_disabled(*await self._select(target), False)

    async def reschedule(
        self, when: Moment, *, timezone: str | None = None, **target: Unpack[Target]
    ) -> int:
        """Move the next run of unfinished jobs. A job that is running runs again at that time.

        A workflow's `sleep` ends at that time. One that waits for a signal or a join is left alone.

        Args:
            when: A datetime, a duration from now, or a phrase such as "tomorrow at 9am".
            timezone: The zone in which a phrase is read. The default is the `timezone` setting.
            **target: The selectors and `session`, as for `cancel`.

        Returns:
            How many jobs were changed.

        Raises:
            InvalidSchedule: `when` or `timezone` cannot be read.
            InvalidArguments: There is no selector, or one is wrong, `None` or empty.
        """
        store, selector = await self._select(target)
        zone = timezone or self._runtime.settings.timezone
        at = parse_moment(when, now=store.clock.now(), timezone=zone)
        return await manage.reschedule(store, selector, at)

    async def trigger(self, **target: Unpack[Target]) -> int:
        """Give schedules one extra run, now or after the run in progress. Their ticks stay.

        The selectors, the returned count and the errors are as for `cancel`.
        """
        return await recurring.trigger(*await self._select(target))

    async def run_now(self, **target: Unpack[Target]) -> int:
        """Make jobs due at once, end workflows' sleeps, and give schedules one extra run.

        No job starts later than it would have. So it leaves out, and does not count, the jobs that
        are due already, are disabled, or wait for something other than a time. `explain` says why
        such a job is not running. The selectors and the errors are as for `cancel`.
        """
        return await manage.run_now(*await self._select(target))

    async def remove(self, **target: Unpack[Target]) -> int:
        """Delete jobs in any state. A running job is interrupted, and deleted once it has stopped.

        Jobs that depend on a removed job fail, unless that job had succeeded. The selectors, the
        returned count and the errors are as for `cancel`.
        """
        store, selector = await self._select(target)
        return await self._resolve_descendants(store, await manage.remove(store, selector))

    def _pack_some(self, name: str, data: Mapping[str, Any]) -> tuple[Payload, list[str]]:
        registry = self._runtime.registry
        if spec := registry.specs.get(name):
            return spec.arguments.pack_some(data)
        return pack_by_name(registry.keyring, data), []

    async def _resolve_descendants(self, store: Store, changed: manage.Changed) -> int:
        if changed.unresolved:
            await self._resolve_dependencies(store, changed.unresolved, with_descendants=True)
        return changed.total

    async def _select(self, target: Target) -> tuple[Store, Selector]:
        session, progress = target.pop("session", None), target.pop("progress", None)
        if progress is not None and not callable(progress):
            raise InvalidArguments(f"progress must be a function, not {progress!r:.80}.")
        selector = replace(read_strict_selector(target), progress=progress)
        return await self._write_store(session, needs=()), selector
