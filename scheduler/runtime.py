"""The state that all calls of one app share, and the base class of those calls."""

import os
import socket
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from bson import ObjectId
from pydantic import SecretStr

from scheduler.blocking import run_blocking
from scheduler.errors import InvalidArguments, Unavailable
from scheduler.heartbeat import Heartbeat
from scheduler.logs import log
from scheduler.model.clock import Clock
from scheduler.model.registry import Registry
from scheduler.model.transitions import NOT_KEPT
from scheduler.settings import Settings
from scheduler.store import definitions, dependencies, expire
from scheduler.store.mongo.connections import Connections, check_session, must_create_inside
from scheduler.store.mongo.index_builder import IndexBuilder
from scheduler.store.mongo.indexes import FOR_RUNNING, job_indexes
from scheduler.store.mongo.ownership import Ownership
from scheduler.store.store import Store

# Seconds to cache the definition of a name that workers have, or have not, published.
_REMEMBER_KNOWN = 5.0
_REMEMBER_UNKNOWN = 0.1
_MAX_REMEMBERED = 10_000


def process_name(prefix: str | None = None) -> str:
    """The name of this process, as stored in the locks that it holds."""
    return f"{prefix or socket.gethostname()}-{os.getpid()}"


class Runtime:
    """One app's settings, clock, definitions and connections, for `app` and `app.sync`."""

    def __init__(self, settings: Settings, clock: Clock, database: Any = None) -> None:
        self.settings = settings
        self.clock = clock
        self.registry = Registry(settings)
        self._connections = Connections(settings, clock, database)
        self.before_use: Callable[[], None] | None = None
        """Called before each use of the configured database, so that it can redirect the app."""
        self.wakers: set[Callable[[str, datetime], None]] = set()
        """Tells this process's workers about a new job, so that they need not wait for a poll."""
        self.pausers: set[Callable[[str, bool], None]] = set()
        """Tells this process's workers that a name was paused or resumed."""
        self.heartbeats: weakref.WeakSet[Heartbeat] = weakref.WeakSet()
        self.ownership = Ownership()
        self.indexed = False
        self._published: dict[str, tuple[float, definitions.Published | None]] = {}

    @property
    def connections(self) -> Connections:
        if before_use := self.before_use:
            before_use()
        return self._connections

    @connections.setter
    def connections(self, connections: Connections) -> None:
        self._connections = connections

    @contextmanager
    def redirected(self, url: str, database: str) -> Iterator[None]:
        """Use another database, and a clock that may be moved, for the length of a test."""
        before = vars(self).copy()
        where = {"mongo_url": SecretStr(url), "database": database}
        self.settings, self.clock = self.settings.model_copy(update=where), Clock()
        self.connections = Connections(self.settings, self.clock)
        self.ownership, self.indexed, self._published = Ownership(), False, {}
        self.before_use = None
        try:
            yield
        finally:
            run_blocking(self.connections.close(blocking=True))
            vars(self).update(before)

    def wake(self, name: str, at: datetime) -> None:
        for waker in tuple(self.wakers):
            waker(name, at)

    async def keep_of(self, store: Store) -> definitions.KeepOf:
        """How long the ended jobs of each name are kept."""
        return await definitions.keep_of(store, self.registry.specs, self.settings.keep)

    async def published_priority(self, store: Store, name: str) -> int | None:
        """The priority that workers have published for a name, or None if none has."""
        is_first = name not in self._published
        entry = await self._published_as(store, name)
        if entry is None and is_first:
            log.warning("No worker has defined the job %r. It stays queued until one does.", name)
        return entry.priority if entry else None

    async def expiry_defaults(self, store: Store, name: str) -> expire.Defaults:
        if definition := self.registry.specs.get(name) or await self._published_as(store, name):
            return expire.Defaults(definition.expires, definition.keep)
        return expire.Defaults(None, self.settings.keep)

    async def check_kept(self, store: Store, name: str, use: str) -> None:
        """Refuse a `use` that needs a job after its end, if the job's definition has `keep=0`."""
        definition = self.registry.specs.get(name) or await self._published_as(store, name)
        if definition and definition.keep == NOT_KEPT:
            raise InvalidArguments(
                f'{use} needs a job that is kept, and "{name}" has keep=0: its jobs are deleted '
                "as they succeed. Give its definition a longer keep."
            )

    async def _published_as(self, store: Store, name: str) -> definitions.Published | None:
        until, entry = self._published.get(name, (0.0, None))
        if time.monotonic() < until:
            return entry
        entry = (await definitions.published(store, name)).get(name)
        if len(self._published) >= _MAX_REMEMBERED:
            self._published.clear()
        seconds = _REMEMBER_KNOWN if entry else _REMEMBER_UNKNOWN
        self._published[name] = time.monotonic() + seconds, entry
        return entry


