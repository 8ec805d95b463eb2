"""Keeps the jobs that a worker has locked, from the lock until the outcome is stored."""

import asyncio
from collections.abc import Callable, Mapping

from bson import ObjectId

from scheduler.heartbeat import Heartbeat
from scheduler.logs import log
from scheduler.model.context import JobContext
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Failed, Interrupted, Outcome, Report, Stop, clear_locals
from scheduler.model.registry import Spec
from scheduler.store.release import Completion, Released
from scheduler.store.store import Store
from scheduler.worker.execute.completer import Completer
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.gates import Gate
from scheduler.worker.execute.recorder import Recorders
from scheduler.worker.execute.runners import Runner
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.loops import Loops

_PAUSE_AFTER_GATE_ERROR = 0.5
"""Seconds before the job is given back. Without them it would be locked again in a tight loop."""


class Executor:
    """Takes each locked job through the gates, its handler and the completer.

    It accounts for the job's slot and lease on the way. An error in a gate or a listener is
    reported, and does not keep either from being freed.
    """

    def __init__(
        self,
        store: Store,
        loops: Loops,
        heartbeat: Heartbeat,
        slots: Slots,
        runners: Mapping[str, Runner],
        recorders: Recorders,
    ) -> None:
        self._store = store
        self._loops = loops
        self._heartbeat = heartbeat
        self._slots = slots
        self._runners = runners
        self.recorders = recorders
        self.completer = Completer(store, loops, self._stored)
        self.held: dict[tuple[ObjectId, ObjectId], Execution] = {}
        """The execution of every job that is locked, by job id and lock token."""
        self.running: dict[Execution, asyncio.Task[None]] = {}
        self.resources = JobContext.resources
        self.gates: list[Gate] = []
        self.on_started: list[Callable[[LockedJob], None]] = []
        self.on_released: list[Callable[[Released], None]] = []
        self.on_lost: list[Callable[[LockedJob], None]] = []

    def hold(self, job: LockedJob, spec: Spec) -> Execution:
        """Keep a job locked. The caller must then call `start` or `give_back`."""
        return self.adopt(Execution(job, spec, self.recorders))

    def adopt(self, execution: Execution) -> Execution:
        """The same for an execution that the caller has made. It counts as one lock and slot."""
        execution.context.resources = self.resources
        self._slots.lock(execution.job.name)
        for lease in execution.leases:
            self.held[lease.id, lease.token] = execution
        self._heartbeat.hold(*execution.leases)
        return execution

    def start(self, execution: Execution) -> None:
        self._slots.start(execution.job.name)
        self.running[execution] = asyncio.create_task(self._perform(execution))

    def give_back(self, execution: Execution) -> None:
        """Queue a job again that was not started."""
        self._complete(execution, self._unstarted(Interrupted(Stop.UNSTARTED)))

    def stop_all(self, reason: Stop) -> None:
        for execution in list(self.running):
            execution.stop(reason)

    def notify_released(self, released: Released) -> None:
        """Tell the listeners that a lock has ended: this worker's own, or one that it rescued."""
        self._loops.call_each(self.on_released, released)

    async def _perform(self, execution: Execution) -> None:
        if refusal := await self._pass_gates(execution):
            report = self._unstarted(refusal)
        else:
            for job in execution.jobs:
                self._loops.call_each(self.on_started, job)
            runner = self._runners[execution.spec.run_in]
            report = await execution.perform(runner, self._store.clock)
        self._complete(execution, report)

    def _complete(self, execution: Execution, report: Report) -> None:
        execution.report = report
        completions = execution.completions(report)
        in_doubt = self._heartbeat.in_doubt(execution.lease)
        for completion in completions:
            completion.in_doubt = in_doubt
            execution.outcome_bytes += completion.size
        started = self.running.pop(execution, None) is not None
        self._slots.finish(execution.job.name, execution.outcome_bytes, started=started)
        self._slots.unstored_jobs += len(completions)
        for completion in completions:
            self.completer.submit(completion, more_coming=self._slots.prefetched > 0)

    async def _pass_gates(self, execution: Execution) -> Outcome | None:
        """Return None if the handler may start, and otherwise the outcome to store instead."""
        try:
            for gate in self.gates:
                if not execution.stopped and (refusal := await gate(execution)):
                    return refusal
        except BaseException as error:
            self._loops.report(error, "A check before a job's start failed, so the job must wait")
            await asyncio.sleep(_PAUSE_AFTER_GATE_ERROR)
            return Interrupted(Stop.UNSTARTED)
        if self._heartbeat.in_doubt(execution.lease):
            execution.stop(Stop.LOCK_LOST)
        return Interrupted(execution.stopped) if execution.stopped else None

    def _unstarted(self, outcome: Outcome) -> Report:
        return Report(outcome, None, self._store.clock.now())

    def _stored(self, completion: Completion, released: Released | None) -> None:
        job = completion.job
        execution = self.held.pop((job.id, job.token))
        lease = execution.end_lease(job)
        self._heartbeat.drop(lease)
        # End the reference cycle with the execution, which only the garbage collector could free.
        lease.stop = lambda _: None
        self._slots.unstored_jobs -= 1
        if not execution.unstored:
            self._slots.unlock(job.name, execution.outcome_bytes)
        if released:
            self.notify_released(released)
            return
        log.warning("The lock was lost, so this run's outcome does not count", extra=job.log_fields)
        self._loops.call_each(self.on_lost, job)
        if isinstance(outcome := completion.report.outcome, Failed) and outcome.exception:
            clear_locals(outcome.exception)
