"""Distributed locks for users' code: `app.lock` and `@app.exclusive`."""

import asyncio
import inspect
import os
import random
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial, wraps
from typing import Any, ParamSpec, Self, TypeVar, overload

from bson import ObjectId

from scheduler.blocking import Blocking, run_blocking, shielded
from scheduler.errors import InvalidArguments, LockBusy, LockLost, SchedulerError, Unavailable
from scheduler.heartbeat import Lease
from scheduler.logs import log
from scheduler.model.checks import Key, check_key, is_generator
from scheduler.model.registry import Spec
from scheduler.runtime import Calls, Runtime, process_name
from scheduler.store import mutex
from scheduler.store.mongo.driver import answer_limit
from scheduler.store.store import Store
from scheduler.when import Duration, parse_duration

_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.25
_CLEANUP_TIMEOUT = 1.0
"""Seconds to spend on freeing the lock when the caller is about to get an error anyway."""


P = ParamSpec("P")
R = TypeVar("R")


class MutexCalls(Calls):
    def lock(self, name: Key, wait: Duration = 0) -> "Lock":
        """Return a lock that only one block in the whole cluster holds at a time.

        Enter it with `async with`, and call `lock()` again for each block. It needs no worker, is
        renewed while it is held, and is not reentrant.

        Args:
            name: Text of up to 1,000 characters, an int, an `ObjectId` or a `UUID`.
            wait: How long to keep trying. The default tries once.

        Raises:
            LockBusy: On entering the block, if the lock is still taken after `wait`.
            Unavailable: On entering the block, if MongoDB has not answered by the end of `wait`.
            LockLost: From the block, if the lock could not be renewed or was deleted.
        """
        return Lock(self._runtime, name, wait, blocking=self._blocking)

    def exclusive(self, name: Key, wait: Duration = 0) -> "Exclusive":
        """Return a decorator that holds a lock during each call of an async or plain function.

        If the lock stays busy, the call is skipped and returns None. Put it below `@app.job`.

        Args:
            name: The lock's name, as for `lock`.
            wait: How long to keep trying. The default tries once.

        Raises:
            InvalidArguments: It decorates a generator, or stands above `@app.job`.
            LockLost: From the call, if the lock could not be renewed or was deleted.
        """
        return Exclusive(self._runtime, name, wait)


def blocking_lock(self: Blocking[Any], name: Key, wait: Duration = 0) -> "BlockingLock":
    """The blocking form of `Scheduler.lock`. Enter it with `with`."""
    return BlockingLock(MutexCalls.lock(self._inner, name, wait))


def blocking_exclusive(self: Blocking[Any], name: Key, wait: Duration = 0) -> "Exclusive":
    """The same as `Scheduler.exclusive`."""
    return MutexCalls.exclusive(self._inner, name, wait)


