"""A backend for Django's Tasks API.

Django validates each task when it is declared. The backend then defines one job for each queue,
named as in `default:shop.tasks.resize`. So a worker runs only declared tasks, as it runs only
defined jobs, and no stored name is ever imported.
"""

import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from bson import ObjectId
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.urls import get_resolver
from django.utils import timezone

import scheduler.django
from scheduler.django.backend.api import BaseTaskBackend, exceptions, signals
from scheduler.django.backend.handlers import handler_for
from scheduler.django.backend.results import Task, TaskResult, as_json, read_result
from scheduler.errors import InvalidSettings
from scheduler.model.registry import SCHEDULE_OPTIONS


class Declared(NamedTuple):
    task: Task
    late: bool
    """Whether it was declared after Django had started, so that a worker may not know it."""


# By job name. It is not on the backend, because Django makes a backend for each thread.
_declared: dict[str, Declared] = {}
_declaring = threading.Lock()


class Backend(BaseTaskBackend):
    """Runs Django's tasks as jobs. `OPTIONS` maps patterns of job names to `@app.job` options."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        for pattern, options in self.options.items():
            if not isinstance(options, dict):
                raise InvalidSettings(
                    f'The OPTIONS of TASKS["{alias}"] map patterns of job names to options. '
                    f'For every task, write {{"*": {{"{pattern}": ...}}}}.'
                )

    def validate_task(self, task: Task) -> None:
        super().validate_task(task)
        with _declaring:
            for queue in {*self.queues, task.queue_name}:  # `using` may choose any of them.
                name = _job_name(task, queue)
                if name not in _declared or _declared[name].task.func is not task.func:
                    options = self._options_for(task, queue)
                    scheduler.django.app.job(name, **options)(handler_for(task))
                    _declared[name] = Declared(task, late=apps.ready)

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        self.validate_task(task)
        app, name = scheduler.django.app, _job_name(task, task.queue_name)
        data, priority = as_json({"args": args, "kwargs": kwargs}), int(task.priority)
        if (at := task.run_after) is None:
            job = app.sync.now(name, data, priority=priority)
        else:
            if timezone.is_naive(at):
                at = timezone.make_aware(at, timezone.get_default_timezone())
            meta = {"run_after": at.isoformat()}  # A retry changes the job's own time.
            job = app.sync.schedule(at, name, data, priority=priority, meta=meta)
        if _declared[name].late:
            app._runtime.registry.warn_once(_unknown_to_workers(name))
        result = read_result(task, job)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult:
        job = scheduler.django.app.sync.get(result_id) if ObjectId.is_valid(result_id) else None
        if job is None:
            raise exceptions.TaskResultDoesNotExist(result_id)
        if job.name not in _declared:
            raise exceptions.TaskResultDoesNotExist(
                f'{result_id} is a job of "{job.name}", which is not a task in this process.'
            )
        return read_result(_declared[job.name].task, job)

    def check(self, **kwargs: Any) -> Iterator[checks.CheckMessage]:
        if not apps.is_installed("scheduler.django"):
            message = 'Add "scheduler.django" to INSTALLED_APPS, or no worker can run the tasks.'
            yield checks.Error(message, id="scheduler.E101")
            return
        if getattr(settings, "ROOT_URLCONF", None):
            _ = get_resolver().url_patterns  # This imports the views, and the tasks that they use.
        for name, (task, late) in _declared.items():
            if late and task.backend == self.alias and name == _job_name(task, task.queue_name):
                yield checks.Warning(_unknown_to_workers(name), id="scheduler.W101")
        for pattern in self.options:
            if not any(fnmatchcase(name, pattern) for name in _declared):
                yield checks.Warning(
                    f'"{pattern}" in the OPTIONS of TASKS["{self.alias}"] matches no task.',
                    hint='A task\'s job is named as in "default:shop.tasks.resize".',
                    id="scheduler.W102",
                )

    def _options_for(self, task: Task, queue: str) -> dict[str, Any]:
        merged: dict[str, Any] = {"priority": int(task.priority)}
        for pattern, options in self.options.items():
            if fnmatchcase(_job_name(task, queue), pattern):
                merged |= options
        if queue == task.queue_name:
            return merged
        # Otherwise a schedule would run once in each queue.
        return {k: v for k, v in merged.items() if k not in ("every", *SCHEDULE_OPTIONS)}


def _job_name(task: Task, queue: str) -> str:
    return f"{queue}:{task.module_path}"


def _unknown_to_workers(name: str) -> str:
    task = _declared[name].task
    return (
        f'Workers may not know the task "{name}", and then its jobs stay queued. Import '
        f"{task.func.__module__} in an app's tasks.py. The task must be declared for the backend "
        f'"{task.backend}", and its queue must be in QUEUES.'
    )
