"""The handler that runs a task, and sends Django's signals around it."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from asgiref.sync import sync_to_async

import scheduler.django
from scheduler.django.backend.api import base, signals
from scheduler.django.backend.results import (
    Status,
    Task,
    as_json,
    local,
    read_result,
    task_error,
    update,
)
from scheduler.model.codec import MAX_RESULT, encode
from scheduler.model.context import current_job
from scheduler.model.outcome import Failed
from scheduler.model.retry import judge
from scheduler.store.documents import read_job


def handler_for(task: Task) -> Callable[..., Any]:
    def on_thread(args: list[Any] | None = None, kwargs: dict[str, Any] | None = None) -> Any:
        attempt = Attempt(task, args or [], kwargs or {})
        attempt.started()
        try:
            return attempt.returned(attempt.call())
        except BaseException as error:
            attempt.raised(error)
            raise

    async def on_loop(args: list[Any] | None = None, kwargs: dict[str, Any] | None = None) -> Any:
        attempt = Attempt(task, args or [], kwargs or {})
        await sync_to_async(attempt.started)()  # Receivers may block, as by using the ORM.
        try:
            return await sync_to_async(attempt.returned)(await attempt.call())
        except BaseException as error:
            await sync_to_async(attempt.raised)(error)
            raise

    handler = on_loop if inspect.iscoroutinefunction(task.func) else on_thread
    handler.__module__ = task.func.__module__
    return handler


class Attempt:
    """One run of a task. A receiver that raises is logged, and does not change the outcome."""

    def __init__(self, task: Task, args: list[Any], kwargs: dict[str, Any]) -> None:
        self._job = current_job()
        self._sender = type(task.get_backend())
        stored = read_job(self._job.locked.document)
        self._result = read_result(task, replace(stored, data={"args": args, "kwargs": kwargs}))

    def started(self) -> None:
        signals.task_started.send_robust(self._sender, task_result=self._result)

    def call(self) -> Any:
        result = self._result
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def returned(self, value: object) -> Any:
        # A job would succeed without a result that is too large. A `TaskResult` cannot say that.
        stored = encode(as_json(value), "result", MAX_RESULT)
        self._finish(status=Status.SUCCESSFUL, _return_value=stored)
        return stored

    def raised(self, error: BaseException) -> None:
        job = self._job
        retry = job.locked.retry or scheduler.django.app._runtime.registry.specs[job.name].retry
        outcome = judge(error, job.attempt, retry)
        if isinstance(outcome, Failed) and outcome.kind == "failed":
            self._finish(status=Status.FAILED, errors=[*self._result.errors, task_error(outcome)])

    def _finish(self, **fields: object) -> None:
        if not self._job.cancelled:  # Otherwise the worker does not store this outcome.
            update(self._result, finished_at=local(scheduler.django.app.clock.now()), **fields)
            signals.task_finished.send_robust(self._sender, task_result=self._result)
