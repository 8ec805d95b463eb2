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
from scheduler.job import Job, Run, State

__all__ = [
    "InvalidArguments",
    "InvalidSchedule",
    "InvalidSettings",
    "Job",
    "JobContext",
    "Refused",
    "Run",
    "Scheduler",
    "SchedulerError",
    "State",
    "Unavailable",
    "current_job",
]
