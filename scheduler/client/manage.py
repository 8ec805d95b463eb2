"""Calls that change jobs. Each returns how many it changed."""

from typing import Any, Unpack

from scheduler.model.checks import check_name
from scheduler.model.selector import Selection, Selector, read_strict_selector
from scheduler.runtime import Calls
from scheduler.store import definitions, manage, recurring
from scheduler.store.store import Store
from scheduler.when import Moment, parse_moment


class Target(Selection, total=False):
    session: Any


class Managing(Calls):
    async def cancel(self, **target: Unpack[Target]) -> int:
        """End unfinished jobs and schedules. A run shows `running` until it has stopped."""
        store, selector = await self._select(target)
        runtime = self._runtime
        keep = await definitions.keep_of(
            await self._read_store(), runtime.registry.specs, runtime.settings.keep
        )
        return await self._passed_on(store, await manage.cancel(store, selector, keep))

    async def retry(self, **target: Unpack[Target]) -> int:
        """Run failed and cancelled jobs, or a schedule's failed tick, with fresh attempts."""
        store, selector = await self._select(target)
        return await self._passed_on(store, await manage.retry(store, selector))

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
        zone = timezone or self._runtime.settings.timezone
        at = parse_moment(when, now=store.clock.now(), timezone=zone)
        return await manage.reschedule(store, selector, at)

    async def trigger(self, **target: Unpack[Target]) -> int:
        """Give schedules one extra run now. Their ticks stay."""
        return await recurring.trigger(*await self._select(target))

    async def remove(self, **target: Unpack[Target]) -> int:
        """Delete jobs. A running job is interrupted, and deleted once it has stopped."""
        store, selector = await self._select(target)
        return await self._passed_on(store, await manage.remove(store, selector))

    async def _passed_on(self, store: Store, changed: int) -> int:
        if changed:
            await self._resolve_dependencies(store)
        return changed

    async def _select(self, target: Target) -> tuple[Store, Selector]:
        session = target.pop("session", None)
        selector = read_strict_selector(target)
        return await self._write_store(session), selector


class Pausing(Calls):
    async def pause(self, name: str, *, session: Any = None) -> int:
        """Have every worker start no more jobs of a name. Returns 0 if it was paused already."""
        return await self._set_paused(check_name(name), True, session)

    async def resume(self, name: str, *, session: Any = None) -> int:
        """Undo `pause`. Returns 0 if the name was not paused."""
        return await self._set_paused(check_name(name), False, session)

    async def paused(self) -> list[str]:
        """The names that are paused."""
        return sorted(await manage.paused(await self._read_store()))

    async def _set_paused(self, name: str, paused: bool, session: Any) -> int:
        change = manage.pause if paused else manage.resume
        await self._helper_store(manage.HELPER)
        changed = await change(await self._write_store(session), name)
        if session is None:
            for tell in tuple(self._runtime.pausers):
                tell(name, paused)
        return changed
