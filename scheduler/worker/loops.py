"""A worker's background tasks. They all survive any error, and they stop together."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from scheduler.errors import SchedulerError, Unavailable
from scheduler.logs import log

T = TypeVar("T")

_RETRY_AFTER = 0.25


class Loops:
    """Runs a worker's background tasks, and reports the errors that the worker survives.

    It also knows whether MongoDB answers, so that an outage is logged once and not by each task.
    """

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._tasks: set[asyncio.Task[Any]] = set()
        self._down_since: float | None = None

    @property
    def connected(self) -> bool:
        return self._down_since is None

    def start(self, name: str, action: Callable[[], Awaitable[object]], pause: float = 0) -> None:
        """Call `action` again and again, `pause` seconds apart."""
        self._spawn(self._repeat(action, pause)).set_name(f"scheduler-{name}")

    def once(self, action: Callable[[], Awaitable[object]]) -> None:
        """Call `action` in the background."""
        self._spawn(self.attempt(action))

    def retrying(self, action: Callable[[], Awaitable[object]]) -> "asyncio.Task[None]":
        """Call `action` in the background, until it works."""

        async def until_it_works() -> None:
            while not await self.attempt(action):
                await asyncio.sleep(_RETRY_AFTER)

        return self._spawn(until_it_works())

    async def stop(self) -> None:
        # Cancel repeatedly, because the driver can swallow a cancellation as it closes a socket.
        while tasks := {task for task in self._tasks if task.cancel()}:
            await asyncio.wait(tasks, timeout=0.1)

    async def attempt(self, action: Callable[[], Awaitable[object]]) -> bool:
        """Call `action`, and say whether it worked. An outage is logged once."""
        try:
            await action()
        except Exception as error:
            self.report(error, "A background task of the worker failed")
            return False
        return True

    def call_each(self, listeners: Iterable[Callable[[T], None]], value: T) -> None:
        """Call every listener with `value`, even if some of them raise."""
        for listener in listeners:
            try:
                listener(value)
            except BaseException as error:
                self.report(error, "A listener inside the worker failed")

    def report(self, error: BaseException, message: str) -> None:
        """Log an error and publish it as an event. `message` is for an unexpected error."""
        if isinstance(error, SchedulerError):
            self.missed(error)
        else:
            log.error(message, exc_info=error)
            self._on_error(error)

    def missed(self, error: SchedulerError) -> None:
        """Note that a call to MongoDB has failed."""
        if self._down_since is None:
            self._down_since = time.monotonic()
            waiting = "Waiting for MongoDB" if isinstance(error, Unavailable) else "Trying again"
            log.warning("%s. %s", waiting, error)
            self._on_error(error)

    def reached(self) -> None:
        """Note that a write has succeeded."""
        if self._down_since is not None:
            log.info("MongoDB answers again, after %.0f s", time.monotonic() - self._down_since)
            self._down_since = None

    def _spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _repeat(self, action: Callable[[], Awaitable[object]], pause: float) -> None:
        while True:
            worked = await self.attempt(action)
            await asyncio.sleep(pause if worked else min(pause or _RETRY_AFTER, 1))
