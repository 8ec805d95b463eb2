"""What an app reports about its jobs and workers, beyond single snapshots."""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from scheduler.model.codec import to_json


class _Report:
    def to_dict(self: Any) -> dict[str, Any]:
        """For JSON, with durations in seconds."""
        return {
            name: value.total_seconds() if isinstance(value, timedelta) else to_json(value)
            for name, value in asdict(self).items()
        }


@dataclass(frozen=True)
class Stats(_Report):
    """How the jobs of one name stand."""

    waiting: int = 0
    queued: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    oldest_due_age: timedelta | None = None
    """How long the oldest due job has waited. None if no job is due."""
    paused: bool = False
    last_success_at: datetime | None = None


@dataclass(frozen=True)
class Tally(_Report):
    """The runs that ended in one span of time."""

    start: datetime
    succeeded: int
    failed: int


@dataclass(frozen=True)
class WorkerInfo(_Report):
    """A live worker, as of `seen_at`."""

    id: str
    host: str
    pid: int
    names: tuple[str, ...]
    running: int
    max_concurrency: int
    started_at: datetime
    seen_at: datetime


@dataclass(frozen=True)
class Finding(_Report):
    """One line of `check`."""

    level: Literal["ok", "warning", "error"]
    topic: str
    message: str


def rest_after_counting(seconds: float) -> float:
    """How long a count that took `seconds` serves, so that counting stays a small load."""
    return min(seconds * 20, 60)
