"""Decides whether and when a run that went wrong is tried again."""

import random
from dataclasses import replace
from datetime import timedelta

from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Failed, Lost, Snoozed, describe
from scheduler.model.retry import Abort, Retry, Snooze

# From so many lost locks on, a job may be what kills workers.
UNSTOCKED_LOSSES = 2
"""It is not locked ahead, where it could lose a lock without running."""
QUARANTINE_LOSSES = 3
"""It runs beside no other such job."""
MAX_LOSSES = 5

SUSPECT_LOSSES = 5
"""A task that lost this many locks runs alone, so that its next losses are its own."""
MAX_TASK_LOSSES = 10


def judge(error: BaseException, attempt: int, retry: Retry | None) -> Failed | Snoozed:
    if isinstance(error, Snooze) and isinstance(getattr(error, "delay", None), timedelta):
        return Snoozed(error.delay)
    failed = Failed.raising(error)
    if retry is None or isinstance(error, Abort) or not retry.allows(error, attempt):
        return failed
    try:
        return replace(failed, retry_in=retry.delay_after(attempt, error))
    except BaseException as fault:
        note = f" (The backoff function failed too, so the plain delay applies: {describe(fault)})"
        return replace(failed, error=failed.error + note, retry_in=retry.delay)


def judge_loss(job: LockedJob, lock_lifetime: timedelta) -> Lost:
    if job.losses + 1 >= MAX_LOSSES:
        return Lost(
            f"The job lost its lock {MAX_LOSSES} times, so it probably kills its worker, as by "
            'running out of memory. With run_in="process", a crash fails only the job.'
        )
    if job.losses == 0:
        return Lost("Its worker died, froze or lost the database.", timedelta(0))
    # At random, so that the jobs that ran beside a killer part from it.
    delay = lock_lifetime / 4 * 2 ** (job.losses - 1) * random.random()
    return Lost("Its worker died, froze or lost the database again.", delay)


def judge_task_loss(job: LockedJob) -> Lost:
    """People kill scripts far more often than workers, so a loss says less about a task."""
    if job.losses + 1 >= MAX_TASK_LOSSES:
        return Lost(
            f"The task lost its lock {MAX_TASK_LOSSES} times, so it probably kills its script, "
            "as by running out of memory."
        )
    # Any delay sends it to the end of the list, out of the way of the next kill.
    delay = timedelta(microseconds=1 if job.losses else 0)
    return Lost("Its script died, froze, dropped it or lost the database.", delay)
