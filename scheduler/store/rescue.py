"""Takes back locks that have expired, for workers and for task lists."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from scheduler.failure import judge_loss, judge_task_loss
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report
from scheduler.store.definitions import KeepOf
from scheduler.store.documents import sound
from scheduler.store.release import Ending, Released, release
from scheduler.store.store import Store


async def take_back(
    store: Store, jobs: Sequence[LockedJob], now: datetime, lifetime: timedelta, keep: KeepOf
) -> list[Released]:
    """Release those of `jobs` whose lock had expired by `now`."""
    endings = []
    for job in jobs:
        stored = sound(job.document)[0]
        is_task = stored.get("type") == "task"
        lost = judge_task_loss(job) if is_task else judge_loss(job, lifetime)
        report = Report(lost, stored.get("lockedAt", now), now, {"logs": stored.get("logs")})
        endings.append(Ending(job, report, None if is_task else keep(job.name)))
    return await release(store, endings, expired_by=now)
