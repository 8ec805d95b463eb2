"""Reports a call that would add a job, but that code with no event loop has dropped.

Python's own warning is shown once for each line, is often filtered, and reaches no log.
"""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from types import MethodType
from typing import Any, TypeVar, cast

from scheduler.logs import log

Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def must_be_awaited(method: Method) -> Method:
    return cast(Method, _Watched(method))


class _Watched:
    """Not a plain function, because `inspect.iscoroutinefunction` must still say yes.

    The call itself cannot refuse: its caller may be about to pass it to `asyncio.run`.
    """

    def __init__(self, method: Callable[..., Coroutine[Any, Any, Any]]) -> None:
        self.__wrapped__, self.__doc__ = method, method.__doc__
        self.__module__ = method.__module__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self.__wrapped__
        if instance._blocking or asyncio._get_running_loop():
            return MethodType(self.__wrapped__, instance)
        return MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        caller, method = sys._getframe(1), self.__wrapped__
        reminder = _Reminder(method.__name__, f"{caller.f_code.co_filename}:{caller.f_lineno}")

        async def call() -> Any:
            reminder.awaited = True
            return await method(*args, **kwargs)

        call.__qualname__ = method.__qualname__
        return call()


class _Reminder:
    """It is freed together with the call's coroutine."""

    def __init__(self, method: str, place: str) -> None:
        self._method, self._place = method, place
        self.awaited = False

    def __del__(self) -> None:
        if not self.awaited:
            log.error(
                "No job was added, because %s() at %s was never awaited. In code that is not "
                "async, such as a plain view, write .sync.%s(...).",
                *(self._method, self._place, self._method),
            )
