"""Plays a schedule forward on a copy of its document. No I/O."""

from collections.abc import Iterator
from datetime import datetime

from scheduler.model.job import UNFINISHED
from scheduler.model.outcome import Report, Skipped, Succeeded
from scheduler.store.documents import read_locked, sound
from scheduler.store.mongo.driver import Document
from scheduler.store.release import Ending, plan_for


def later_runs(document: Document, at: datetime) -> Iterator[datetime]:
    """When the runs after the next or running one start, if all succeed at once."""
    document, first = sound(document)[0], True
    while document.get("state") in UNFINISHED:
        at = max(at, document.get("nextRunAt", at))
        job = read_locked({"lockedAt": at} | document)
        if not job.repeat or job.ending:
            return
        if not (first or job.skipped):
            yield at
        first = False
        report = Report(Skipped(), None, at) if job.skipped else Report(Succeeded(), at, at)
        document = plan_for(Ending(job, report, None), at).document
