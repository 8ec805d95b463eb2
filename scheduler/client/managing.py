"""Calls that change jobs. Each returns how many it changed."""

from typing import Unpack

from scheduler.client.core import Calls
from scheduler.selector import Selection, Selector, read_strict_selector
from scheduler.store import catalog, manage
from scheduler.store.store import Store
from scheduler.when import Moment, parse_moment


class Managing(Calls):
    async def cancel(self, **selection: Unpack[Selection]) -> int:
        """End unfinished jobs and schedules. A run shows `running` until it has stopped."""
        store, selector = await self._target(selection)
        core = self._core
        keep = await catalog.keep_of(await self._reader(), core.registry.specs, core.settings.keep)
        return await manage.cancel(store, selector, keep)

    async def retry(self, **selection: Unpack[Selection]) -> int:
        """Run failed and cancelled jobs, or a schedule's failed tick, with fresh attempts."""
        return await manage.retry(*await self._target(selection))

    async def disable(self, **selection: Unpack[Selection]) -> int:
        """Hold later runs. A run in progress goes on."""
        return await manage.set_disabled(*await self._target(selection), True)

    async def enable(self, **selection: Unpack[Selection]) -> int:
        """Undo `disable`."""
        return await manage.set_disabled(*await self._target(selection), False)

    async def reschedule(
        self, when: Moment, *, timezone: str | None = None, **selection: Unpack[Selection]
    ) -> int:
        """Move the next run. A job that is running runs again then."""
        store, selector = await self._target(selection)
        zone = timezone or self._core.settings.timezone
        at = parse_moment(when, now=store.clock.now(), timezone=zone)
        return await manage.reschedule(store, selector, at)

    async def trigger(self, **selection: Unpack[Selection]) -> int:
        """Give schedules one extra run now. Their ticks stay."""
        return await manage.trigger(*await self._target(selection))

    async def remove(self, **selection: Unpack[Selection]) -> int:
        """Delete jobs. A running job is interrupted, and deleted once it has stopped."""
        return await manage.remove(*await self._target(selection))

    async def _target(self, selection: Selection) -> tuple[Store, Selector]:
        selector = read_strict_selector(selection)
        return await self._writer(), selector
