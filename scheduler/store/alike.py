"""Finds the finished runs that can share one plain write, which is most runs in a flood.

They are the first runs of ordinary jobs that one write has locked, and they have succeeded at about
the same time, with no result and no notes. So only their times differ. All of them record the
earliest start and the latest finish among them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, Protocol, TypeVar

from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report, Succeeded

COARSENESS = timedelta(milliseconds=50)
"""The most by which a recorded time differs from the true one."""

# What a new job has once it is locked. Any other field may change what its release must write.
_ORDINARY = frozenset(
    {"_id", "v", "name", "type", "state", "createdAt", "nextRunAt", "data", "shapes", "meta"}
    | {"priority", "priorityPending", "retry", "timeout", "expires"}
    | {"lockedAt", "lockExpiresAt", "lockToken", "lockedBy", "lastRunAt"}
)


class Finished(Protocol):
    job: LockedJob
    report: Report


F = TypeVar("F", bound=Finished)


@dataclass(slots=True)
class Alike(Generic[F]):
    """Runs that share a write."""

    runs: list[F]
    started_at: datetime
    finished_at: datetime
    first_finish: datetime
    last_start: datetime
    due_at: datetime | None
    """None if each job was due when it was added. Its `createdAt` then says when."""

    def widen(self, started_at: datetime, finished_at: datetime) -> bool:
        """Take in a run's times, unless that would make them too coarse."""
        starts = min(started_at, self.started_at), max(started_at, self.last_start)
        finishes = min(finished_at, self.first_finish), max(finished_at, self.finished_at)
        if max(starts[1] - starts[0], finishes[1] - finishes[0]) > COARSENESS:
            return False
        self.started_at, self.last_start = starts
        self.first_finish, self.finished_at = finishes
        return True


def find_alike(runs: Sequence[F]) -> tuple[list[Alike[F]], list[F]]:
    """The groups of several runs, and the other runs."""
    groups: list[Alike[F]] = []
    latest: dict[object, Alike[F]] = {}
    others = []
    for run in runs:
        job, report = run.job, run.report
        outcome, started, finished = report.outcome, report.started_at, report.finished_at
        if not (
            type(outcome) is Succeeded
            and outcome.result is outcome.no_result is None
            and started
            and not report.notes
            and _ORDINARY.issuperset(job.document)
        ):
            others.append(run)
            continue
        due_at = None if job.due_at == job.document.get("createdAt") else job.due_at
        group = latest.get(key := (job.token.binary, due_at))
        if group and (
            (
                group.started_at <= started <= group.last_start
                and group.first_finish <= finished <= group.finished_at
            )
            or group.widen(started, finished)
        ):
            group.runs.append(run)
        else:
            latest[key] = Alike([run], started, finished, finished, started, due_at)
            groups.append(latest[key])
    others += [group.runs[0] for group in groups if len(group.runs) == 1]
    return [group for group in groups if len(group.runs) > 1], others
