"""Where a handler is called: on the event loop or on a thread."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from scheduler.context import JobContext
from scheduler.hooks import Middleware
from scheduler.registry import Spec

Runner = Callable[[Spec, JobContext], Awaitable[Any]]
"""Calls a handler. When cancelled, it returns or raises only once the handler has stopped."""


def wrapped(runner: Runner, middlewares: Sequence[Middleware]) -> Runner:
    if not middlewares:
        return runner
    inner = wrapped(runner, middlewares[1:])
    return lambda spec, job: middlewares[0](job, lambda _=None: inner(spec, job))


async def on_loop(spec: Spec, job: JobContext) -> Any:
    return await spec.call(job)


class Threads:
    def __init__(self, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="scheduler-job")

    async def __call__(self, spec: Spec, job: JobContext) -> Any:
        context = contextvars.copy_context()
        future = asyncio.wrap_future(self._pool.submit(context.run, _capture, spec, job))
        while not future.done():
            try:
                await asyncio.shield(future)
            except asyncio.CancelledError:
                job.cancelled = True  # A thread can only be asked.
        value, error = future.result()
        if error is not None:
            raise error
        # A plain decorator around an async handler hides what it is.
        if inspect.iscoroutine(value):
            if job.cancelled:
                value.close()
                raise asyncio.CancelledError
            return await value
        return value

    def close(self) -> None:
        self._pool.shutdown()


def _capture(spec: Spec, job: JobContext) -> tuple[Any, BaseException | None]:
    """A future cannot carry every kind of exception, so the error comes back as a value."""
    try:
        return spec.call(job), None
    except BaseException as error:
        return None, error
