"""Decides what a finished run means for its job. No I/O."""

from dataclasses import dataclass
from datetime import datetime

from scheduler.job import State
from scheduler.locked import LockedJob
from scheduler.outcome import Interrupted, Lost, Outcome, Stop, Succeeded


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


@dataclass(frozen=True, slots=True)
class End:
    state: State


Transition = Requeue | NextRun | End


def settle(job: LockedJob, outcome: Outcome, now: datetime) -> Transition:
    if job.ending == "cancel":
        return End(State.CANCELLED)
    if again := _again(job, outcome, now):
        return again
    if job.repeat:
        tick = job.tick if job.extra else job.repeat.after(job.scheduled_at)
        return NextRun(tick, tick) if tick else End(State.SUCCEEDED)
    return End(State.SUCCEEDED if isinstance(outcome, Succeeded) else State.FAILED)


def _again(job: LockedJob, outcome: Outcome, now: datetime) -> Requeue | None:
    unused = job.attempt - 1
    match outcome:
        case Interrupted(reason) if reason is not Stop.CANCEL or not job.repeat:
            return Requeue(job.due_at, unused, job.losses)
        case Lost():
            return Requeue(job.due_at, unused, job.losses + 1)
    return None
