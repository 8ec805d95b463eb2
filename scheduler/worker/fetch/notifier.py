"""Hears of other processes' new jobs from a change stream, so that they need not await a poll."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing

from scheduler.errors import SchedulerError
from scheduler.model.registry import Spec
from scheduler.store import fetch
from scheduler.store.fetch import Candidate
from scheduler.store.store import Store
from scheduler.worker.fetch.queue_source import Backlog

log = logging.getLogger("scheduler")

# Beyond this many jobs a second, a stream costs the server more than it gains.
_BUSY = 300
_BUSY_WITH_A_BACKLOG = 20


class Notifier:
    def __init__(
        self,
        store: Store,
        specs: Mapping[str, Spec],
        backlog: Backlog,
        arrived: Callable[[Candidate], None],
        poll: Callable[[], Awaitable[None]],
    ) -> None:
        self._store = store
        self._specs = specs
        self._backlog = backlog
        self._arrived = arrived
        self._poll = poll
        self._started = self._heard = 0
        self._since = time.monotonic()

    def started(self, _: object) -> None:
        self._started += 1

    async def listen(self) -> None:
        """Listen until the worker is busy or its names change. The poll covers all else."""
        # Through a router, a change arrives only once every shard has spoken, seconds later.
        if self._store.topology != "replica set" or self._busy():
            return
        names, opened = list(self._specs), False
        try:
            async with aclosing(fetch.arrivals(self._store, names)) as arrivals:
                async for job in arrivals:
                    if job:
                        self._heard += 1
                        self._arrived(job)
                    elif not opened:
                        opened = True
                        await self._poll()
                    if self._busy() or (not job and names != list(self._specs)):
                        return
        except SchedulerError as error:
            log.debug("No change stream, so new jobs wait for the next poll. %s", error)
            await asyncio.sleep(5)

    def _busy(self) -> bool:
        seconds = time.monotonic() - self._since
        most = _BUSY if self._backlog.ran_dry_at > self._since - 1 else _BUSY_WITH_A_BACKLOG
        busy = self._started > most * max(seconds, 1) or self._heard > _BUSY * max(seconds, 1)
        if seconds > 1:
            self._started = self._heard = 0
            self._since += seconds
        return busy
