"""Lets workers that flood on one name lock their batches in turn.

At the same time they would pick the same jobs, and collide on each. A turn only saves work: a
worker that does not get one goes ahead all the same.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from bson import ObjectId

from scheduler.store import mutex
from scheduler.store.store import Store

_CONTESTED_FOR = 2.0
_LONGEST = timedelta(seconds=0.3)


class Turns:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._lock = {"batch": name}  # Users' locks are named by text.
        self._contested_until = 0.0

    def contested(self) -> None:
        self._contested_until = time.monotonic() + _CONTESTED_FOR

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        began, token = time.monotonic(), ObjectId()
        if began > self._contested_until:
            yield
            return
        while not await mutex.take(self._store, self._lock, token, "", _LONGEST):
            self.contested()
            if time.monotonic() - began > _LONGEST.total_seconds():
                break
            await asyncio.sleep(random.uniform(0.01, 0.04))
        yield
        await mutex.free(self._store, self._lock, token)
