"""Where a handler is called: on the event loop or on a thread."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from scheduler.model.context import JobContext
from scheduler.model.hooks import Middleware
from scheduler.model.registry import Spec
from scheduler.returned import refuse_generator, resolve
from scheduler.worker.timeout import Stopwatch

Runner = Callable[[Spec, JobContext, Stopwatch], Awaitable[Any]]
"""Calls a handler and times it. When cancelled, it ends only once the handler has stopped."""


def wrapped(runner: Runner, middlewares: Sequence[Middleware]) -> Runner:
    if not middlewares:
        return runner
    inner = wrapped(runner, middlewares[1:])
    return lambda spec, job, watch: resolve(
        middlewares[0](job, lambda _=None: inner(spec, job, watch))
    )


async def on_loop(spec: Spec, job: JobContext, watch: Stopwatch) -> Any:
    with watch:
        return await resolve(spec.call(job))


class Threads:
    def __init__(self, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="scheduler-job")

    async def __call__(self, spec: Spec, job: JobContext, watch: Stopwatch) -> Any:
        # A future cannot carry every kind of exception. The list is emptied when the exception is
        # raised again, because its traceback refers to the list.
        raised: list[BaseException] = []

        def call() -> Any:
            try:
                with watch:
                    return spec.call(job)
            except BaseException as error:
                raised.append(error)

        future = asyncio.wrap_future(self._pool.submit(contextvars.copy_context().run, call))
        while not future.done():
            try:
                await asyncio.shield(future)
            except asyncio.CancelledError:
                job.cancelled = True  # A thread can only be asked.
        if raised:
            raise raised.pop()
        value = future.result()
        if not inspect.isawaitable(value):
            return refuse_generator(value)
        # The handler is async, but a plain decorator or a callable object hid that.
        if job.cancelled:
            if inspect.iscoroutine(value):
                value.close()
            raise asyncio.CancelledError
        with watch:
            return await resolve(value)

    def close(self) -> None:
        self._pool.shutdown()
