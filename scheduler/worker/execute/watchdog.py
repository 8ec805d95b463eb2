"""Finds handlers that hang, block the event loop, hold up a schedule, or outlive their lock."""

import asyncio
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from scheduler.heartbeat import Heartbeat
from scheduler.logs import log
from scheduler.model.clock import Clock, later
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Stop
from scheduler.store.documents import STOPPING
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.executor import Executor
from scheduler.worker.execute.recycler import Recycler

_BLOCKED_AFTER = 1.0
"""Seconds without an answer after which the event loop counts as blocked."""
_HUNG_AFTER = 1.0
"""Seconds that a handler may take to stop before it counts as hung."""
_REQUESTS = {
    Stop.TIMEOUT: "its timeout",
    Stop.CANCEL: "it was cancelled",
    Stop.LOCK_LOST: "its lock could not be renewed",
}


class Watchdog:
    """Checks the running handlers from the heartbeat's thread, and logs each finding once."""

    def __init__(
        self,
        executor: Executor,
        heartbeat: Heartbeat,
        recycler: Recycler,
        clock: Clock,
        lifetime: timedelta,
        on_overstay: Callable[[], None],
    ) -> None:
        self._executor = executor
        self._heartbeat = heartbeat
        self._recycler = recycler
        self._clock = clock
        self._lifetime = lifetime
        self._on_overstay = on_overstay
        self._loop = asyncio.get_running_loop()
        self._pinged_at: float | None = None
        self._blocking: weakref.WeakSet[Execution] = weakref.WeakSet()
        self._overstaying: weakref.WeakSet[Execution] = weakref.WeakSet()
        self._next_ticks: weakref.WeakKeyDictionary[Execution, datetime | None]
        self._next_ticks = weakref.WeakKeyDictionary()

    def check(self) -> None:
        blocked = self._loop_is_blocked()
        for execution, task in self._executor.running.copy().items():
            blocks = blocked and task is asyncio.current_task(self._loop)
            execution.blocks_loop = blocks
            if blocks:
                self._check_blocking(execution)
            # On a blocked loop, the other runs can neither hear a request to stop nor end.
            if execution.stopped in _REQUESTS and (blocks or not blocked):
                self._check_stopping(execution)
            elif execution.job.repeat and not (execution.timeout or execution.trouble):
                self._check_ticks(execution)
            if self._heartbeat.overstays(execution.lease) and execution not in self._overstaying:
                self._overstaying.add(execution)
                message = "The job %r does not stop, and its lock is lost: it may run twice at once"
                log.error(message, execution.job.name, extra=execution.job.log_fields)
                self._on_overstay()

    def _check_blocking(self, execution: Execution) -> None:
        if execution not in self._blocking:
            self._blocking.add(execution)
            message = "The job %r blocks the event loop. Make its handler a plain def."
            log.warning(message, execution.job.name, extra=execution.job.log_fields)
        if 0 < execution.timeout <= execution.watch.seconds:  # Its timer is on the blocked loop.
            execution.stop(Stop.TIMEOUT)

    def _check_stopping(self, execution: Execution) -> None:
        job, waited = execution.job, time.monotonic() - execution.stopped_at
        if waited < _HUNG_AFTER or not execution.stopped:
            return
        if not execution.hung:
            execution.hung = True
            execution.context.notes.set(**{STOPPING: self._clock.now()})
            then = (
                f"If it still runs {self._lifetime.total_seconds():g} s later, "
                "the worker's process is replaced."
                if self._recycler.replace
                else "If it never returns, restart the program."
            )
            _report(
                execution,
                f"The handler still runs after {_REQUESTS[execution.stopped]}, and keeps its slot "
                f"and its lock. {then} To stop in time, check current_job().cancelled, or use "
                'run_in="process".',
            )
        if waited >= self._lifetime.total_seconds():
            execution.abandoned = True
            self._recycler.request("hung", f"has a handler of {job.name!r} that does not stop")

    def _check_ticks(self, execution: Execution) -> None:
        """A schedule with no timeout may run for ever, and no other run of it starts meanwhile."""
        job, long_ago = execution.job, self._clock.now() - self._lifetime
        if not job.locked_at or job.locked_at > long_ago:
            return
        if execution not in self._next_ticks:
            self._next_ticks[execution] = _next_tick(job)
        if (tick := self._next_ticks[execution]) and tick < long_ago:
            _report(
                execution,
                f"The run began at {job.locked_at:%Y-%m-%d %H:%M:%S} UTC, and holds up the "
                f"schedule's tick of {tick:%Y-%m-%d %H:%M:%S} UTC. "
                "If it hangs, cancel it, and give the job a timeout.",
            )

    def _loop_is_blocked(self) -> bool:
        pinged_at = self._pinged_at
        if pinged_at is None:
            self._pinged_at = time.monotonic()
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(setattr, self, "_pinged_at", None)
        return pinged_at is not None and time.monotonic() - pinged_at > _BLOCKED_AFTER


def _next_tick(job: LockedJob) -> datetime | None:
    """When the schedule's next tick is due."""
    assert job.repeat
    tick = job.tick if job.extra else job.repeat.after(job.scheduled_at, job.run_count + 1)
    return tick and later(tick, job.repeat.offset)


def _report(execution: Execution, trouble: str) -> None:
    execution.trouble = trouble
    log.warning("%s", trouble, extra=execution.job.log_fields)
