"""Where a handler is called: on the event loop or on a thread."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from scheduler.blocking import in_thread
from scheduler.model.context import JobContext
from scheduler.model.handlers import await_result, refuse_generator
from scheduler.model.hooks import Middleware, Wrapper
from scheduler.model.registry import Spec

_NOTHING = nullcontext()


class Stopwatch:
    """How long a handler has run. The thread that first sees it return stops the watch."""

    def __init__(self) -> None:
        # The seconds of earlier calls, and when this one began. One value, so it needs no lock.
        self._state: tuple[float, float | None] = (0.0, None)

    @property
    def running(self) -> bool:
        return self._state[1] is not None

    @property
    def seconds(self) -> float:
        earlier, began = self._state
        return earlier if began is None else earlier + time.monotonic() - began

    def stop(self) -> None:
        self._state = (self.seconds, None)

    def __enter__(self) -> None:
        self._state = (self.seconds, time.monotonic())

    def __exit__(self, *_: object) -> None:
        self.stop()


Runner = Callable[[Spec, JobContext, Stopwatch], Awaitable[Any]]
"""Calls a handler and times it. When cancelled, it ends only once the handler has stopped."""


def wrapped(runner: Runner, middlewares: Sequence[Middleware]) -> Runner:
    """The runner inside the middlewares, of which the first is the outermost."""
    if not middlewares:
        return runner
    inner = wrapped(runner, middlewares[1:])
    return lambda spec, job, watch: await_result(
        middlewares[0](job, lambda _=None: inner(spec, job, watch))
    )


async def on_loop(
    wrappers: Sequence[Wrapper], spec: Spec, job: JobContext, watch: Stopwatch
) -> Any:
    with watch, _entered(wrappers, job):
        return await await_result(spec.call(job))


def _entered(wrappers: Sequence[Wrapper], job: JobContext) -> AbstractContextManager[object]:
    if not wrappers:
        return _NOTHING
    with ExitStack() as stack:
        for wrapper in wrappers:
            stack.enter_context(wrapper(job))
        return stack.pop_all()


class Threads:
    """The runner that calls handlers on a pool of threads."""

    def __init__(self, size: int, wrappers: Sequence[Wrapper]) -> None:
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="scheduler-job")
        self._wrappers = wrappers

    async def __call__(self, spec: Spec, job: JobContext, watch: Stopwatch) -> Any:
        def call() -> Any:
            with watch, _entered(self._wrappers, job):
                return spec.call(job)

        value = await in_thread(self._pool, call, lambda: setattr(job, "cancelled", True))
        if not inspect.isawaitable(value):
            return refuse_generator(value)
        # The handler is async, but a plain decorator or a callable object hid that.
        if job.cancelled:
            if inspect.iscoroutine(value):
                value.close()
            raise asyncio.CancelledError
        with watch, _entered(self._wrappers, job):
            return await await_result(value)

    def close(self) -> None:
        self._pool.shutdown()
