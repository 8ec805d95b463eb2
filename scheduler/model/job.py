"""What users see of a job: an immutable snapshot."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from scheduler.model.codec import to_json


class State(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in UNFINISHED


UNFINISHED = (State.WAITING, State.QUEUED, State.RUNNING)


@dataclass(frozen=True, slots=True)
class Run:
    """One run of a job."""

    outcome: str
    """`succeeded`, `failed`, `snoozed`, `interrupted` or `lost`."""
    attempt: int
    worker: str | None
    scheduled_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    traceback: str | None
    logs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job as it was when it was read."""

    id: str
    name: str
    state: State
    key: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)
    priority: int = 0
    disabled: bool = False
    created_at: datetime | None = None
    next_run_at: datetime | None = None
    finished_at: datetime | None = None
    every: str | None = None
    timezone: str | None = None
    parents: tuple[str, ...] = ()
    """The ids in its `after`."""
    attempt: int = 0
    """The number of the attempt that is running, or else how many were used."""
    worker: str | None = None
    progress: float | None = None
    progress_message: str | None = None
    logs: tuple[str, ...] = ()
    """The lines of the run in progress; those of past runs are in `runs`."""
    result: Any = None
    error: str | None = None
    """Why the latest run failed, or why a job that succeeded has no result."""
    runs: tuple[Run, ...] = ()
    """The latest runs, oldest first."""
    created: bool = field(default=False, compare=False)
    """Whether the call that returned this snapshot added the job."""

    def __hash__(self) -> int:
        return hash(self.id)

    def to_dict(self) -> dict[str, Any]:
        """The snapshot as values that `json.dumps` accepts."""
        return {name: to_json(value) for name, value in asdict(self).items()}


class Page(NamedTuple):
    jobs: list[Job]
    next_id: str | None
    """The `after_id` of the next page, or None at the end."""
