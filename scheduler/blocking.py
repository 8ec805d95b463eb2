"""Turns coroutine methods into blocking methods with the same signature and no event loop.

With pymongo's blocking client a coroutine never suspends, so `step` can run it to its end.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from scheduler.store.mongo.driver import step

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")


class Blocking(Generic[Inner]):
    """The base of a blocking wrapper. The wrapped object must use a blocking driver."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return step(method(self._inner, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @wraps(method)
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return iterate(method(self._inner, *args, **kwargs))

    return call


def iterate(items: Any) -> Iterator[Any]:
    try:
        while True:
            yield step(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        step(items.aclose())


async def shielded(write: Coroutine[Any, Any, T], *, blocking: bool) -> T:
    """Await a write, and give it one more second if the caller is cancelled.

    Otherwise the caller's clean-up could reach the server before the write does.
    """
    if blocking:
        return await write
    task = asyncio.create_task(write)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.get_loop().call_later(1, task.cancel)
        await asyncio.wait([task], timeout=1)
        raise
