"""Reports handlers that block the event loop, or that keep running after their lock is lost."""

import asyncio
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from scheduler.heartbeat import Heartbeat
from scheduler.logs import log
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.executor import Executor

_BLOCKED_AFTER = 1.0
"""Seconds without an answer after which the event loop counts as blocked."""


class Watchdog:
    """Checks the running handlers from the heartbeat's thread, and reports each one once."""

    def __init__(
        self, executor: Executor, heartbeat: Heartbeat, on_overstay: Callable[[], None]
    ) -> None:
        self._executor = executor
        self._heartbeat = heartbeat
        self._on_overstay = on_overstay
        self._loop = asyncio.get_running_loop()
        self._pinged_at: float | None = None
        self._blocking: weakref.WeakSet[Execution] = weakref.WeakSet()
        self._overstaying: weakref.WeakSet[Execution] = weakref.WeakSet()

    def check(self) -> None:
        blocked = self._loop_is_blocked()
        for execution, task in self._executor.running.copy().items():
            if (
                blocked
                and task is asyncio.current_task(self._loop)
                and execution not in self._blocking
            ):
                self._blocking.add(execution)
                message = "The job %r blocks the event loop. Make its handler a plain def."
                log.warning(message, execution.job.name, extra=execution.job.log_fields)
            if self._heartbeat.overstays(execution.lease) and execution not in self._overstaying:
                self._overstaying.add(execution)
                message = "The job %r does not stop, and its lock is lost: it may run twice at once"
                log.error(message, execution.job.name, extra=execution.job.log_fields)
                self._on_overstay()

    def _loop_is_blocked(self) -> bool:
        pinged_at = self._pinged_at
        if pinged_at is None:
            self._pinged_at = time.monotonic()
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(setattr, self, "_pinged_at", None)
        return pinged_at is not None and time.monotonic() - pinged_at > _BLOCKED_AFTER
