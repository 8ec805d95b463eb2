"""Runs `store.dependencies` in a worker."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime

from bson import ObjectId

from scheduler.logs import log
from scheduler.model.job import State
from scheduler.model.transitions import End, Suspend
from scheduler.store import dependencies
from scheduler.store.definitions import KeepOf
from scheduler.store.mongo.driver import Document
from scheduler.store.poll import Poll
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.fetch.wakeups import Wakeups


class DependencyResolver:
    """Queues or ends the children of jobs that have ended, and ends the waits of workflows.

    It runs at once when a parent ends in this worker. A timer runs it at the next mark that the
    worker knows of: from a poll, from a wait that began here, or from a read after the last timer.
    """

    def __init__(
        self,
        store: Store,
        wakeups: Wakeups,
        keep: Callable[[], Awaitable[KeepOf]],
        publish: Callable[[Document], None],
    ) -> None:
        self._store = store
        self._wakeups = wakeups
        self._publish = publish
        self._resolver = dependencies.Resolver(wakeups.due_at, keep, self._report)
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

    def wake(self) -> None:
        self._wakeup.set()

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
        transition = released.transition
        if isinstance(transition, Suspend) and transition.wait.kind != "join":
            self._resolve_at(transition.wait.until)
            return
        if not released.affects_children:
            return
        # Only a release that has recorded its run is certain to be the one that ended the job.
        succeeded = transition == End(State.SUCCEEDED) and released.change.run
        if succeeded and dependencies.is_sole_parent(released.job):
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
        return await dependencies.resolve(self._store, self._resolver)

    def _report(self, job: Document) -> None:
        if job.get("state") not in (State.FAILED, State.CANCELLED):
            return  # It has been retried since.
        fields = {"job": job.get("name"), "job_id": str(job["_id"])}
        if job["state"] == State.FAILED:
            log.error("Failed without a run: %s", job.get("failReason"), extra=fields)
        else:
            log.info("Cancelled, because none of its parents failed", extra=fields)
        self._publish(job)

    async def resolve_and_wait(self) -> None:
        self._resolving = True
        try:
            began = self._store.clock.now()
            await self.resolve()
            if self._timer_rang:  # Another wait may end before the next poll.
                self._timer_rang = False
                self._resolve_at(await dependencies.next_mark(self._store, began))
        finally:
            self._resolving = False
        await self._wakeup.wait()
