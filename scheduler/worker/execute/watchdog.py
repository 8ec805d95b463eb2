"""Notices, from the heartbeat's thread, the handlers that the event loop cannot deal with."""

import asyncio
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from scheduler.heartbeat import Heartbeat
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.executor import Executor
from scheduler.worker.loops import log

_STALL = 1.0


class Watchdog:
    def __init__(
        self, executor: Executor, heartbeat: Heartbeat, on_overstay: Callable[[], None]
    ) -> None:
        self._executor = executor
        self._heartbeat = heartbeat
        self._on_overstay = on_overstay
        self._loop = asyncio.get_running_loop()
        self._asked: float | None = None
        self._blockers: weakref.WeakSet[Execution] = weakref.WeakSet()
        self._overstayers: weakref.WeakSet[Execution] = weakref.WeakSet()

    def look(self) -> None:
        stalled = self._loop_is_stalled()
        for run, task in self._executor.running.copy().items():
            if stalled and task is asyncio.current_task(self._loop) and run not in self._blockers:
                self._blockers.add(run)
                message = "The job %r blocks the event loop. Make its handler a plain def."
                log.warning(message, run.job.name, extra=run.job.log_fields)
            if self._heartbeat.overstays(run.lease) and run not in self._overstayers:
                self._overstayers.add(run)
                message = "The job %r does not stop, and its lock is lost: it may run twice at once"
                log.error(message, run.job.name, extra=run.job.log_fields)
                self._on_overstay()

    def _loop_is_stalled(self) -> bool:
        asked = self._asked
        if asked is None:
            self._asked = time.monotonic()
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(setattr, self, "_asked", None)
        return asked is not None and time.monotonic() - asked > _STALL
