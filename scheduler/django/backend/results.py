"""Shows a job as Django's `TaskResult`."""

import json
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from django.conf import settings
from django.utils import timezone

from scheduler.django.backend.api import base, normalize_json
from scheduler.errors import JobCancelled, JobFailed
from scheduler.model.job import EXPIRED, Job, State
from scheduler.model.outcome import Failed

if TYPE_CHECKING:
    Task: TypeAlias = base.Task[..., Any]
    TaskResult: TypeAlias = base.TaskResult[Any]
else:  # Django's own classes are not generic.
    Task, TaskResult = base.Task, base.TaskResult

Status = base.TaskResultStatus
_STATUSES = {
    State.WAITING: Status.READY,
    State.QUEUED: Status.READY,
    State.RUNNING: Status.RUNNING,
    State.SUCCEEDED: Status.SUCCESSFUL,
    State.FAILED: Status.FAILED,
    State.CANCELLED: Status.FAILED,
}


def as_json(value: object) -> Any:
    """The value after a round trip through JSON, which also turns a dict's keys into text."""
    try:
        return json.loads(json.dumps(normalize_json(value)))
    except TypeError as error:
        hint = "A task takes and returns only JSON. For a model instance, pass its pk."
        raise TypeError(f"{error}. {hint}") from None


def read_result(task: Task, job: Job) -> TaskResult:
    queue = job.name.rpartition(":")[0]
    run_after = local(datetime.fromisoformat(at)) if (at := job.meta.get("run_after")) else None
    workers = [run.worker or "" for run in job.runs]
    starts = [run.started_at for run in job.runs]
    if job.state is State.RUNNING:
        workers.append(job.worker or "")
        starts.append(job.started_at)
    result: TaskResult = base.TaskResult(
        task=replace(task, queue_name=queue, priority=job.priority, run_after=run_after),
        id=job.id,
        status=_STATUSES[job.state],
        enqueued_at=local(job.created_at),
        started_at=local(starts[0]) if starts else None,
        last_attempted_at=local(starts[-1]) if starts else None,
        finished_at=local(job.finished_at) if job.state.ended else None,
        args=job.data.get("args", []),
        kwargs=job.data.get("kwargs", {}),
        backend=task.backend,
        errors=_errors(job),
        # Django counts attempts by this list, and a job keeps only its latest runs.
        worker_ids=[""] * (job.attempt - len(workers)) + workers,
    )
    update(result, _return_value=job.result)
    return result


def update(result: TaskResult, **fields: object) -> None:
    """A result is frozen for users. Django's own backends change it in this way too."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def local(moment: datetime | None) -> datetime | None:
    """The moment as the project expects it: naive, if `USE_TZ` is off."""
    if moment is None or settings.USE_TZ:
        return moment
    return timezone.make_naive(moment, timezone.get_default_timezone())


def task_error(failed: Failed) -> base.TaskError:
    return base.TaskError(
        exception_class_path=failed.error_class or "", traceback=failed.traceback or ""
    )


def _errors(job: Job) -> list[base.TaskError]:
    """Those that its attempts raised, and the reason if it ended without an exception."""
    errors = [
        base.TaskError(exception_class_path=run.error_class, traceback=run.traceback or "")
        for run in job.runs
        if run.error_class
    ]
    if job.state is State.CANCELLED:
        why = f" {job.error}" if job.error == EXPIRED else ""
        errors.append(task_error(Failed.raising(JobCancelled(f"The job was cancelled.{why}"))))
    elif job.state is State.FAILED and not (job.runs and job.runs[-1].error_class):
        errors.append(task_error(Failed.raising(JobFailed(job.error))))
    return errors
