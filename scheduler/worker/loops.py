"""A worker's background tasks. They all survive any error, and they stop together."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from scheduler.errors import SchedulerError, Unavailable
from scheduler.logs import log
from scheduler.model.outcome import describe

T = TypeVar("T")

_RETRY_AFTER = 0.25
_PERSISTENT = 3
"""After this many failures in a row, an error is more than a lost connection or a failover."""


class Loops:
    """Runs a worker's background tasks, and reports the errors that the worker survives.

    It also knows whether MongoDB answers, so that an outage is logged once and not by each task.
    """

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._tasks: set[asyncio.Task[Any]] = set()
        self._down_since: float | None = None
        self._failures: dict[str, tuple[int, str]] = {}
        """For each failing task: its failures in a row, and the latest error."""
        self.outage = ""
        """The latest error of a call to MongoDB, until a write succeeds."""

    @property
    def connected(self) -> bool:
        return self._down_since is None

    def keeps_failing(self, name: str) -> str | None:
        """The error of the task with this name, if it has failed several times in a row."""
        count, error = self._failures.get(name, (0, ""))
        return error if count >= _PERSISTENT else None

    def start(self, name: str, action: Callable[[], Awaitable[object]], pause: float = 0) -> None:
        """Call `action` again and again, `pause` seconds apart."""
        self._spawn(self._repeat(name, action, pause)).set_name(f"scheduler-{name}")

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

    async def attempt(self, action: Callable[[], Awaitable[object]], name: str = "") -> bool:
        """Call `action`, and say whether it worked. An outage is logged once."""
        try:
            await action()
        except Exception as error:
            self.report(error, "A background task of the worker failed")
            if name:
                cause = str(error) if isinstance(error, SchedulerError) else describe(error)
                self._failures[name] = self._failures.get(name, (0, ""))[0] + 1, cause
            return False
        self._failures.pop(name, None)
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
        self.outage = str(error)
        if self._down_since is None:
            self._down_since = time.monotonic()
            waiting = "Waiting for MongoDB" if isinstance(error, Unavailable) else "Trying again"
            log.warning("%s. %s", waiting, error)
            self._on_error(error)

    def reached(self) -> None:
        """Note that a write has succeeded."""
        if self._down_since is not None:
            log.info("MongoDB answers again, after %.0f s", time.monotonic() - self._down_since)
            self._down_since, self.outage = None, ""

    def _spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _repeat(
        self, name: str, action: Callable[[], Awaitable[object]], pause: float
    ) -> None:
        while True:
            worked = await self.attempt(action, name)
            await asyncio.sleep(pause if worked else min(pause or _RETRY_AFTER, 1))
