"""The collections of one scheduler, on one connection."""

import time

from scheduler.clock import Clock
from scheduler.codec import BSON
from scheduler.store.driver import Collection, Driver


class Store:
    def __init__(self, driver: Driver, collection: str, clock: Clock) -> None:
        self.driver = driver
        self.clock = clock
        self.jobs = Collection(driver, collection)

    def helper(self, suffix: str) -> Collection:
        return Collection(self.driver, f"{self.jobs.name}_{suffix}")

    async def align_clock(self) -> None:
        # Twice, because a reading that had to wait for a connection says little.
        for _ in range(2):
            sent = time.monotonic()
            reply = await self.driver.call(
                self.driver.database.command, "hello", codec_options=BSON
            )
            self.clock.align(reply["localTime"], sent, time.monotonic())
