"""Calls that change jobs. Each returns how many it changed."""

from typing import Any, Unpack

from scheduler.model.selector import Selection, Selector, read_strict_selector
from scheduler.runtime import Calls
from scheduler.store import definitions, manage, rerun
from scheduler.store.store import Store
from scheduler.when import Moment, parse_moment


class Target(Selection, total=False):
    session: Any


class Managing(Calls):
    async def cancel(self, **target: Unpack[Target]) -> int:
        """End unfinished jobs and schedules. A run shows `running` until it has stopped."""
        store, selector = await self._select(target)
        core = self._core
        keep = await definitions.keep_of(
            await self._reader(), core.registry.specs, core.settings.keep
        )
        return await self._passed_on(store, await manage.cancel(store, selector, keep))

    async def retry(self, **target: Unpack[Target]) -> int:
        """Run failed and cancelled jobs, or a schedule's failed tick, with fresh attempts."""
        store, selector = await self._select(target)
        return await self._passed_on(store, await rerun.retry(store, selector))

    async def disable(self, **target: Unpack[Target]) -> int:
        """Hold later runs. A run in progress goes on."""
        return await manage.set_disabled(*await self._select(target), True)

    async def enable(self, **target: Unpack[Target]) -> int:
        """Undo `disable`."""
        return await manage.set_disabled(*await self._select(target), False)

    async def reschedule(
        self, when: Moment, *, timezone: str | None = None, **target: Unpack[Target]
    ) -> int:
        """Move the next run. A job that is running runs again then."""
        store, selector = await self._select(target)
        zone = timezone or self._core.settings.timezone
        at = parse_moment(when, now=store.clock.now(), timezone=zone)
        return await manage.reschedule(store, selector, at)

    async def trigger(self, **target: Unpack[Target]) -> int:
        """Give schedules one extra run now. Their ticks stay."""
        return await rerun.trigger(*await self._select(target))

    async def remove(self, **target: Unpack[Target]) -> int:
        """Delete jobs. A running job is interrupted, and deleted once it has stopped."""
        store, selector = await self._select(target)
        return await self._passed_on(store, await manage.remove(store, selector))

    async def _passed_on(self, store: Store, changed: int) -> int:
        if changed:
            await self._tend(store)
        return changed

    async def _select(self, target: Target) -> tuple[Store, Selector]:
        session = target.pop("session", None)
        selector = read_strict_selector(target)
        return await self._writer(session), selector
