"""Opens and closes clients: a blocking one for each process, an async one for each event loop.

It also checks the databases and sessions that callers pass. A write in a caller's transaction goes
through that session's own client.
"""

import asyncio
import os
import re
import sys
import threading
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import pymongo
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.driver_info import DriverInfo
from pymongo.errors import PyMongoError
from pymongo.synchronous.client_session import ClientSession
from pymongo.synchronous.database import Database

from scheduler.blocking import run_blocking
from scheduler.errors import InvalidArguments, InvalidSettings, SchedulerError
from scheduler.model.clock import Clock
from scheduler.model.redact import redact
from scheduler.settings import Settings
from scheduler.store.mongo.driver import Driver
from scheduler.store.mongo.latency import Latency
from scheduler.store.mongo.ownership import ensure_expiry, uuid_of
from scheduler.store.mongo.supported import check_hosts
from scheduler.store.store import Store

DURABLE = pymongo.WriteConcern(w="majority", j=True)
_NAME = "mongo-scheduler"
# With no idle time, pymongo keeps every connection that a burst has opened.
_DEFAULTS = {"appName": _NAME, "maxIdleTimeMS": 60_000}


class Connections:
    """Gives each call a store on the right client, which it opens when first needed."""

    def __init__(self, settings: Settings, clock: Clock, database: Any = None) -> None:
        """`database` is the caller's own, and is never closed here.

        A blocking database serves the blocking calls, and an async one serves the async calls.
        """
        self._database = database
        self._database_blocks = None if database is None else database_blocks(database)
        self._settings = settings
        self._clock = clock
        self.latency = Latency(settings.operation_timeout.total_seconds())
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._blocking: Store | None = None
        self._given: Store | None = None
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[Store, AsyncGenerator[None]]] = {}

    def fresh(self) -> "Connections":
        """New connections to the same database, which can be closed separately from these."""
        return Connections(self._settings, self._clock, self._database)

    def with_settings(self, settings: Settings) -> "Connections":
        """New connections by other settings. Unless those have a URL, the given database stays."""
        has_url = "mongo_url" in settings.model_fields_set
        return Connections(settings, self._clock, None if has_url else self._database)

    async def store(self, *, blocking: bool) -> Store:
        if self._pid != os.getpid():  # A client cannot be used after a fork.
            self._reset()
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
        """A blocking store if possible, so that locks are renewed while the event loop is busy."""
        if is_motor(self._database, "Database"):
            given = await self.store(blocking=False)
            delegate = self._database.delegate
            return given.shared("blocking", lambda: self._store_on(delegate, True, DURABLE))
        return await self.store(blocking=self.can_block)

    @property
    def can_block(self) -> bool:
        """False if the app has nothing but an async client of pymongo."""
        motor = is_motor(self._database, "Database")
        return motor or self._database_blocks is not False or self._has_url

    async def in_session(self, store: Store, session: Any) -> Store:
        return await _join_session(store, session, own_client_only=store is self._given)

    async def check_one_cluster(self) -> None:
        """Refuse a `mongo_url` that names another MongoDB than the caller's database is on.

        Call it once the workers' collection exists. Both clients must see the same UUID for it.
        """
        if self._database is None or not self._has_url:
            return
        store, blocking = await self.store(blocking=False), await self.store(blocking=True)
        workers = store.helper("workers").name
        try:
            with store.driver.within(2):
                other = await asyncio.to_thread(run_blocking, uuid_of(blocking, workers))
                differs = other != await uuid_of(store, workers)
        except SchedulerError:
            return  # The calls that use that client will report it.
        if differs:
            raise InvalidSettings(
                "mongo_url names another MongoDB than the database that Scheduler was given, so "
                "async and blocking calls would not see the same jobs. Give both the same cluster."
            )

    @property
    def borrowed(self) -> bool:
        """Whether only the caller's database reaches MongoDB, and the settings alone do not."""
        return self._database is not None and not self._has_url

    @property
    def _has_url(self) -> bool:
        return "mongo_url" in self._settings.model_fields_set

    async def close(self, *, blocking: bool) -> None:
        """Close the blocking client and, from async code, this loop's client too."""
        if self._pid != os.getpid():
            self._reset()
        store, self._blocking = self._blocking, None
        if store:
            with pymongo.timeout(1):
                store.driver.database.client.close()
        if not blocking and (entry := self._by_loop.get(asyncio.get_running_loop())):
            await entry[1].aclose()

    async def _until_loop_ends(
        self, loop: asyncio.AbstractEventLoop, store: Store
    ) -> AsyncGenerator[None]:
        """Close the client when its loop ends. A loop finalizes its generators before it closes."""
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
        if self.borrowed:
            raise InvalidSettings(
                f"This scheduler was given {'an async' if blocking else 'a blocking'} database. "
                f"For {'app.sync' if blocking else 'async calls and workers'}, also set mongo_url."
            )
        kind: Any = pymongo.MongoClient if blocking else pymongo.AsyncMongoClient
        try:
            url = settings.mongo_url.get_secret_value()
            client = kind(url, connect=False, **_client_options(url))
        except (PyMongoError, ValueError, OSError) as error:
            raise InvalidSettings(f"mongo_url cannot be used: {redact(str(error))}") from None
        concern = _write_concern(client.write_concern.document)
        return self._store_on(client[settings.database_name], blocking, concern)

    def _store_on(self, database: Any, blocking: bool, concern: pymongo.WriteConcern) -> Store:
        check_hosts(host for host, _ in database.client.topology_description.server_descriptions())
        timeout = self._settings.operation_timeout.total_seconds()
        driver = Driver(
            database,
            blocking=blocking,
            timeout=timeout,
            write_concern=concern,
            latency=self.latency,
        )
        return Store(driver, self._settings.collection, self._clock)


