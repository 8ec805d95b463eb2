"""Takes back locks that have expired, for workers and for task lists."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report
from scheduler.model.retry import judge_loss, judge_task_loss
from scheduler.store.definitions import KeepOf
from scheduler.store.documents import validated
from scheduler.store.release import Completion, Released, release
from scheduler.store.store import Store


async def take_back(
    store: Store, jobs: Sequence[LockedJob], now: datetime, lifetime: timedelta, keep: KeepOf
) -> list[Released]:
    """Release those of `jobs` whose lock had expired by `now`."""
    completions = []
    for job in jobs:
        stored = validated(job.document)[0]
        is_task = stored.get("type") == "task"
        lost = judge_task_loss(job.losses) if is_task else judge_loss(job.losses, lifetime)
        report = Report(lost, stored.get("lockedAt", now), now, {"logs": stored.get("logs")})
        completions.append(Completion(job, report, None if is_task else keep(job.name)))
    return await release(store, completions, expired_by=now)
