"""Calls that control how workers take jobs."""

from typing import Any

from scheduler.model.checks import check_name
from scheduler.runtime import Calls
from scheduler.store import pauses


class ControlCalls(Calls):
    async def pause(self, name: str, *, session: Any = None) -> int:
        """Stop all workers from starting jobs of a name, until `resume`.

        Workers notice within one `process_every`. Running jobs finish, and jobs can still be added.
        The pause outlasts restarts.

        Args:
            name: The job name.
            session: A session of your MongoDB client, to pause inside your transaction.

        Returns:
            1, or 0 if the name was paused already.
        """
        return await self._set_paused(check_name(name), True, session)

    async def resume(self, name: str, *, session: Any = None) -> int:
        """Let workers start jobs of a paused name again. The arguments are as for `pause`.

        Returns:
            1, or 0 if the name was not paused.
        """
        return await self._set_paused(check_name(name), False, session)

    async def paused(self) -> list[str]:
        """Return the job names that are paused, sorted."""
        return sorted(await pauses.paused(await self._read_store()))

    async def _set_paused(self, name: str, paused: bool, session: Any) -> int:
        change = pauses.pause if paused else pauses.resume
        await self._helper_store(pauses.HELPER)
        changed = await change(await self._write_store(session, needs=()), name)
        if session is None:
            for notify in tuple(self._runtime.pausers):
                notify(name, paused)
        return changed
