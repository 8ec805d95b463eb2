"""Calls that change jobs."""

from typing import Any, Unpack

from scheduler.model.checks import check_flag
from scheduler.model.selector import Selection, Selector, read_strict_selector
from scheduler.runtime import Calls
from scheduler.store import manage, recurring
from scheduler.store.store import Store
from scheduler.when import Moment, parse_moment


class Target(Selection, total=False):
    """Which jobs to change. At least one selector is needed, and none may be `None` or empty."""

    session: Any
    """A session of your MongoDB client, to make the change inside your transaction."""


class ManageCalls(Calls):
    async def cancel(self, **target: Unpack[Target]) -> int:
        """End unfinished jobs and schedules, and fail the jobs that depend on them.

        A run in progress is interrupted, and shows as `running` until it has stopped. The call
        itself updates up to 5,000 jobs that have dependencies, and 20 generations of descendants.
        Workers update the rest at their next poll.

        Args:
            **target: Any of `id`, `name`, `key`, `state`, `data`, `failing`, `recurring` and
                `where`, and an optional `session`. See `Target`.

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

    async def remove(self, **target: Unpack[Target]) -> int:
        """Delete jobs in any state. A running job is interrupted, and deleted once it has stopped.

        Jobs that depend on a removed job fail, unless that job had succeeded. The selectors, the
        returned count and the errors are as for `cancel`.
        """
        store, selector = await self._select(target)
        return await self._resolve_descendants(store, await manage.remove(store, selector))

    async def _resolve_descendants(self, store: Store, changed: manage.Changed) -> int:
        if changed.unresolved:
            await self._resolve_dependencies(store, changed.unresolved, with_descendants=True)
        return changed.total

    async def _select(self, target: Target) -> tuple[Store, Selector]:
        session = target.pop("session", None)
        selector = read_strict_selector(target)
        return await self._write_store(session, needs=()), selector
