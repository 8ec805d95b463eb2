"""The collections of one scheduler, on one connection."""

import copy
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from pymongo import ReadPreference

from scheduler.model.clock import Clock
from scheduler.model.codec import BSON
from scheduler.store.expiry_rules import Expiring
from scheduler.store.mongo.driver import Collection, Driver
from scheduler.store.mongo.skip_locked import SkipLocked
from scheduler.store.mongo.supported import check_wire_version

T = TypeVar("T")

_JITTER = 0.003
"""Seconds by which the round trips to a near server may differ."""


class Store:
    def __init__(self, driver: Driver, collection: str, clock: Clock) -> None:
        self.driver = driver
        self.clock = clock
        self.jobs = Collection(driver, collection)
        self.skip_locked = SkipLocked(driver, self.jobs)
        self.expiring = Expiring()
        self.topology = "standalone server"
        """Or `replica set` or `sharded`, once the clock has been aligned."""
        self._shared: dict[str, Any] = {}

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """One object for all callers on this connection, and so never one from before a fork."""
        found: T | None = self._shared.get(name)
        return self._shared.setdefault(name, make()) if found is None else found

    def helper(self, suffix: str) -> Collection:
        return self.shared(suffix, lambda: Collection(self.driver, f"{self.jobs.name}_{suffix}"))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator["Store"]:
        """A store whose calls are in a new transaction. Unless it is committed, it is aborted."""
        driver = copy.copy(self.driver)
        driver.session = session = await driver.settled(driver.database.client.start_session())
        try:
            await driver.settled(
                session.start_transaction(
                    write_concern=driver.write_concern, read_preference=ReadPreference.PRIMARY
                )
            )
            yield Store(driver, self.jobs.name, self.clock)
        finally:
            with driver.within(driver.timeout):
                await driver.settled(session.end_session())

    async def align_clock(self) -> None:
        round_trip = self.driver.latency.round_trip
        for _ in range(2):
            sent = time.monotonic()
            reply = await self.driver.call(
                self.driver.database.command, "hello", codec_options=BSON
            )
            check_wire_version(reply["maxWireVersion"])
            self.clock.align(reply["localTime"], sent, received := time.monotonic())
            # A slow reading may have waited for a connection, so it is repeated.
            if received - sent < 2 * round_trip.seconds + _JITTER:
                break
        round_trip.add(received - sent)
        if reply.get("msg") == "isdbgrid":
            self.topology = "sharded"
        elif "setName" in reply:
            self.topology = "replica set"

    async def server_version(self) -> str:
        """Call this after `align_clock`, which has refused any server before 7.0."""
        if self.driver.strict:  # The Stable API does not tell the version.
            return "7.0 or newer"
        return str((await self.driver.call(self.driver.database.command, "buildInfo"))["version"])
