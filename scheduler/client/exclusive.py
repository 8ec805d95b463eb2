"""`@app.exclusive`: a lock around each call of a function."""

import inspect
import logging
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, overload

from scheduler.client.mutex import BlockingLock, Lock
from scheduler.errors import InvalidArguments, LockBusy
from scheduler.model.checks import Key, is_generator
from scheduler.model.registry import Spec
from scheduler.runtime import Core
from scheduler.when import Duration

log = logging.getLogger("scheduler")

P = ParamSpec("P")
R = TypeVar("R")


class Exclusive:
    """A decorator. The function's own kind decides whether the lock is async or blocking."""

    def __init__(self, core: Core, name: Key, wait: Duration) -> None:
        if callable(name):
            raise InvalidArguments('Give the lock a name: @app.exclusive("send-emails").')
        self._lock = partial(Lock, core, name, wait)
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
