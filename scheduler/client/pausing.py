"""Calls that hold back a whole name."""

from typing import Any

from scheduler.model.checks import check_name
from scheduler.runtime import Calls
from scheduler.store import pauses


class Pausing(Calls):
    async def pause(self, name: str, *, session: Any = None) -> int:
        """Have every worker start no more jobs of a name. Returns 0 if it was paused already."""
        return await self._set_paused(check_name(name), True, session)

    async def resume(self, name: str, *, session: Any = None) -> int:
        """Undo `pause`. Returns 0 if the name was not paused."""
        return await self._set_paused(check_name(name), False, session)

    async def paused(self) -> list[str]:
        """The names that are paused."""
        return sorted(await pauses.paused(await self._reader()))

    async def _set_paused(self, name: str, paused: bool, session: Any) -> int:
        change = pauses.pause if paused else pauses.resume
        await self._helper_writer(pauses.HELPER)
        changed = await change(await self._writer(session), name)
        if session is None:
            for tell in tuple(self._core.pausers):
                tell(name, paused)
        return changed
