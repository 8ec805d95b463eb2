"""Decides what a finished run means for its job. No I/O."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from scheduler.model.clock import later
from scheduler.model.job import State, Wait
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import (
    Failed,
    Interrupted,
    Lost,
    Outcome,
    Skipped,
    Snoozed,
    Stop,
    Succeeded,
    Suspended,
)
from scheduler.model.recurring import Repeat

NOT_KEPT = timedelta(0)
"""The value of `keep=0`."""


@dataclass(frozen=True, slots=True)
class Requeue:
    """The same run is tried again."""

    at: datetime
    attempts: int
    losses: int


@dataclass(frozen=True, slots=True)
class Suspend:
    """The same run goes on when `wait` ends."""

    wait: Wait
    attempts: int
    losses: int


@dataclass(frozen=True, slots=True)
class NextRun:
    """This run is over, and a new run follows, from attempt 1."""

    at: datetime
    tick: datetime | None = None
    run_count: int = 0
    extra_at: datetime | None = None
    """The time that the next run stands for, if it is an extra run of a schedule."""
    tick_due_at: datetime | None = None
    """The time to which an edit has moved the tick after that extra run."""


@dataclass(frozen=True, slots=True)
class End:
    """The job ends in `state`."""

    state: State


@dataclass(frozen=True, slots=True)
class Delete:
    """The job was removed while it was locked."""


Transition = Requeue | Suspend | NextRun | End | Delete


def settle(job: LockedJob, outcome: Outcome, now: datetime) -> Transition:
    """Decide what happens to the job. An edit during the run takes priority over the outcome."""
    if job.ending:
        return Delete() if job.ending == "remove" else End(State.CANCELLED)
    if job.renewed and job.moved_to:
        return NextRun(job.moved_to)
    if isinstance(outcome, Suspended):
        return _suspend(job, outcome.wait, now)
    if requeue := _requeue(job, outcome, now):
        return replace(requeue, at=job.moved_to) if job.moved_to else requeue
    if job.repeat:
        return _next_run(job, job.repeat, outcome, now) or End(State.SUCCEEDED)
    if job.moved_to:
        return NextRun(job.moved_to)
    return End(State.SUCCEEDED if isinstance(outcome, Succeeded) else State.FAILED)


def is_deleted(job: LockedJob, transition: Transition, keep: timedelta | None) -> bool:
    """Whether `keep=0` deletes the job. A schedule stays, so that no call starts it again."""
    succeeded = type(transition) is End and transition.state is State.SUCCEEDED
    return succeeded and keep == NOT_KEPT and not job.repeat


def _suspend(job: LockedJob, wait: Wait, now: datetime) -> Requeue | Suspend:
    """A signal may have come while the run was ending, and `reschedule` may have moved a sleep."""
    if wait.kind == "signal" and wait.name in job.signals:
        return Requeue(now, job.attempt - 1, job.losses)
    if job.moved_to and wait.kind in ("sleep", "retry"):
        wait = replace(wait, until=job.moved_to)
    return Suspend(wait, job.attempt - 1, job.losses)


def _requeue(job: LockedJob, outcome: Outcome, now: datetime) -> Requeue | None:
    """When the same run is tried again, if it is. Only a failure uses an attempt."""
    earlier_attempts = job.attempt - 1
    match outcome:
        case Failed(retry_in=timedelta() as delay):
            return Requeue(later(now, delay), job.attempt, job.losses)
        case Snoozed(delay):
            return Requeue(later(now, delay), earlier_attempts, job.losses)
        case Lost(retry_in=timedelta() as delay):
            return Requeue(
                later(now, delay) if delay else job.due_at, earlier_attempts, job.losses + 1
            )
        case Interrupted(Stop.CANCEL) if job.repeat:
            return None  # The schedule was started again, but this run stays cancelled.
        case Interrupted():
            return Requeue(job.due_at, earlier_attempts, job.losses)
    return None


def _next_run(job: LockedJob, repeat: Repeat, outcome: Outcome, now: datetime) -> NextRun | None:
    """A schedule's next run: a requested extra run, or else its next tick. None at its end."""
    runs, moved_to = job.run_count, job.moved_to or job.tick_due_at
    if job.extra:
        tick = job.tick if job.tick and repeat.allows(job.tick, runs) else None
    else:
        runs += not isinstance(outcome, Skipped)
        tick = repeat.after(job.scheduled_at, runs)
    if job.triggered_at:
        return NextRun(now, tick, runs, job.triggered_at, moved_to)
    if tick:
        return NextRun(moved_to or later(tick, repeat.offset), tick, runs)
    return NextRun(job.moved_to, None, runs, job.moved_to) if job.moved_to else None