def _client_options(url: str) -> dict[str, Any]:
    """The options for our own clients. Those that the URL gives are left to it."""
    given = {option.partition("=")[0] for option in re.split("[&;]", url.lower().partition("?")[2])}
    options = {name: value for name, value in _DEFAULTS.items() if name.lower() not in given}
    return options | {"driver": DriverInfo(_NAME)}


def _write_concern(in_url: dict[str, Any]) -> pymongo.WriteConcern:
    """Majority and journaled, unless the URL sets those options."""
    return pymongo.WriteConcern(**DURABLE.document | in_url)


async def _join_session(store: Store, session: Any, *, own_client_only: bool) -> Store:
    """A store for the same collections as `store`, whose operations run in `session`."""
    ours, client = store.driver, session.client
    driver = Driver(
        client[ours.database.name],
        blocking=ours.blocking,
        timeout=ours.timeout,
        write_concern=ours.write_concern,
        latency=ours.latency,
    )
    joined = Store(driver, store.jobs.name, store.clock)
    checked: weakref.WeakValueDictionary[int, Any]
    checked = store.shared("clients", weakref.WeakValueDictionary)
    if client is not ours.database.client and id(client) not in checked:
        if own_client_only:
            raise InvalidArguments(
                "This session is from another client than the scheduler's database. "
                "Start it from that database's client."
            )
        # Create a collection. Two clients of the same MongoDB see the same UUID for it.
        await ensure_expiry(store, "workers")
        workers = store.helper("workers").name
        if await uuid_of(store, workers) != await uuid_of(joined, workers):
            raise InvalidArguments(
                "This session is from a client of another MongoDB than mongo_url, "
                "so no worker would see its jobs."
            )
        checked[id(client)] = client
    driver.session = session
    return joined


async def must_create_inside(store: Store, session: Any) -> bool:
    """Whether the jobs collection has to be created in the caller's transaction.

    A transaction cannot write to a collection that was created outside it after it began.
    """
    return may_create_collections(session) and await uuid_of(store, store.jobs.name) is None


def is_motor(value: object, kind: str) -> bool:
    # Check the class, because a Motor object returns a value for any attribute. Do not import
    # Motor: a caller that has a Motor object has already imported it.
    motor = sys.modules.get("motor.motor_asyncio")
    return motor is not None and isinstance(value, getattr(motor, f"AsyncIOMotor{kind}"))


def database_blocks(database: object) -> bool:
    if isinstance(database, Database | AsyncDatabase) or is_motor(database, "Database"):
        return isinstance(database, Database)
    raise InvalidSettings(
        "Scheduler takes a MongoDB URL, or a database of pymongo or Motor such as "
        f'client["shop"], not a {type(database).__name__}.'
    )


def check_session(session: object, *, blocking: bool) -> None:
    if not (
        isinstance(session, ClientSession | AsyncClientSession)
        or is_motor(session, "ClientSession")
    ):
        raise InvalidArguments(
            f"session must be a session of pymongo or Motor, not a {type(session).__name__}."
        )
    if isinstance(session, ClientSession) != blocking:
        call = "await app.now(...)" if blocking else "app.sync.now(...)"
        kind = "async" if blocking else "blocking"
        raise InvalidArguments(f"This session is {kind}, so it needs a call like {call}.")
    if getattr(session, "has_ended", False):
        raise InvalidArguments("This session has ended.")


def may_create_collections(session: Any) -> bool:
    """Whether a transaction has begun, with a read concern that allows creating collections."""
    if not session.in_transaction:
        return False
    # pymongo has no public way to read a transaction's state or its read concern.
    transaction = (session.delegate if is_motor(session, "ClientSession") else session)._transaction
    level = transaction.opts.read_concern.level
    return not transaction.starting() and level in (None, "local")


def hasten_exit() -> None:
    """Keep a short-lived process from waiting 0.5 s for the driver's threads when it exits."""
    pymongo.common.MIN_HEARTBEAT_INTERVAL = 0.03
    pymongo.common.SERVER_MONITORING_MODE = "poll"
