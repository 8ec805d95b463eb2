"""Takes back locks that have expired, for workers and for task lists."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report
from scheduler.model.retry import judge_loss, judge_task_loss
from scheduler.store.definitions import KeepOf
from scheduler.store.documents import KNOWN_FORMAT, read_locked, validated
from scheduler.store.mongo.driver import Filter
from scheduler.store.release import Completion, Released, release, release_past_held
from scheduler.store.store import Store


async def expired(
    store: Store, now: datetime, limit: int, only: Filter | None = None
) -> list[LockedJob]:
    """Jobs whose lock had expired by `now`, without their data and without skipped jobs."""
    which = {**KNOWN_FORMAT, "state": "running", "lockExpiresAt": {"$lt": now}, **(only or {})}
    if skipped := store.skip_locked.skipped:
        which["_id"] = {"$nin": list(skipped)}
    rows = await store.jobs.find(which, {"data": 0, "result": 0}, limit=limit, hint="running")
    return [read_locked(row) for row in rows]


async def take_back(
    store: Store, jobs: Sequence[LockedJob], now: datetime, lifetime: timedelta, keep: KeepOf
) -> list[Released]:
    """Release those of `jobs` whose lock had expired by `now`, unless a transaction holds them."""
    completions = []
    for job in jobs:
        stored = validated(job.document)[0]
        is_task = stored.get("type") == "task"
        lost = judge_task_loss(job.losses) if is_task else judge_loss(job.losses, lifetime)
        report = Report(lost, stored.get("lockedAt", now), now, {"logs": stored.get("logs")})
        completions.append(Completion(job, report, None if is_task else keep(job.name)))
    released, _ = await release_past_held(
        store, completions, partial(release, store, expired_by=now)
    )
    return released
