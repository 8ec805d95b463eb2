"""Runs `store.dependencies` in a worker."""

import asyncio

from bson import ObjectId

from scheduler.model.job import State
from scheduler.model.transitions import End
from scheduler.store import dependencies
from scheduler.store.poll import Poll
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.fetch.wakeups import Wakeups


class DependencyResolver:
    """Queues or fails the children of jobs that have ended.

    It runs at once when a parent ends in this worker, and when a poll finds work.
    """

    def __init__(self, store: Store, wakeups: Wakeups) -> None:
        self._store = store
        self._wakeups = wakeups
        self._wakeup = asyncio.Event()
        self._resolving = False
        self._succeeded: list[ObjectId] = []
        """The parents whose children `queue_children` has yet to queue."""
        self._any_succeeded = asyncio.Event()

    @property
    def busy(self) -> bool:
        return self._resolving or self._wakeup.is_set() or bool(self._succeeded)

    def polled(self, poll: Poll) -> None:
        if poll.unresolved:
            self._wakeup.set()

    def released(self, released: Released) -> None:
        if not released.affects_children:
            return
        # Only a release that has recorded its run is certain to be the one that ended the job.
        if released.transition == End(State.SUCCEEDED) and released.change.run:
            self._succeeded.append(released.job.id)
            self._any_succeeded.set()
        else:
            self._wakeup.set()

    async def queue_children(self) -> None:
        """Wait for parents to succeed. It runs beside `resolve`, so no chain waits for that."""
        await self._any_succeeded.wait()
        self._any_succeeded.clear()
        parents = self._succeeded.copy()
        try:
            for child in await dependencies.queue_children(self._store, parents):
                self._wakeups.added(child)
        finally:
            del self._succeeded[: len(parents)]
            self._wakeup.set()

    async def resolve(self) -> bool:
        """Resolve every job that needs it, and return whether there were any."""
        self._wakeup.clear()
        return await dependencies.resolve(self._store, self._wakeups.due_at)

    async def resolve_and_wait(self) -> None:
        self._resolving = True
        try:
            await self.resolve()
        finally:
            self._resolving = False
        await self._wakeup.wait()
