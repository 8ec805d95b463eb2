"""A job as its lock holder sees it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from bson import ObjectId

from scheduler.model.recurring import Repeat
from scheduler.model.retry import Retry


@dataclass(slots=True)
class LockedJob:
    id: ObjectId
    name: str
    token: ObjectId
    """Proves the lock: a write that carries it misses once the lock is another's."""
    due_at: datetime
    scheduled_at: datetime
    """The time that this run stands for, which retries leave alone."""
    lock_sent_at: float = 0.0
    """When the write that locked it was sent, on the monotonic clock."""
    attempt: int = 1
    losses: int = 0
    data: dict[str, Any] = field(default_factory=dict)
    shapes: dict[str, Any] = field(default_factory=dict)
    """What the stored form of each argument in `data` does not tell about its type."""
    format: int = 1
    meta: dict[str, Any] = field(default_factory=dict)
    checkpoint: Any = None
    retry: Retry | None = None
    timeout: timedelta | None = None

    repeat: Repeat | None = None
    tick: datetime | None = None
    """The oldest tick that the schedule owes."""
    tick_due_at: datetime | None = None
    """When that tick is due, if it was moved and an extra run comes first."""
    extra: bool = False
    """Whether this run is beside the schedule's ticks, so that `tick` is still owed after it."""

    skipped: bool = False
    """Whether this tick is dropped for being late."""
    run_count: int = 0
    """The schedule's runs so far, towards `times`."""
    triggered_at: datetime | None = None
    """When an extra run was asked for, to follow this one."""

    ending: str | None = None
    """What an edit asked for while the job was locked: `cancel`, `remove` or `retire`."""
    moved_to: datetime | None = None
    """When an edit asked for the next run to be."""
    renewed: bool = False
    """Whether that next run has new data, and so starts afresh."""

    fault: str | None = None
    """Why the document cannot be run, if it cannot."""
    document: dict[str, Any] = field(default_factory=dict)

    @property
    def log_fields(self) -> dict[str, str]:
        return {"job": self.name, "job_id": str(self.id)}
