"""Takes back locks that have expired, for workers and for task lists."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from scheduler.failure import judge_loss
from scheduler.locked import LockedJob
from scheduler.outcome import Lost, Report
from scheduler.store.catalog import KeepOf
from scheduler.store.documents import sound
from scheduler.store.release import Ending, Released, release
from scheduler.store.store import Store

SUSPECT_LOSSES = 5
"""A task that lost this many locks runs alone, so that its next losses are its own."""
MAX_TASK_LOSSES = 10


async def take_back(
    store: Store, jobs: Sequence[LockedJob], now: datetime, lifetime: timedelta, keep: KeepOf
) -> list[Released]:
    """Release those of `jobs` whose lock had expired by `now`."""
    endings = []
    for job in jobs:
        stored = sound(job.document)[0]
        is_task = stored.get("type") == "task"
        lost = _judge_task(job) if is_task else judge_loss(job, lifetime)
        report = Report(lost, stored.get("lockedAt", now), now, {"logs": stored.get("logs")})
        endings.append(Ending(job, report, None if is_task else keep(job.name)))
    return await release(store, endings, expired_by=now)


def _judge_task(job: LockedJob) -> Lost:
    """People kill scripts far more often than workers, so a loss says less about a task."""
    if job.losses + 1 >= MAX_TASK_LOSSES:
        return Lost(
            f"The task lost its lock {MAX_TASK_LOSSES} times, so it probably kills its script, "
            "as by running out of memory."
        )
    # Any delay sends it to the end of the list, out of the way of the next kill.
    delay = timedelta(microseconds=1 if job.losses else 0)
    return Lost("Its script died, froze, dropped it or lost the database.", delay)
