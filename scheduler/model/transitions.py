"""Decides what a finished run means for its job. No I/O."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from scheduler.model.clock import later
from scheduler.model.job import State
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
)
from scheduler.model.recurring import Repeat


@dataclass(frozen=True, slots=True)
class Requeue:
    """The same run is tried again."""

    at: datetime
    attempts: int
    losses: int


@dataclass(frozen=True, slots=True)
class NextRun:
    """This run is over, and a new one follows with fresh attempts."""

    at: datetime
    tick: datetime | None = None
    run_count: int = 0
    extra_at: datetime | None = None
    """The time that the next run stands for, if it is beside the ticks."""
    tick_due_at: datetime | None = None
    """Where an edit has moved the tick that follows such a run."""


@dataclass(frozen=True, slots=True)
class End:
    state: State


@dataclass(frozen=True, slots=True)
class Delete:
    pass


Transition = Requeue | NextRun | End | Delete


def settle(job: LockedJob, outcome: Outcome, now: datetime) -> Transition:
    if job.ending:
        return Delete() if job.ending == "remove" else End(State.CANCELLED)
    if job.renewed and job.moved_to:
        return NextRun(job.moved_to)
    if again := _again(job, outcome, now):
        return replace(again, at=job.moved_to) if job.moved_to else again
    if job.repeat:
        return _next_run(job, job.repeat, outcome, now) or End(State.SUCCEEDED)
    if job.moved_to:
        return NextRun(job.moved_to)
    return End(State.SUCCEEDED if isinstance(outcome, Succeeded) else State.FAILED)


def _again(job: LockedJob, outcome: Outcome, now: datetime) -> Requeue | None:
    unused = job.attempt - 1
    match outcome:
        case Failed(retry_in=timedelta() as delay):
            return Requeue(later(now, delay), job.attempt, job.losses)
        case Snoozed(delay):
            return Requeue(later(now, delay), unused, job.losses)
        case Lost(retry_in=timedelta() as delay):
            return Requeue(later(now, delay) if delay else job.due_at, unused, job.losses + 1)
        case Interrupted(Stop.CANCEL) if job.repeat:
            return None  # The schedule was started again, but this run stays cancelled.
        case Interrupted():
            return Requeue(job.due_at, unused, job.losses)
    return None


def _next_run(job: LockedJob, repeat: Repeat, outcome: Outcome, now: datetime) -> NextRun | None:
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
