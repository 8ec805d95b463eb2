"""Reads one of Agenda's documents. It stores no state, so the state is derived from five times."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import bson

from scheduler.errors import InvalidArguments
from scheduler.model.codec import BSON
from scheduler.store.mongo.driver import Document

_TIMES = ("nextRunAt", "lockedAt", "lastRunAt", "lastFinishedAt", "failedAt")
FIELDS = {
    *("_id", "name", "type", "data", "priority", "disabled", "progress", "result", *_TIMES),
    *("failCount", "failReason", "lastModifiedBy", "shouldSaveResult", "fork", "debounceStartedAt"),
    *("repeatInterval", "repeatTimezone", "repeatAt", "startDate", "endDate", "skipDays"),
    *("attempts", "backoff", "runCount", "finishedCount"),  # Pulse's
}


@dataclass(frozen=True, slots=True)
class AgendaJob:
    """One of Agenda's documents, with its times checked."""

    document: Document
    due: datetime | None
    locked: datetime | None
    started: datetime | None
    finished: datetime | None
    failed_at: datetime | None

    @classmethod
    def read(cls, document: Document) -> "AgendaJob":
        times: list[Any] = [document.get(field) for field in _TIMES]
        for field, value in zip(_TIMES, times, strict=True):
            if not isinstance(value, datetime | None):
                raise InvalidArguments(f"Its {field} is not a date.")
        return cls(document, *times)

    @property
    def interrupted(self) -> bool:
        """Whether the latest run began and never ended."""
        ended = self.finished or self.failed_at
        if ended and self.failed_at and not self.locked:  # A failure ends a run too.
            ended = max(ended, self.failed_at)
        return self.started is not None and (ended is None or ended < self.started)

    @property
    def failed(self) -> bool:
        """Whether the latest run failed. `failedAt` stays after a later success."""
        if self.failed_at is None or self.interrupted:
            return False
        # A handler that calls job.fail() and returns finishes later than it failed.
        during_run = self.started is not None and self.failed_at > self.started
        return during_run or self.finished is None or self.failed_at >= self.finished


def repeats(document: Document) -> bool:
    return bool(document.get("repeatInterval") or document.get("repeatAt"))


def fingerprint(document: Document) -> bytes:
    """A hash that changes when Agenda changes the job."""
    kept = {
        field: value
        for field, value in sorted(document.items())
        if value is not None and field != "lastModifiedBy"
    }
    return hashlib.blake2b(bson.encode(kept, codec_options=BSON), digest_size=8).digest()
