"""A worker's background tasks. They all survive any error, and they stop together."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from scheduler.errors import SchedulerError, Unavailable

log = logging.getLogger("scheduler")

T = TypeVar("T")

_RETRY_AFTER = 0.25


class Loops:
    """Also knows whether MongoDB answers, so that an outage is logged once and not by each task."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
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

    def insist(self, action: Callable[[], Awaitable[object]]) -> "asyncio.Task[None]":
        """Call `action` in the background, until it works."""

        async def until_it_works() -> None:
            while not await self.attempt(action):
                await asyncio.sleep(_RETRY_AFTER)

        return self._spawn(until_it_works())

    async def stop(self) -> None:
        # Again and again, because the driver can swallow a cancellation as it closes a socket.
        while tasks := {task for task in self._tasks if task.cancel()}:
            await asyncio.wait(tasks, timeout=0.1)

    async def attempt(self, action: Callable[[], Awaitable[object]]) -> bool:
        """Call `action`, and say whether it worked. An outage is logged once."""
        try:
            await action()
        except SchedulerError as error:
            self.missed(error)
            return False
        except Exception as error:
            log.exception("A background task of the worker failed")
            self._on_error(error)
            return False
        return True

    def missed(self, error: SchedulerError) -> None:
        """Note that a call to MongoDB has failed."""
        if self._down_since is None:
            self._down_since = time.monotonic()
            waiting = "Waiting for MongoDB" if isinstance(error, Unavailable) else "Trying again"
            log.warning("%s. %s", waiting, error)
            self._on_error(error)

    def reached(self) -> None:
        """Note that a write has gone through."""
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
