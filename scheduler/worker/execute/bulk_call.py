"""One call of a bulk handler: a single execution, in which each job keeps its lease and outcome."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from scheduler.heartbeat import Lease
from scheduler.model.bulk import BulkContext
from scheduler.model.clock import Clock
from scheduler.model.context import JobContext, Notes
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import (
    Failed,
    Interrupted,
    Lost,
    Outcome,
    Report,
    Skipped,
    Stop,
    Succeeded,
)
from scheduler.model.registry import Spec
from scheduler.model.retry import judge
from scheduler.store.release import Completion
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.processes.child import ProcessDied
from scheduler.worker.execute.recorder import Recorders
from scheduler.worker.execute.runners import Runner, Stopwatch


class BulkCall(Execution):
    """`job` stands for the call. Gates, the timeout and the watchdog apply to it as a whole.

    A job that must not start is left out of the handler's list, but stays locked until the call
    ends, because it may hold the call's place under a `global_limit`.
    """

    context: BulkContext

    def __init__(self, jobs: Sequence[LockedJob], spec: Spec, recorders: Recorders) -> None:
        self._left_out = [(job, outcome) for job in jobs if (outcome := _refusal(job, spec))]
        self._jobs = [job for job in jobs if not _refusal(job, spec)] if self._left_out else jobs
        context = BulkContext(self._jobs or jobs, recorders)
        timeouts = [job.timeout or spec.timeout for job in context.jobs]
        if all(timeouts):  # The longest, so that one job's option fails no other job.
            context.locked.timeout = max(filter(None, timeouts))
        super().__init__(context.locked, spec, recorders)
        self.context = context
        stop, no_notes = self._stop_for_lease, Notes()
        self.leases = [Lease(job.id, job.token, job.lock_sent_at, stop, no_notes) for job in jobs]
        self.lease = min(self.leases, key=lambda lease: lease.renewed)
        self._leases = {lease.id.binary: lease for lease in self.leases}
        # Until the call ends, only one job shows its notes: each change would be a write to all.
        self._leases[self.job.id.binary].notes = context.notes
        self.unstored = len(jobs)

    @property
    def jobs(self) -> Sequence[LockedJob]:
        return self._jobs

    async def perform(self, runner: Runner, clock: Clock) -> Report:
        async def call(spec: Spec, job: JobContext, watch: Stopwatch) -> Any:
            """The results are in the context, so middleware cannot lose an item's failure."""
            if self._jobs:
                await runner(spec, job, watch)

        return await super().perform(call, clock)

    def completions(self, report: Report) -> list[Completion]:
        """Jobs with equal outcomes share one report, so that they can share one write."""
        if lost := self._loss(report.outcome):
            report = replace(report, outcome=lost)
        keep, outcome = self.spec.keep, report.outcome
        error = outcome.exception if isinstance(outcome, Failed) else None
        results = {} if isinstance(outcome, Interrupted) else self.context.results
        failures: dict[object, Report] = {}
        completions = []
        for position, job in enumerate(self._jobs):
            own, result = report, results.get(position)
            if (raised := result if isinstance(result, BaseException) else error) is not None:
                retry = job.retry or self.spec.retry
                if (alike := (id(raised), job.attempt, job.retry)) not in failures:
                    failures[alike] = replace(report, outcome=judge(raised, job.attempt, retry))
                own = failures[alike]
            elif result is not None and isinstance(outcome, Succeeded):
                if not isinstance(result, Succeeded):  # A child process has encoded it.
                    result = Succeeded.returning(result, self.spec.arguments.keyring)
                own = Report(result, report.started_at, report.finished_at, report.notes)
            completions.append(Completion(job, own, keep))
        for job, refusal in self._left_out:
            started_at = report.finished_at if isinstance(refusal, Failed) else None
            completions.append(
                Completion(job, Report(refusal, started_at, report.finished_at), keep)
            )
        return completions

    def _loss(self, outcome: Outcome) -> Lost | None:
        """One item may have killed the child. A loss puts the jobs into smaller calls."""
        error = outcome.exception if isinstance(outcome, Failed) else None
        if isinstance(error, ProcessDied) and error.in_handler and len(self._jobs) > 1:
            why = f"{error} The job runs again in a smaller call."
            return Lost(why, timedelta(0), expired=False)
        return None

    def end_lease(self, job: LockedJob) -> Lease:
        self.unstored -= 1
        return self._leases[job.id.binary]

    def _stop_for_lease(self, reason: Stop) -> None:
        """A cancelled job does not stop the call: its release finds the edit."""
        if reason is Stop.CANCEL or self.report:
            return
        if not self.lease.stop_sent_at:  # The watchdog times the handler's stop by this lease.
            self.lease = next((one for one in self.leases if one.stop_sent_at), self.lease)
        self.stop(reason)


def _refusal(job: LockedJob, spec: Spec) -> Outcome | None:
    """The outcome of a job that must not start."""
    if job.edited:
        return Interrupted(Stop.UNSTARTED)
    if job.skipped or (job.repeat and job.locked_at and job.is_late(spec.expires, job.locked_at)):
        return Skipped()
    return Failed(job.fault) if job.fault else None
