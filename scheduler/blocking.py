"""Turns coroutine methods into blocking methods with the same signature and no event loop.

With pymongo's blocking client a coroutine never suspends, so `run_blocking` can run it to its
end. The other functions here take a call from the event loop to a thread, or the other way.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from scheduler.errors import SchedulerError

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")


def run_blocking(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that uses a blocking driver."""
    try:
        call.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    call.close()
    raise RuntimeError("A blocking call tried to wait on an event loop.")


async def pause(blocking: bool, seconds: float) -> None:
    if blocking:
        time.sleep(seconds)
    else:
        await asyncio.sleep(seconds)


class Blocking(Generic[Inner]):
    """The base of a blocking wrapper. The wrapped object must use a blocking driver."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Blocking[Any], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._inner, *args, **kwargs))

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
            yield run_blocking(items.__anext__())
    except StopAsyncIteration:
        return
    finally:
        run_blocking(items.aclose())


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


async def in_thread(
    threads: Executor | None, call: Callable[[], T], on_cancel: Callable[[], object]
) -> T:
    """Call a plain function on a thread. Wait until it ends, even if the caller is cancelled."""
    # A future cannot carry every kind of exception. The list is emptied when the exception is
    # raised again, because its traceback refers to the list.
    raised: list[BaseException] = []

    def guarded() -> Any:
        try:
            return call()
        except BaseException as error:
            raised.append(error)

    context = contextvars.copy_context()
    future = asyncio.get_running_loop().run_in_executor(threads, context.run, guarded)
    while not future.done():
        try:
            await asyncio.shield(future)
        except asyncio.CancelledError:
            on_cancel()  # A thread cannot be interrupted, only asked to stop.
    if raised:
        raise raised.pop()
    result: T = future.result()
    return result


def refuse_own_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Call before blocking until `loop` has done something."""
    if asyncio._get_running_loop() is loop:
        raise SchedulerError("This call would block its own event loop. Await its async form.")


def on_loop(
    loop: asyncio.AbstractEventLoop | None,
    start: Callable[[], Coroutine[Any, Any, T]],
    cancelled: Callable[[], bool] = lambda: False,
) -> T:
    """From a thread, run a coroutine on `loop` or on a new loop, and wait until it has ended."""
    if loop is None:
        return asyncio.run(start())
    refuse_own_loop(loop)
    ended, tasks, values = threading.Event(), list[asyncio.Task[None]](), list[T]()
    raised: list[BaseException] = []

    async def guarded() -> None:
        try:
            values.append(await start())
        except BaseException as error:
            raised.append(error)

    def begin() -> None:
        tasks.append(loop.create_task(guarded()))
        tasks[0].add_done_callback(lambda _: ended.set())

    loop.call_soon_threadsafe(begin)
    while not ended.wait(0.1) and not loop.is_closed():
        if tasks and cancelled():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(tasks.pop().cancel)
    if values:
        return values.pop()
    raise raised.pop() if raised else asyncio.CancelledError()