class Lock:
    """A lock that one block in the whole cluster holds at a time. Enter it with `async with`.

    If the lock is lost, the block is cancelled at its current `await` and raises `LockLost`.
    """

    _hold: "_Hold"

    def __init__(self, runtime: Runtime, name: Key, wait: Duration, *, blocking: bool) -> None:
        self.name = check_key(name, "A lock's name")
        """The lock's name, as text."""
        self._wait = parse_duration(wait).total_seconds()
        self._runtime = runtime
        self._blocking = blocking
        self._in_use = threading.Lock()

    @property
    def lost(self) -> bool:
        """Whether someone else may hold the lock. Once true, it stays true for this block."""
        return hasattr(self, "_hold") and self._hold.lost

    async def __aenter__(self) -> Self:
        if not self._in_use.acquire(blocking=False):
            raise SchedulerError(
                f"This lock object is in use. Call lock({self.name!r}) again for each block."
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
    """The lock of `app.sync.lock`. Enter it with `with`.

    A blocking block cannot be interrupted, so a long loop should look at `lost`. If the lock was
    lost, leaving the block raises `LockLost`.
    """

    @property
    def name(self) -> str:
        """The lock's name, as text."""
        return self._inner.name

    @property
    def lost(self) -> bool:
        """Whether someone else may hold the lock. Once true, it stays true for this block."""
        return self._inner.lost

    def __enter__(self) -> Self:
        run_blocking(self._inner.__aenter__())
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        run_blocking(self._inner.__aexit__(kind, error, trace))


class Exclusive:
    """The decorator of `app.exclusive`. An async function gets an async lock."""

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

        # Catch LockBusy only on entry. If the function raises it, the caller must see it.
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
                return _refuse_coroutine(function(*args, **kwargs))

        return awaiting if inspect.iscoroutinefunction(function) else calling

    def _skip(self) -> Any:
        log.info("Skipped a call, because the lock %r is held by another", self._name)


def _refuse_coroutine(value: object) -> object:
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidArguments(
            "The function returned a coroutine, which would run without the lock. "
            "Put @app.exclusive directly above the async def."
        )
    return value


class _Hold(Calls):
    """One use of a lock, from the first try to take it until its release."""

    _store: Store

    def __init__(self, runtime: Runtime, name: str, *, blocking: bool) -> None:
        super().__init__(runtime, blocking=blocking)
        self._name = name
        self._lease = Lease(name, ObjectId(), 0.0, self._on_lost)
        self._timeout = runtime.settings.operation_timeout.total_seconds()
        self._pid = os.getpid()
        self._task = None if blocking else asyncio.current_task()
        self._earlier_cancels = self._task.cancelling() if self._task else 0
        self._inside = self._lost = self._interrupted = False

    @property
    def lost(self) -> bool:
        # After a freeze, this code may run before the heartbeat notices that the lease expired.
        if self._inside and self._renewer.in_doubt(self._lease):
            self._lost = True
        return self._lost

    async def begin(self, wait: float) -> None:
        started = time.monotonic()
        limit = answer_limit(wait)
        with (await self._unchecked_store()).driver.within(limit):
            self._store = await self._helper_store(mutex.HELPER)
        self._renewer = await self._heartbeat(mutex.HELPER)
        try:
            won = await self._try_until(started + wait, started + (limit or self._timeout))
        except BaseException as error:  # The write may have gone through.
            in_a_hurry = limit and isinstance(error, Unavailable)
            await self._free(0 if in_a_hurry else _CLEANUP_TIMEOUT)
            raise
        if not won:
            waited = f" after {wait:g} s" if wait else ""
            raise LockBusy(f"The lock {self._name!r} is held by another{waited}.")
        self._inside = True
        self._renewer.hold(self._lease)

    async def end(self, error: BaseException | None) -> None:
        if self._pid != os.getpid():  # A forked child must not free its parent's lock.
            return
        lost, self._inside = self.lost, False
        self._renewer.drop(self._lease)
        only_our_cancel = (
            self._interrupted and self._task and self._task.uncancel() <= self._earlier_cancels
        )
        was_taken = await self._free(_CLEANUP_TIMEOUT if lost else self._timeout)
        self._lost = lost or was_taken
        if self._lost and (
            error is None or (only_our_cancel and isinstance(error, asyncio.CancelledError))
        ):
            raise LockLost(
                f"The lock {self._name!r} was lost before its block ended: it could not be "
                "renewed in time, or was deleted. Another holder may have run."
            ) from error

    async def _try_until(self, deadline: float, answer_by: float) -> bool:
        """Try until `deadline` while the lock is busy, and until `answer_by` in an outage."""
        lease, lifetime = self._lease, self._runtime.settings.lock_lifetime
        holder, driver, pause = process_name(), self._store.driver, _FIRST_PAUSE
        while True:
            lease.renewed = time.monotonic()
            try:
                # Even the last try gets the time that a write needs.
                with driver.within(max(answer_by - lease.renewed, driver.latency.write_timeout)):
                    write = mutex.take(self._store, self._name, lease.token, holder, lifetime)
                    won = await shielded(write, blocking=self._blocking)
                if won and self._renewer.in_doubt(lease):
                    raise Unavailable("MongoDB took most of lock_lifetime to grant a lock.")
            except Unavailable:
                if time.monotonic() >= answer_by:
                    raise
            else:
                if won or time.monotonic() >= deadline:
                    return won
            await driver.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _free(self, seconds: float) -> bool:
        """Free the lock, or leave it to expire. Return True if we turn out not to hold it."""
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
                # If an earlier reply was lost, that try may have freed the lock, so only the first
                # try proves anything.
                return first and not freed
            first = False
            await self._store.driver.sleep(_LONGEST_PAUSE / 5)

    def _on_lost(self, _: object) -> None:
        if self._inside:
            self._lost = True
            if self._task:
                with suppress(RuntimeError):  # The loop has closed.
                    self._task.get_loop().call_soon_threadsafe(self._interrupt)

    def _interrupt(self) -> None:
        if self._task and self._inside and not self._interrupted:
            self._interrupted = self._task.cancel()
