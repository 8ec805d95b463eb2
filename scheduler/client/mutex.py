"""The distributed lock that `app.lock` gives."""

import asyncio
import inspect
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial, wraps
from typing import Any, ParamSpec, Self, TypeVar, overload

from bson import ObjectId

from scheduler.blocking import Blocking, shielded
from scheduler.errors import InvalidArguments, LockBusy, LockLost, SchedulerError, Unavailable
from scheduler.heartbeat import Lease
from scheduler.model.checks import Key, check_key, is_generator
from scheduler.model.registry import Spec
from scheduler.runtime import Calls, Runtime, process_name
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

    def __init__(self, runtime: Runtime, name: str, *, blocking: bool) -> None:
        super().__init__(runtime, blocking=blocking)
        self._name = name
        self._lease = Lease(name, ObjectId(), 0.0, self._lose)
        self._patience = runtime.settings.operation_timeout.total_seconds()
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
        self._store = await self._helper_store(mutex.HELPER)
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
        lease, lifetime = self._lease, self._runtime.settings.lock_lifetime
        holder = process_name()
        pause, answered = _FIRST_PAUSE, time.monotonic()
        while True:
            lease.renewed = time.monotonic()
            try:
                write = mutex.take(self._store, self._name, lease.token, holder, lifetime)
                won = await shielded(write, blocking=self._blocking)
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
                    freed = await shielded(write, blocking=self._blocking)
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

    def __init__(self, runtime: Runtime, name: Key, wait: Duration, *, blocking: bool) -> None:
        self.name = check_key(name, "A lock's name")
        self._wait = parse_duration(wait).total_seconds()
        self._runtime = runtime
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
            self._hold = _Hold(self._runtime, self.name, blocking=self._blocking)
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


P = ParamSpec("P")
R = TypeVar("R")


class Exclusive:
    """A decorator. The function's own kind decides whether the lock is async or blocking."""

    def __init__(self, runtime: Runtime, name: Key, wait: Duration) -> None:
        if callable(name):
            raise InvalidArguments('Give the lock a name: @app.exclusive("send-emails").')
        self._lock = partial(Lock, runtime, name, wait)
        self._name = self._lock(blocking=False).name

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Callable[P, Coroutine[Any, Any, R | None]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Callable[P, R | None]: ...
    def __call__(self, function: Callable[..., Any], /) -> Callable[..., Any]:
        if isinstance(getattr(function, "_spec", None), Spec):
            raise InvalidArguments("Put @app.exclusive below @app.job, or workers would bypass it.")
        if is_generator(inspect.unwrap(function)):
            raise InvalidArguments(
                "A generator runs after its call has returned. Use app.lock() inside it."
            )

        # Only the entry is guarded: a LockBusy from inside the function is the caller's to see.
        @wraps(function)
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            async with AsyncExitStack() as stack:
                try:
                    await stack.enter_async_context(self._lock(blocking=False))
                except LockBusy:
                    return self._skip()
                return await function(*args, **kwargs)

        @wraps(function)
        def calling(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                try:
                    stack.enter_context(BlockingLock(self._lock(blocking=True)))
                except LockBusy:
                    return self._skip()
                return _finished(function(*args, **kwargs))

        return awaiting if inspect.iscoroutinefunction(function) else calling

    def _skip(self) -> Any:
        log.info("Skipped a call, because the lock %r is held by another", self._name)


def _finished(value: object) -> object:
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidArguments(
            "The function returned a coroutine, which would run without the lock. "
            "Put @app.exclusive directly above the async def."
        )
    return value


class Locking(Calls):
    def lock(self, name: Key, wait: Duration = 0) -> Lock:
        """A cluster-wide lock. Raises `LockBusy` after `wait`, and `LockLost` from its block."""
        return Lock(self._runtime, name, wait, blocking=self._blocking)

    def exclusive(self, name: Key, wait: Duration = 0) -> Exclusive:
        """Hold a lock around each call of a function. If it stays busy, the call returns None."""
        return Exclusive(self._runtime, name, wait)


def blocking_lock(self: Blocking[Any], name: Key, wait: Duration = 0) -> BlockingLock:
    """A cluster-wide lock. Raises `LockBusy` after `wait`, and `LockLost` from its block."""
    return BlockingLock(Locking.lock(self._inner, name, wait))


def blocking_exclusive(self: Blocking[Any], name: Key, wait: Duration = 0) -> Exclusive:
    """Hold a lock around each call of a function. If it stays busy, the call returns None."""
    return Locking.exclusive(self._inner, name, wait)
