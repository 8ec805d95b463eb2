"""The distributed lock that `app.lock` gives."""

import asyncio
import logging
import os
import random
import threading
import time
from contextlib import suppress
from typing import Self

from bson import ObjectId

from scheduler.blocking import Blocking, whole
from scheduler.errors import LockBusy, LockLost, SchedulerError, Unavailable
from scheduler.heartbeat import Lease
from scheduler.model.checks import Key, check_key
from scheduler.runtime import Calls, Core, process_name
from scheduler.store import mutex
from scheduler.store.mongo.driver import step
from scheduler.store.store import Store
from scheduler.when import Duration, parse_duration

log = logging.getLogger("scheduler")


_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.25
_TIDYING = 1.0
"""Seconds that a caller who is already failing spends on freeing the lock."""


class _Hold(Calls):
    """One block's claim on a lock, from the first try to the release."""

    _store: Store

    def __init__(self, core: Core, name: str, *, blocking: bool) -> None:
        super().__init__(core, blocking=blocking)
        self._name = name
        self._lease = Lease(name, ObjectId(), 0.0, self._lose)
        self._patience = core.settings.operation_timeout.total_seconds()
        self._pid = os.getpid()
        self._task = None if blocking else asyncio.current_task()
        self._cancels = self._task.cancelling() if self._task else 0
        self._inside = self._lost = self._interrupted = False

    @property
    def lost(self) -> bool:
        # A process that was frozen can get here before its heartbeat does.
        if self._inside and self._beat.in_doubt(self._lease):
            self._lost = True
        return self._lost

    async def begin(self, wait: float) -> None:
        started = time.monotonic()
        self._store = await self._helper_writer(mutex.HELPER)
        self._beat = await self._heartbeat(mutex.HELPER)
        try:
            won = await self._contend(started + wait)
        except BaseException:
            await self._free(_TIDYING)  # The write may have gone through.
            raise
        if not won:
            waited = f" after {wait:g} s" if wait else ""
            raise LockBusy(f"The lock {self._name!r} is held by another{waited}.")
        self._inside = True
        self._beat.hold(self._lease)

    async def end(self, error: BaseException | None) -> None:
        if self._pid != os.getpid():  # A forked child leaves the block, but its parent holds.
            return
        lost, self._inside = self.lost, False
        self._beat.drop(self._lease)
        only_ours = self._interrupted and self._task and self._task.uncancel() <= self._cancels
        taken_away = await self._free(_TIDYING if lost else self._patience)
        self._lost = lost or taken_away
        if self._lost and (
            error is None or (only_ours and isinstance(error, asyncio.CancelledError))
        ):
            raise LockLost(
                f"The lock {self._name!r} was lost before its block ended: it could not be "
                "renewed in time, or was deleted. Another holder may have run."
            ) from error

    async def _contend(self, deadline: float) -> bool:
        lease, lifetime = self._lease, self._core.settings.lock_lifetime
        holder = process_name()
        pause, answered = _FIRST_PAUSE, time.monotonic()
        while True:
            lease.renewed = time.monotonic()
            try:
                write = mutex.take(self._store, self._name, lease.token, holder, lifetime)
                won = await whole(write, blocking=self._blocking)
                if won and self._beat.in_doubt(lease):
                    raise Unavailable("MongoDB took most of lock_lifetime to grant a lock.")
            except Unavailable:
                if time.monotonic() >= max(deadline, answered + self._patience):
                    raise
            else:
                answered = time.monotonic()
                if won or answered >= deadline:
                    return won
            await self._store.driver.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _free(self, seconds: float) -> bool:
        """Release the lock, or else leave it to expire. True if it proved not to be ours."""
        deadline, first = time.monotonic() + seconds, True
        while True:
            try:
                with self._store.driver.within(max(deadline - time.monotonic(), _LONGEST_PAUSE)):
                    write = mutex.free(self._store, self._name, self._lease.token)
                    freed = await whole(write, blocking=self._blocking)
            except SchedulerError as error:
                if not isinstance(error, Unavailable) or time.monotonic() >= deadline:
                    log.warning("The lock %r is left to expire. %s", self._name, error)
                    return False
            else:
                return first and not freed  # A try whose reply was lost may have freed it.
            first = False
            await self._store.driver.sleep(_LONGEST_PAUSE / 5)

    def _lose(self, _: object) -> None:
        if self._inside:
            self._lost = True
            if self._task:
                with suppress(RuntimeError):  # The loop has closed.
                    self._task.get_loop().call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        if self._task and self._inside and not self._interrupted:
            self._interrupted = self._task.cancel()


class Lock:
    """A lock that one block in the whole cluster holds at a time. Enter it with `async with`."""

    _hold: _Hold

    def __init__(self, core: Core, name: Key, wait: Duration, *, blocking: bool) -> None:
        self.name = check_key(name, "A lock's name")
        self._wait = parse_duration(wait).total_seconds()
        self._core = core
        self._blocking = blocking
        self._in_use = threading.Lock()

    @property
    def lost(self) -> bool:
        """Whether another may hold the lock by now. Once true, it stays so for this block."""
        return hasattr(self, "_hold") and self._hold.lost

    async def __aenter__(self) -> Self:
        if not self._in_use.acquire(blocking=False):
            raise SchedulerError(
                f"This lock object is in use. Call lock({self.name!r}) anew for each block."
            )
        try:
            self._hold = _Hold(self._core, self.name, blocking=self._blocking)
            await self._hold.begin(self._wait)
        except BaseException:
            self._in_use.release()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            await self._hold.end(error)
        finally:
            self._in_use.release()


class BlockingLock(Blocking[Lock]):
    """The same lock, for `with`. Its block cannot be interrupted, so it has to look at `lost`."""

    @property
    def name(self) -> str:
        return self._inner.name

    @property
    def lost(self) -> bool:
        return self._inner.lost

    def __enter__(self) -> Self:
        step(self._inner.__aenter__())
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        step(self._inner.__aexit__(kind, error, trace))
