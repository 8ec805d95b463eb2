"""A job scheduler that keeps its jobs in MongoDB."""

from scheduler.app import Scheduler
from scheduler.client.group import JobGroup
from scheduler.errors import (
    InvalidArguments,
    InvalidSchedule,
    InvalidSettings,
    JobCancelled,
    JobFailed,
    LockBusy,
    LockLost,
    Refused,
    SchedulerError,
    Unavailable,
)
from scheduler.model.context import JobContext, current_job
from scheduler.model.hooks import Event
from scheduler.model.job import Job, Page, Run, State, Step, Wait
from scheduler.model.limits import Limit, Rate
from scheduler.model.options import Debounce
from scheduler.model.overrides import NameLimits, Override
from scheduler.model.preview import next_runs
from scheduler.model.retry import Abort, Retry, Snooze
from scheduler.model.stats import ErrorGroup, Finding, PurgeReport, Stats, Tally, WorkerInfo
from scheduler.model.timeline import Timeline, TimelineStep
from scheduler.tasks.task import BlockingTask, RunningTask, Task, TaskInfo
from scheduler.when import Cron

__all__ = [
    "Abort",
    "BlockingTask",
    "Cron",
    "Debounce",
    "ErrorGroup",
    "Event",
    "Finding",
    "InvalidArguments",
    "InvalidSchedule",
    "InvalidSettings",
    "Job",
    "JobCancelled",
    "JobContext",
    "JobFailed",
    "JobGroup",
    "Limit",
    "LockBusy",
    "LockLost",
    "NameLimits",
    "Override",
    "Page",
    "PurgeReport",
    "Rate",
    "Refused",
    "Retry",
    "Run",
    "RunningTask",
    "Scheduler",
    "SchedulerError",
    "Snooze",
    "State",
    "Stats",
    "Step",
    "Tally",
    "Task",
    "TaskInfo",
    "Timeline",
    "TimelineStep",
    "Unavailable",
    "Wait",
    "WorkerInfo",
    "current_job",
    "next_runs",
]
