"""What an app's async and blocking interfaces share."""

import logging
import time
from collections.abc import Callable
from datetime import datetime

from scheduler.clock import Clock
from scheduler.registry import Registry
from scheduler.settings import Settings
from scheduler.store import catalog
from scheduler.store.connections import Connections
from scheduler.store.indexes import ensure_indexes
from scheduler.store.store import Store

log = logging.getLogger("scheduler")

_REMEMBER_KNOWN = 5.0
_REMEMBER_UNKNOWN = 0.1
_MAX_REMEMBERED = 10_000


class Core:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock
        self.registry = Registry(settings)
        self.connections = Connections(settings, clock)
        self.wakers: set[Callable[[str, datetime], None]] = set()
        """This process's workers, told of a new job so that they need not wait for a poll."""
        self.indexed = False
        self._priorities: dict[str, tuple[float, int | None]] = {}

    def wake(self, name: str, at: datetime) -> None:
        for waker in tuple(self.wakers):
            waker(name, at)

    async def priority_of(self, store: Store, name: str) -> int | None:
        """The definition's priority, from here or as workers published it. None if none has."""
        if spec := self.registry.specs.get(name):
            return spec.priority
        until, priority = self._priorities.get(name, (0.0, None))
        if time.monotonic() < until:
            return priority
        entry = (await catalog.published(store, name)).get(name)
        if entry is None and not until:
            log.warning("No worker has defined the job %r. It stays queued until one does.", name)
        if len(self._priorities) >= _MAX_REMEMBERED:
            self._priorities.clear()
        priority = entry.priority if entry else None
        seconds = _REMEMBER_KNOWN if entry else _REMEMBER_UNKNOWN
        self._priorities[name] = time.monotonic() + seconds, priority
        return priority


class Calls:
    """The base of each group of calls: an app, through one kind of driver."""

    def __init__(self, core: Core, *, blocking: bool) -> None:
        self._core = core
        self._blocking = blocking

    async def _reader(self) -> Store:
        return await self._core.connections.store(blocking=self._blocking)

    async def _writer(self) -> Store:
        core, store = self._core, await self._reader()
        if not core.indexed:
            await ensure_indexes(store)
            core.indexed = True
        if core.clock.stale:
            await store.align_clock()
        return store
