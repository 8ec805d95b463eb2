"""The reports that an app gives about its jobs and workers."""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from scheduler.model.codec import to_json


class _Report:
    def to_dict(self: Any) -> dict[str, Any]:
        """Return the fields as values that `json.dumps` accepts, with durations in seconds."""
        return {
            name: value.total_seconds() if isinstance(value, timedelta) else to_json(value)
            for name, value in asdict(self).items()
        }


@dataclass(frozen=True)
class Stats(_Report):
    """The counts for one job name, from `app.stats`."""

    waiting: int = 0
    """Jobs that wait for their parents, behind a limit's key, or in a wait of their workflow."""
    queued: int = 0
    """Jobs that start when they are due and a worker has room."""
    running: int = 0
    """Jobs that a worker has locked."""
    succeeded: int = 0
    """Jobs that succeeded and are still kept."""
    failed: int = 0
    """Jobs that failed and have no attempt left."""
    cancelled: int = 0
    """Jobs that were cancelled and are still kept."""
    oldest_due_age: timedelta | None = None
    """How long the oldest due job has waited, also behind a limit's key. None if no job is due."""
    paused: bool = False
    """Whether the name is paused."""
    last_success_at: datetime | None = None
    """When a run last succeeded. Workers store this every 5 seconds."""
    failing_schedules: int = 0
    """Schedules whose last run failed with no attempt left. They also count in their state."""
    run_time_p50: timedelta | None = None
    """The median time that the runs of the last hour took. Like all timings, it is within 4.5%."""
    run_time_p95: timedelta | None = None
    """The time that 95% of those runs did not exceed."""
    lateness_p50: timedelta | None = None
    """The median time from when those runs were due until they started."""
    lateness_p95: timedelta | None = None
    """The lateness that 95% of those runs did not exceed."""


@dataclass(frozen=True)
class Tally(_Report):
    """The runs that ended in one step of `app.history`."""

    start: datetime
    """When the step begins."""
    succeeded: int
    """How many runs succeeded."""
    failed: int
    """How many runs failed."""
    run_time_p50: timedelta | None = None
    """The median time that the runs took. Like all timings, it is within 4.5%."""
    run_time_p95: timedelta | None = None
    """The time that 95% of those runs did not exceed."""
    lateness_p50: timedelta | None = None
    """The median time from when those runs were due until they started."""
    lateness_p95: timedelta | None = None
    """The lateness that 95% of those runs did not exceed."""


@dataclass(frozen=True)
class ErrorGroup(_Report):
    """The failing jobs that have one kind of error, from `app.errors`."""

    error: str
    """The kind: the message with `*` for each id or number. Pass it as the selector `error`."""
    count: int
    """How many of the selected jobs have it."""
    names: tuple[str, ...]
    """The names of those jobs, the commonest first."""
    last_at: datetime | None
    """When one of them last failed."""
    job_id: str
    """A recent one of them. Its last run has the traceback, if it failed in a run."""


@dataclass(frozen=True)
class WorkerInfo(_Report):
    """A live worker, from `app.workers`."""

    id: str
    """The worker's id, which `Job.worker` also shows."""
    host: str
    """The name of its machine."""
    pid: int
    """Its process id."""
    names: tuple[str, ...]
    """The job names that it runs."""
    running: int
    """How many jobs it was running at `seen_at`."""
    max_concurrency: int
    """The most jobs that it runs at once."""
    started_at: datetime
    """When it started."""
    seen_at: datetime
    """When it last reported."""
    paused: bool = False
    """Whether it is paused, and so starts no more jobs."""


@dataclass(frozen=True)
class Finding(_Report):
    """One result of `app.check`."""

    level: Literal["ok", "warning", "error"]
    """How serious it is."""
    topic: str
    """What was checked, such as "connection" or "indexes"."""
    message: str
    """What was found, as a sentence."""


@dataclass(frozen=True)
class Problem:
    """Something that a worker has found wrong with itself or with one of its runs."""

    message: str
    name: str | None = None
    """The job name that it concerns, or None for all of the worker's names."""
    job: str | None = None
    """The id of the one job that it concerns. None means that the worker is stuck."""


def rest_after_counting(seconds: float) -> float:
    """How long to reuse a count that took `seconds`, so that counting stays a small load."""
    return min(seconds * 20, 60)


@dataclass(frozen=True)
class PurgeReport(_Report):
    """What `app.purge` has removed, or would remove in a dry run."""

    removed: dict[str, int]
    """The number of jobs, by name."""
    kept: dict[str, str]
    """For each name that no live worker defines and that keeps jobs, the reason."""
    dry_run: bool
    """Whether the jobs were only counted."""

    @property
    def total(self) -> int:
        """The number of jobs of all names in `removed`."""
        return sum(self.removed.values())
