"""Opens and closes clients: a blocking one for each process, an async one for each event loop."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import pymongo
from pymongo.errors import PyMongoError

from scheduler.errors import InvalidSettings
from scheduler.model.clock import Clock
from scheduler.model.redact import redact
from scheduler.settings import Settings
from scheduler.store import sessions
from scheduler.store.kinds import database_blocks, is_motor
from scheduler.store.mongo.driver import Driver
from scheduler.store.store import Store

DURABLE = pymongo.WriteConcern(w="majority", j=True)


def hasten_exit() -> None:
    """For a process that lives a moment, whose exit would wait 0.5 s for the driver's threads."""
    pymongo.common.MIN_HEARTBEAT_INTERVAL = 0.03
    pymongo.common.SERVER_MONITORING_MODE = "poll"


class Connections:
    def __init__(self, settings: Settings, clock: Clock, database: Any = None) -> None:
        """`database` is the caller's own. It serves the calls of its kind, and is never closed."""
        self._database = database
        self._database_blocks = None if database is None else database_blocks(database)
        self._settings = settings
        self._clock = clock
        self._forget()

    def _forget(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._blocking: Store | None = None
        self._given: Store | None = None
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[Store, AsyncGenerator[None]]] = {}

    def fresh(self) -> "Connections":
        """Connections to the same database, which close on their own."""
        return Connections(self._settings, self._clock, self._database)

    async def store(self, *, blocking: bool) -> Store:
        if self._pid != os.getpid():  # No client survives a fork.
            self._forget()
        if blocking is self._database_blocks:
            self._given = self._given or self._store_on(self._database, blocking, DURABLE)
            return self._given
        if blocking:
            if self._blocking is None:
                with self._lock:
                    self._blocking = self._blocking or self._open(blocking=True)
            return self._blocking
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for closed in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(closed, None)
            store = self._open(blocking=False)
            lifetime = self._until_loop_ends(loop, store)
            self._by_loop[loop] = store, lifetime
            await anext(lifetime)
        return self._by_loop[loop][0]

    async def for_heartbeat(self) -> Store:
        """A blocking store wherever there is one, so that a busy event loop costs no lock."""
        if is_motor(self._database, "Database"):
            given = await self.store(blocking=False)
            delegate = self._database.delegate
            return given.shared("blocking", lambda: self._store_on(delegate, True, DURABLE))
        return await self.store(blocking=self._database_blocks is not False or self._has_url)

    async def in_session(self, store: Store, session: Any) -> Store:
        return await sessions.join(store, session, own_client_only=store is self._given)

    @property
    def _has_url(self) -> bool:
        return "mongo_url" in self._settings.model_fields_set

    async def close(self, *, blocking: bool) -> None:
        """Close the blocking client and, from async code, this loop's client too."""
        if self._pid != os.getpid():
            self._forget()
        store, self._blocking = self._blocking, None
        if store:
            with pymongo.timeout(1):
                store.driver.database.client.close()
        if not blocking and (entry := self._by_loop.get(asyncio.get_running_loop())):
            await entry[1].aclose()

    async def _until_loop_ends(
        self, loop: asyncio.AbstractEventLoop, store: Store
    ) -> AsyncGenerator[None]:
        """A loop finalizes its generators before it closes: the last chance to close its client."""
        pid = os.getpid()
        try:
            yield
        finally:
            if pid == os.getpid():
                self._by_loop.pop(loop, None)
                with suppress(PyMongoError), pymongo.timeout(1):
                    await store.driver.database.client.close()

    def _open(self, *, blocking: bool) -> Store:
        settings = self._settings
        if self._database is not None and not self._has_url:
            raise InvalidSettings(
                f"This scheduler was given {'an async' if blocking else 'a blocking'} database. "
                f"For {'app.sync' if blocking else 'async calls and workers'}, also set mongo_url."
            )
        kind: Any = pymongo.MongoClient if blocking else pymongo.AsyncMongoClient
        try:
            client = kind(settings.mongo_url.get_secret_value(), connect=False)
        except (PyMongoError, ValueError, OSError) as error:
            raise InvalidSettings(f"mongo_url cannot be used: {redact(str(error))}") from None
        concern = _write_concern(client.write_concern.document)
        return self._store_on(client[settings.database_name], blocking, concern)

    def _store_on(self, database: Any, blocking: bool, concern: pymongo.WriteConcern) -> Store:
        timeout = self._settings.operation_timeout.total_seconds()
        driver = Driver(database, blocking=blocking, timeout=timeout, write_concern=concern)
        return Store(driver, self._settings.collection, self._clock)


def _write_concern(in_url: dict[str, Any]) -> pymongo.WriteConcern:
    """Majority and journaled, but for what the URL spells out."""
    return pymongo.WriteConcern(**DURABLE.document | in_url)
