"""One run of one job, from its lock to its report."""

import asyncio
from contextlib import suppress

from scheduler.clock import Clock
from scheduler.context import JobContext, active
from scheduler.heartbeat import Lease
from scheduler.locked import LockedJob
from scheduler.outcome import Failed, Interrupted, Outcome, Report, Stop, Succeeded
from scheduler.registry import Spec
from scheduler.worker.runners import Runner


class Run:
    def __init__(self, job: LockedJob, spec: Spec, locked_at: float) -> None:
        self.job = job
        self.spec = spec
        self.context = JobContext(job)
        self.lease = Lease(job.id, job.token, locked_at, self.stop)
        self.stopped: Stop | None = None
        self._loop = asyncio.get_running_loop()
        self._handler: asyncio.Task[object] | None = None

    def stop(self, reason: Stop) -> None:
        """Ask the handler to stop. Safe from any thread; the first reason stands."""
        if self.stopped is None:
            self.stopped = reason
            self.context.cancelled = True
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._handler:
            self._handler.cancel()

    async def perform(self, runner: Runner, clock: Clock) -> Report:
        """Call the handler. Nothing that it raises or returns gets past here."""
        if self.stopped:
            return Report(Interrupted(self.stopped), None, clock.now())
        started_at = clock.now()
        outcome = Failed(self.job.fault) if self.job.fault else await self._call(runner)
        return Report(outcome, started_at, clock.now())

    async def _call(self, runner: Runner) -> Outcome:
        active.set(self.context)
        self._handler = asyncio.current_task()
        outcome: Outcome
        try:
            outcome = Succeeded.returning(await runner(self.spec, self.context))
        except BaseException as error:
            outcome = Failed.raising(error)
        self._handler = None
        # A handler that was asked to stop may have returned early, so its result proves nothing.
        return Interrupted(self.stopped) if self.stopped else outcome
