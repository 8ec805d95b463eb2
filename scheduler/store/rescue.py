"""Takes back locks that have expired, for workers and for task lists."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

from scheduler.model.codec import as_bytes
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report
from scheduler.model.retry import MAX_LOSSES, judge_loss, judge_task_loss
from scheduler.store import steps
from scheduler.store.definitions import KeepOf
from scheduler.store.documents import KNOWN_FORMAT, read_locked, validated
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.release import WITHOUT_DATA, Completion, Released, release, release_past_held
from scheduler.store.store import Store

_MAX_BYTES = 16_000_000


def expired_filter(now: datetime) -> Document:
    """Selects the jobs that a rescue may take back."""
    return {**KNOWN_FORMAT, "state": "running", "lockExpiresAt": {"$lt": now}}


async def expired(
    store: Store, now: datetime, limit: int, only: Filter | None = None
) -> list[LockedJob]:
    """Up to `limit` jobs whose lock had expired by `now`, but none that a transaction holds.

    Only the jobs that a rescue may end are read with their data, which their event needs. Once
    those fill `_MAX_BYTES`, further such jobs are left for the next call.
    """
    which = {**expired_filter(now), **(only or {})}
    if skipped := store.skip_locked.skipped:
        which["_id"] = {"$nin": list(skipped)}
    jobs, size = [], 0
    for row in await store.jobs.find(which, WITHOUT_DATA, limit=limit, hint="running"):
        job = read_locked(row)
        if row.get("type") == "task" or not (row.get("ending") or job.losses + 1 >= MAX_LOSSES):
            jobs.append(job)
        elif size < _MAX_BYTES:
            for whole in await store.jobs.find(which | {"_id": job.id}, hint="_id_"):
                jobs.append(read_locked(whole))
                size += len(as_bytes(whole))
    return jobs


async def take_back(
    store: Store, jobs: Sequence[LockedJob], now: datetime, lifetime: timedelta, keep: KeepOf
) -> list[Released]:
    """Release those of `jobs` whose lock had expired by `now`, unless a transaction holds them."""
    completions = []
    for job in jobs:
        stored = validated(job.document)[0]
        # The worker may have died between a step's record and its own write of this.
        if (job.losses or job.attempt > 1) and await steps.made_progress(store, job):
            job.attempt, job.losses = 1, 0
        is_task = stored.get("type") == "task"
        lost = judge_task_loss(job.losses) if is_task else judge_loss(job.losses, lifetime)
        report = Report(lost, stored.get("lockedAt", now), now, {"logs": stored.get("logs")})
        completions.append(Completion(job, report, None if is_task else keep(job.name)))
    released, _ = await release_past_held(
        store, completions, partial(release, store, expired_by=now)
    )
    return released
