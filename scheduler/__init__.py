"""A job scheduler that keeps its jobs in MongoDB."""

from scheduler.app import Scheduler
from scheduler.context import JobContext, current_job
from scheduler.errors import (
    InvalidArguments,
    InvalidSchedule,
    InvalidSettings,
    Refused,
    SchedulerError,
    Unavailable,
)
from scheduler.events import Event
from scheduler.job import Job, Run, State
from scheduler.retry import Abort, Retry, Snooze
from scheduler.when import Cron, next_runs

__all__ = [
    "Abort",
    "Cron",
    "Event",
    "InvalidArguments",
    "InvalidSchedule",
    "InvalidSettings",
    "Job",
    "JobContext",
    "Refused",
    "Retry",
    "Run",
    "Scheduler",
    "SchedulerError",
    "Snooze",
    "State",
    "Unavailable",
    "current_job",
    "next_runs",
]
