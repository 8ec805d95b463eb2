"""A task's lock as its holder sees it, and the ways in which it ends."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from scheduler.heartbeat import Heartbeat, Lease
from scheduler.model.clock import Clock
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import (
    MAX_ERROR,
    Failed,
    Interrupted,
    Outcome,
    Report,
    Stop,
    clip,
)
from scheduler.model.retry import Retry, judge
from scheduler.store.release import Completion, Released, release
from scheduler.store.store import Store

GIVEN_BACK = Interrupted(Stop.SHUTDOWN)


class Hold:
    """A locked task, renewed until it is dropped."""

    def __init__(
        self, job: LockedJob, retry: Retry, clock: Clock, heartbeat: Heartbeat, locked_at: float
    ) -> None:
        self.job = job
        self.stopped: Stop | None = None
        self.interrupt: Callable[[], object] | None = None
        self.ending: Completion | None = None
        self.dropped = False
        self.lease = Lease(job.id, job.token, locked_at, self.stop)
        self._retry = retry
        self._clock = clock
        self._heartbeat = heartbeat
        heartbeat.hold(self.lease)

    def stop(self, reason: Stop) -> None:
        """Safe from any thread; the first reason stands."""
        if self.stopped is None:
            self.stopped = reason
            if interrupt := self.interrupt:
                interrupt()

    def failure(self, error: object) -> Outcome:
        if isinstance(error, BaseException):
            outcome = judge(error, self.job.attempt, self._retry)
            # Nothing reads a task's exception, which would keep the function's locals alive.
            return replace(outcome, exception=None) if isinstance(outcome, Failed) else outcome
        failed = Failed(clip(str(error), MAX_ERROR))
        again = self.job.attempt < self._retry.attempts
        return replace(failed, retry_in=timedelta(0)) if again else failed

    def decide(self, outcome: Outcome) -> None:
        started_at = None if outcome is GIVEN_BACK else self.job.locked_at
        self.ending = Completion(
            self.job, Report(outcome, started_at, self._clock.now()), keep=None
        )

    def drop(self) -> None:
        """Stop renewing. A lock that was not released then expires."""
        if not self.dropped:
            self.dropped = True
            self._heartbeat.drop(self.lease)
            self.lease.stop = lambda _: None  # Ends a reference cycle that holds data and result.


async def store_completions(store: Store, holds: Sequence[Hold]) -> list[Released]:
    """Write what was decided. After an error the locks are still held, to try again."""
    released = await release(store, [hold.ending for hold in holds if hold.ending])
    for hold in holds:
        hold.drop()
    return released
