"""Runs `store.dependencies` in a worker."""

import asyncio
from datetime import datetime

from bson import ObjectId

from scheduler.model.job import State
from scheduler.model.transitions import End, Suspend
from scheduler.store import dependencies
from scheduler.store.poll import Poll
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.fetch.wakeups import Wakeups


class DependencyResolver:
    """Queues or fails the children of jobs that have ended, and ends the waits of workflows.

    It runs at once when a parent ends in this worker, and when a poll finds work.
    """

    def __init__(self, store: Store, wakeups: Wakeups) -> None:
        self._store = store
        self._wakeups = wakeups
        self._wakeup = asyncio.Event()
        self._resolving = self._timer_rang = False
        self._timer: asyncio.TimerHandle | None = None
        self._succeeded: list[ObjectId] = []
        """The parents whose children `queue_children` has yet to queue."""
        self._any_succeeded = asyncio.Event()

    @property
    def busy(self) -> bool:
        return self._resolving or self._wakeup.is_set() or bool(self._succeeded)

    def polled(self, poll: Poll) -> None:
        self._resolve_at(poll.resolve_at)

    def _resolve_at(self, at: datetime | None) -> None:
        """Set the one timer, unless it is set for an earlier time."""
        loop = asyncio.get_running_loop()
        if at is not None:
            when = loop.time() + (at - self._store.clock.now()).total_seconds() + 0.001
            if self._timer is None or when < self._timer.when():
                self.close()
                self._timer = loop.call_at(when, self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_rang = None, True
        self._wakeup.set()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def released(self, released: Released) -> None:
        if isinstance(step := released.transition, Suspend) and step.wait.kind != "join":
            self._resolve_at(step.wait.until)
            return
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
            if self._timer_rang:  # Another wait may end before the next poll.
                self._timer_rang = False
                self._resolve_at(await dependencies.next_mark(self._store))
        finally:
            self._resolving = False
        await self._wakeup.wait()
