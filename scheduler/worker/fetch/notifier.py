"""Learns of other processes' new jobs from a change stream, so that they need not await a poll."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import aclosing

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.registry import Spec
from scheduler.store import fetch
from scheduler.store.fetch import Candidate
from scheduler.store.store import Store
from scheduler.worker.fetch.dispatcher import Dispatcher
from scheduler.worker.fetch.peers import Peers
from scheduler.worker.fetch.poller import Poller
from scheduler.worker.fetch.wakeups import Wakeups

# Beyond this many jobs a second, a stream costs the server more than it gains.
_BUSY = 300
_BUSY_WITH_A_BACKLOG = 20
_RETRY_AFTER = 5.0


class Notifier:
    def __init__(
        self,
        store: Store,
        specs: Mapping[str, Spec],
        poller: Poller,
        peers: Peers,
        dispatcher: Dispatcher,
        wakeups: Wakeups,
    ) -> None:
        self._store = store
        self._specs = specs
        self._poller = poller
        self._peers = peers
        self._dispatcher = dispatcher
        self._wakeups = wakeups
        # The rates are counted from `_since` on.
        self._since = time.monotonic()
        self._started_before = self._heard = 0

    async def listen(self) -> None:
        """Listen until the worker is busy or its names change. The poll covers the gaps."""
        # Through `mongos`, a change arrives only once every shard has answered, seconds later.
        if self._store.topology != "replica set" or self._busy():
            return
        names, opened = list(self._specs), False
        try:
            async with aclosing(fetch.new_jobs(self._store, names)) as stream:
                async for job in stream:
                    if job:
                        self._heard += 1
                        self._report(job)
                    elif not opened:  # Find the jobs that were added while it was closed.
                        opened = True
                        await self._poller.poll()
                    if self._busy() or (not job and names != list(self._specs)):
                        return
        except SchedulerError as error:
            log.debug("No change stream, so new jobs wait for the next poll. %s", error)
            await asyncio.sleep(_RETRY_AFTER)

    def _report(self, job: Candidate) -> None:
        if delay := self._peers.delay(job):
            self._wakeups.due_at(job.name, max(job.due_at, self._store.clock.now()) + delay)
        else:
            self._wakeups.added(job)

    def _busy(self) -> bool:
        seconds = time.monotonic() - self._since
        started = self._dispatcher.started - self._started_before
        most = _BUSY if self._dispatcher.caught_up_at > self._since - 1 else _BUSY_WITH_A_BACKLOG
        busy = started > most * max(seconds, 1) or self._heard > _BUSY * max(seconds, 1)
        if seconds > 1:
            self._since += seconds
            self._started_before, self._heard = self._dispatcher.started, 0
        return busy
