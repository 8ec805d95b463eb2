"""Holds the jobs that a worker has locked, until each one's outcome is stored."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from bson import ObjectId

from scheduler.heartbeat import Heartbeat
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Failed, Interrupted, Outcome, Report, Stop, clear_locals
from scheduler.model.registry import Spec
from scheduler.store.release import Completion, Released
from scheduler.store.store import Store
from scheduler.worker.execute.completer import Completer
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.gates import Gate
from scheduler.worker.execute.runners import Runner
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.loops import Loops

log = logging.getLogger("scheduler")


def _too_late(_: Stop) -> None:
    pass


class Executor:
    def __init__(
        self,
        store: Store,
        loops: Loops,
        heartbeat: Heartbeat,
        slots: Slots,
        runners: Mapping[str, Runner],
    ) -> None:
        self._store = store
        self._heartbeat = heartbeat
        self._slots = slots
        self._runners = runners
        self.completer = Completer(store, loops, self._stored)
        self.held: dict[tuple[ObjectId, ObjectId], Execution] = {}
        """By job id and lock token."""
        self.running: dict[Execution, asyncio.Task[None]] = {}
        self.gates: list[Gate] = []
        self.on_started: list[Callable[[LockedJob], None]] = []
        self.on_released: list[Callable[[Released], None]] = []
        self.on_lost: list[Callable[[LockedJob], None]] = []

    def hold(self, job: LockedJob, spec: Spec) -> Execution:
        """Keep a job locked. The caller must then `start` it or `give_back`."""
        run = self.held[job.id, job.token] = Execution(job, spec)
        self._slots.lock(job.name)
        self._heartbeat.hold(run.lease)
        return run

    def start(self, run: Execution) -> None:
        self._slots.start(run.job.name)
        self.running[run] = asyncio.create_task(self._perform(run))

    def give_back(self, run: Execution) -> None:
        run.report = Report(Interrupted(Stop.UNSTARTED), None, self._store.clock.now())
        self._slots.finish(run.job.name, started=False)
        self.completer.submit(Completion(run.job, run.report, run.spec.keep), urgent=True)

    def stop_all(self, reason: Stop) -> None:
        for run in list(self.running):
            run.stop(reason)

    async def _perform(self, run: Execution) -> None:
        if refusal := await self._admit(run):
            run.report = Report(refusal, None, self._store.clock.now())
        else:
            for listener in self.on_started:
                listener(run.job)
            run.report = await run.perform(self._runners[run.spec.run_in], self._store.clock)
        del self.running[run]
        self._slots.finish(run.job.name, started=True)
        # Until it is stored, it holds back its children, and jobs that need its lock or slot.
        awaited = run.job.has_children or run.spec.limits is not None
        urgent = awaited or self._slots.short_of_locks(run.spec)
        self.completer.submit(Completion(run.job, run.report, run.spec.keep), urgent=urgent)

    async def _admit(self, run: Execution) -> Outcome | None:
        """Why the run does not start, if it does not."""
        for gate in self.gates:
            if not run.stopped and (refusal := await gate(run)):
                return refusal
        if self._heartbeat.in_doubt(run.lease):
            run.stop(Stop.LOCK_LOST)
        return Interrupted(run.stopped) if run.stopped else None

    def _stored(self, completion: Completion, released: Released | None) -> None:
        job = completion.job
        lease = self.held.pop((job.id, job.token)).lease
        self._heartbeat.drop(lease)
        lease.stop = _too_late  # It referred to the run, which only the collector could then free.
        self._slots.unlock(job.name)
        if released is None:
            log.warning(
                "The lock was lost, so this run's outcome does not count", extra=job.log_fields
            )
            for tell in self.on_lost:
                tell(job)
            if isinstance(outcome := completion.report.outcome, Failed) and outcome.exception:
                clear_locals(outcome.exception)
            return
        self.announce(released)

    def announce(self, released: Released) -> None:
        """Tell the listeners that a lock has ended: this worker's own, or one that it rescued."""
        for listener in self.on_released:
            listener(released)
