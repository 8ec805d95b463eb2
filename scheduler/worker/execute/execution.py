"""A run in progress in a worker, and its timeout."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from scheduler.heartbeat import Lease
from scheduler.model.clock import Clock
from scheduler.model.context import JobContext, active, finish_after
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import (
    Failed,
    Interrupted,
    Outcome,
    Report,
    Stop,
    Succeeded,
    Suspended,
    clear_locals,
)
from scheduler.model.registry import Spec
from scheduler.model.retry import judge
from scheduler.model.workflow.records import Suspension
from scheduler.store.release import Completion
from scheduler.worker.execute.recorder import Recorders
from scheduler.worker.execute.runners import Runner, Stopwatch

_CHECKS = 20
"""How often a run is checked in the course of its timeout."""


class Timeout:
    """Calls `expire` when the handler has run for `seconds`, or the middleware around it has.

    The handler's time is on the stopwatch. The middleware's time is the number of checks that
    find no handler running. A blocked loop makes no checks, so a long block counts as only one.
    """

    def __init__(self, seconds: float, watch: Stopwatch, expire: Callable[[], None]) -> None:
        self._seconds = seconds
        self._watch = watch
        self._expire = expire
        self._checks_in_middleware = 0
        self._check_later()

    def close(self) -> None:
        """Call when the run ends. Its handler may have overrun while the loop was blocked."""
        self._timer.cancel()
        if self._watch.seconds >= self._seconds:
            self._expire()

    def _check_later(self) -> None:
        wait = self._seconds / _CHECKS
        if self._watch.running:
            wait = min(wait, self._seconds - self._watch.seconds)
        self._timer = asyncio.get_running_loop().call_later(wait, self._check)

    def _check(self) -> None:
        self._checks_in_middleware += not self._watch.running
        if self._watch.seconds >= self._seconds or self._checks_in_middleware >= _CHECKS:
            self._expire()
        else:
            self._check_later()


class Execution:
    """One run of one job, from the job's lock to the run's report."""

    stopped_at = 0.0
    """When it was first asked to stop, on the monotonic clock."""

    outcome_bytes = 0
    """The size of its completions, once it has a report."""

    # What the watchdog has found
    hung = False
    """Whether the handler has gone on after it was asked to stop."""
    abandoned = False
    """Whether it has hung for so long that the worker no longer waits for it."""
    blocks_loop = False
    trouble: str | None = None
    """What is wrong with the run, for an operator."""

    def __init__(self, job: LockedJob, spec: Spec, recorders: Recorders) -> None:
        self.job = job
        self.spec = spec
        self.context = JobContext(job, recorders)
        self.lease = Lease(job.id, job.token, job.lock_sent_at, self.stop, self.context.notes)
        self.leases = [self.lease]
        """One for each job that the run stands for."""
        self.unstored = 1
        """How many of those jobs are still locked."""
        self.stopped: Stop | None = None
        self._reasons: tuple[Stop, ...] = ()
        self.report: Report | None = None
        timeout = job.timeout or spec.timeout
        self.timeout = timeout.total_seconds() if timeout else 0.0
        """In seconds, or 0 for none."""
        self.watch = Stopwatch()
        self._loop = asyncio.get_running_loop()
        self._handler: asyncio.Task[object] | None = None

    @property
    def jobs(self) -> Sequence[LockedJob]:
        """The jobs that the handler is called for."""
        return (self.job,)

    def completions(self, report: Report) -> list[Completion]:
        """What to store, if the run ends with this report."""
        return [Completion(self.job, report, self.spec.keep)]

    def end_lease(self, job: LockedJob) -> Lease:
        """Note that the lock on one of its jobs has ended, and return that lock's lease."""
        self.unstored -= 1
        return self.lease

    def stop(self, reason: Stop) -> None:
        """Ask the handler to stop. Safe from any thread. The first reason decides the outcome."""
        if reason not in self._reasons:  # A new reason cancels a handler that went on.
            self._reasons += (reason,)
            self.stopped_at = self.stopped_at or time.monotonic()
            self.stopped = self.stopped or reason
            self.context.cancelled = True
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._handler:
            self._handler.cancel()

    async def perform(self, runner: Runner, clock: Clock) -> Report:
        """Call the handler. Whatever it raises or returns becomes the report's outcome."""
        started_at = clock.now()
        outcome = Failed(self.job.fault) if self.job.fault else await self._call(runner)
        return Report(outcome, started_at, clock.now(), self.context.notes.snapshot())

    async def _call(self, runner: Runner) -> Outcome:
        active.set(self.context)
        self._handler = asyncio.current_task()
        try:
            value = await self._call_in_time(runner)
        except BaseException as error:
            outcome = self.stopped_outcome(error) or self._judge(error)
            if not isinstance(outcome, Failed):  # Listeners may read a failure's locals first.
                clear_locals(error)
            return outcome
        finally:
            self._handler = None
        # A handler that was asked to stop may have returned early, so its result proves nothing.
        if stopped := self.stopped_outcome(None):
            return stopped
        if isinstance(value, Succeeded):  # A child process has encoded it.
            return value
        return Succeeded.returning(value, self.spec.arguments.keyring)

    async def _call_in_time(self, runner: Runner) -> object:
        watch, context = self.watch, self.context
        if not self.timeout:
            return await finish_after(context, runner(self.spec, context, watch))
        with closing(Timeout(self.timeout, watch, lambda: self.stop(Stop.TIMEOUT))):
            return await finish_after(context, runner(self.spec, context, watch))

    def stopped_outcome(self, raised: BaseException | None) -> Outcome | None:
        """The outcome, if the run was asked to stop."""
        if self.stopped is not Stop.TIMEOUT:
            return Interrupted(self.stopped) if self.stopped else None
        error = TimeoutError(f"The run timed out: its timeout is {self.timeout:g} s.")
        error.__cause__ = raised
        return self._judge(error)

    def _judge(self, error: BaseException) -> Outcome:
        if isinstance(error, Suspension):
            return Suspended(error.wait)
        attempt = 1 if self.context.notes.started_afresh else self.job.attempt
        return judge(error, attempt, self.job.retry or self.spec.retry)
