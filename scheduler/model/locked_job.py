"""A job as the holder of its lock sees it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from bson import ObjectId

from scheduler.model.job import Wait
from scheduler.model.recurring import Repeat
from scheduler.model.retry import Retry


@dataclass(slots=True)
class LockedJob:
    """The typed fields of a locked job's document, as they were when the document was read."""

    id: ObjectId
    name: str
    token: ObjectId
    """Proves the lock. A write with this token matches nothing after the lock has ended."""
    due_at: datetime
    scheduled_at: datetime
    """The time that this run stands for. Retries do not change it."""
    locked_at: datetime | None = None
    locked_by: str | None = None
    """The id of the worker that holds the lock."""
    lock_sent_at: float = 0.0
    """When the write that locked the job was sent, on the monotonic clock."""
    key: str = ""
    attempt: int = 1
    losses: int = 0
    """How many times the job's lock has expired."""
    data: dict[str, Any] = field(default_factory=dict)
    shapes: dict[str, Any] = field(default_factory=dict)
    """What the stored form of each argument in `data` does not tell about its type."""
    format: int = 1
    meta: dict[str, Any] = field(default_factory=dict)
    checkpoint: Any = None
    retry: Retry | None = None
    timeout: timedelta | None = None
    expires: timedelta | None = None
    tried: bool = False
    """Whether this run was started before, or is a schedule's extra run."""

    # Only for workflows
    has_records: bool = False
    """Whether this pass has begun to record steps."""
    wait: Wait | None = None
    """The last wait of this pass."""
    signals: Collection[str] = ()
    """The names of its signals that no wait has taken."""

    # Only for schedules
    repeat: Repeat | None = None
    tick: datetime | None = None
    """The oldest tick that has not run yet."""
    tick_due_at: datetime | None = None
    """When that tick is due, if it was moved and an extra run comes first."""
    extra: bool = False
    """Whether this run is in addition to the ticks, so that `tick` must still run after it."""
    skipped: bool = False
    """Whether this tick is dropped because it is too late."""
    run_count: int = 0
    """The schedule's runs so far, which `times` limits."""
    triggered_at: datetime | None = None
    """When an extra run was requested, to follow this run."""

    # Edits that were made while the job was locked
    ending: str | None = None
    """How an edit asked the job to end: `cancel`, `remove` or `retire`."""
    moved_to: datetime | None = None
    """The time that an edit set for the next run."""
    renewed: bool = False
    """Whether that next run has new data, and so starts with its first attempt."""
    stop_requested: bool = False
    """Whether this run must stop, although the job was added again and will not end."""
    disabled: bool = False

    fault: str | None = None
    """Why the document cannot be run, if it cannot."""
    document: dict[str, Any] = field(default_factory=dict)
    """The stored document. Only `store/` reads its fields."""

    @property
    def log_fields(self) -> dict[str, str]:
        return {"job": self.name, "job_id": str(self.id)}

    @property
    def edited(self) -> bool:
        """Whether an edit since the lock keeps this run from starting."""
        return bool(self.ending or self.moved_to or self.stop_requested or self.disabled)

    def is_late(self, default: timedelta | None, now: datetime) -> bool:
        """Whether its `expires`, or else the definition's, has passed before its first start."""
        expires = self.expires or default
        if not expires or self.tried or self.fault:
            return False
        tick_due_at = self.repeat.due_at(self.scheduled_at) if self.repeat else self.due_at
        return now - max(self.due_at, tick_due_at) > expires

    def end_of(self, key: str) -> datetime | None:
        """When the last wait ends, if it has this key. `reschedule` may have moved that time."""
        return self.wait.until if self.wait and self.wait.key == key else None
