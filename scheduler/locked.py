"""A job as its lock holder sees it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from bson import ObjectId

from scheduler.repeat import Repeat


@dataclass(slots=True)
class LockedJob:
    id: ObjectId
    name: str
    token: ObjectId
    """Proves the lock: a write that carries it misses once the lock is another's."""
    due_at: datetime
    scheduled_at: datetime
    """The time that this run stands for, which retries leave alone."""
    attempt: int = 1
    losses: int = 0
    data: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    checkpoint: Any = None

    repeat: Repeat | None = None
    tick: datetime | None = None
    """The oldest tick that the schedule owes."""
    extra: bool = False
    """Whether this run is beside the schedule's ticks, so that `tick` is still owed after it."""

    ending: str | None = None
    """What an edit asked for while the job was locked: `cancel` or `remove`."""

    fault: str | None = None
    """Why the document cannot be run, if it cannot."""
    document: dict[str, Any] = field(default_factory=dict)
