"""Keeps a job from starting after its `expires`, and cancels such jobs in bulk.

Three parts share the work. The sources' reads leave out expired jobs, so those hold up no live job.
The gate gives back a job that has expired since it was read. The loop here cancels them all.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from scheduler.logs import log
from scheduler.model.outcome import Interrupted, Outcome, Skipped, Stop
from scheduler.model.registry import Spec
from scheduler.store import expire
from scheduler.store.mongo.index_builder import IndexBuilder
from scheduler.store.poll import Poll
from scheduler.store.store import Store
from scheduler.worker.execute.execution import Execution
from scheduler.worker.telemetry.events import EventPublisher

_SEARCH_SHARE = 0.1
"""A search gets slower as more live jobs wait, so it may take at most this share of the time."""


class Expirer:
    def __init__(
        self,
        store: Store,
        specs: Mapping[str, Spec],
        publisher: EventPublisher,
        resolve_children: Callable[[], None],
    ) -> None:
        """`specs` are the definitions that the worker runs just now."""
        self._store = store
        self._specs = specs
        self._publisher = publisher
        self._resolve_children = resolve_children
        self._expiring = store.expiring
        self._due: Collection[str] = ()
        self._blocked: Collection[str] = ()
        self._wakeup = asyncio.Event()
        self._cancelling = asyncio.Lock()
        self._search_took = 0.0

    def polled(self, poll: Poll) -> None:
        names = {name: spec.expires for name, spec in self._specs.items() if spec.expires}
        self._expiring.names = names
        if poll.any_own_expires is not None:
            self._expiring.any_own = poll.any_own_expires
        self._due, self._blocked = names.keys() & poll.due, names.keys() & poll.blocked
        if self._due or self._blocked or poll.any_own_expires:
            self._wakeup.set()

    async def gate(self, execution: Execution) -> Outcome | None:
        """A bulk call goes back whole, and its live jobs are then read again."""
        spec = execution.spec
        for job in execution.jobs:
            if (job.expires or spec.expires) and job.is_late(spec.expires, self._store.clock.now()):
                if not job.repeat:
                    self._expiring.any_own |= bool(job.expires)
                    return Interrupted(Stop.UNSTARTED)
                if not spec.bulk:
                    return Skipped()
        return None

    async def wait_and_cancel(self) -> None:
        await self._wakeup.wait()
        self._wakeup.clear()
        await self._cancel(self._due, self._blocked, self._expiring.any_own)
        await asyncio.sleep(self._search_took / _SEARCH_SHARE)

    async def cancel_all(self) -> bool:
        """Cancel every expired job without waiting for a poll. Return whether there were any."""
        return await self._cancel(self._specs, self._specs, own=True)

    async def _cancel(self, due: Collection[str], blocked: Collection[str], own: bool) -> bool:
        async with self._cancelling:
            store, specs, counts = self._store, dict(self._specs), Counter[str]()
            keep = {name: spec.keep for name, spec in specs.items()}
            own &= IndexBuilder.of(store).built
            searches = [expire.with_own_expires(store, list(specs))] if own else []
            for names, is_blocked in ((due, False), (blocked, True)):
                searches += [
                    expire.of_definition(store, name, expires, blocked=is_blocked)
                    for name in specs.keys() & names
                    if (expires := specs[name].expires)
                ]
            self._search_took = 0.0
            while searches:  # They take turns, so that one name's backlog holds up no other name.
                search, began = searches.pop(0), time.monotonic()
                page = await expire.cancel_page(store, search, keep)
                for done in page:
                    counts[done.name] += done.total
                    await self._report(done)
                if not page:
                    self._search_took += time.monotonic() - began
                elif any(done.total for done in page):  # Otherwise another worker is doing it.
                    searches.append(search)
            for name, count in (+counts).items():
                log.warning("Expired jobs cancelled: %d", count, extra={"job": name})
            return counts.total() > 0

    async def _report(self, done: expire.Cancelled) -> None:
        if done.any_parent:
            self._resolve_children()
        if done.total and self._publisher.hears("cancelled", done.name):
            async for job in expire.read_cancelled(self._store, done):
                self._publisher.ended_without_run(job)