class Calls:
    """The base of each group of calls. It gives them a store, async or blocking."""

    def __init__(self, runtime: Runtime, *, blocking: bool) -> None:
        self._runtime = runtime
        self._blocking = blocking

    async def _unchecked_store(self) -> Store:
        """The store, without checking that its collections are not another program's."""
        return await self._runtime.connections.store(blocking=self._blocking)

    async def _read_store(self) -> Store:
        store, ownership = await self._unchecked_store(), self._runtime.ownership
        if not ownership.checked:
            await ownership.check(store)
        return store

    async def _timed_store(self) -> Store:
        """The store, with a clock that agrees with the database's."""
        store = await self._read_store()
        if store.clock.stale:
            await store.align_clock()
        return store

    async def _helper_store(self, helper: str) -> Store:
        """The store for writes to a helper collection, which need none of the jobs' indexes."""
        store = await self._timed_store()
        await self._runtime.ownership.check_helper(store, helper)
        return store

    async def _write_store(self, session: Any = None, needs: Sequence[str] = FOR_RUNNING) -> Store:
        """The store for writes to jobs, in the caller's session, with the indexes in `needs`."""
        runtime, store = self._runtime, await self._unchecked_store()
        if session is not None:
            check_session(session, blocking=self._blocking)
        builder = (
            None if runtime.indexed and not store.driver.missed_index else IndexBuilder.of(store)
        )
        if checked := builder is not None and builder.may_start and not builder.complete:
            # Also after an earlier read: another program may have created the collection since.
            await runtime.ownership.check(store)
        await self._timed_store()
        target = store if session is None else await runtime.connections.in_session(store, session)
        if builder is None:
            return target
        if checked and session is not None and await must_create_inside(store, session):
            # `indexed` stays unset, because an aborted transaction would undo the indexes.
            await target.jobs.create_indexes(list(job_indexes(store).values()))
            return target
        if checked:
            builder.start()
        await builder.wait_for(needs)
        runtime.indexed = builder.complete
        return target

    async def _resolve_dependencies(
        self, store: Store, ids: Sequence[ObjectId], *, with_descendants: bool = False
    ) -> bool:
        """Resolve these jobs, so that the caller need not wait for a worker to do it."""
        runtime = self._runtime
        # A transaction cannot see concurrent changes, so it leaves this to the workers.
        if store.driver.session is None:
            with suppress(Unavailable):
                if with_descendants:
                    ids = await dependencies.with_descendants(store, ids)
                resolver = dependencies.Resolver(runtime.wake, partial(runtime.keep_of, store))
                return await dependencies.resolve(store, resolver, ids)
        return False

    async def _heartbeat(self, helper: str | None = None) -> Heartbeat:
        """The heartbeat that renews this process's locks on jobs, or in a helper collection."""
        connections, lifetime = self._runtime.connections, self._runtime.settings.lock_lifetime
        store = await (self._read_store() if self._blocking else connections.for_heartbeat())
        heartbeat = store.shared(
            f"heartbeat {helper}",
            lambda: Heartbeat(store, store.helper(helper) if helper else store.jobs, lifetime),
        )
        self._runtime.heartbeats.add(heartbeat)
        return heartbeat
