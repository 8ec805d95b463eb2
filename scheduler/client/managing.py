"""Calls that change jobs. Each returns how many it changed."""

from typing import Unpack

from scheduler.client.core import Calls
from scheduler.selector import Selection, read_strict_selector
from scheduler.store import catalog, manage


class Managing(Calls):
    async def cancel(self, **selection: Unpack[Selection]) -> int:
        """End unfinished jobs and schedules. A run shows `running` until it has stopped."""
        selector = read_strict_selector(selection)
        core, store = self._core, await self._writer()
        keep = await catalog.keep_of(store, core.registry.specs, core.settings.keep)
        return await manage.cancel(store, selector, keep)
