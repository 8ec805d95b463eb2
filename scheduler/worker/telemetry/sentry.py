"""Reports each job that fails for good to Sentry, if the application has set Sentry up.

Only the release shows whether a failure is the last one. So a run leaves what it knows on its
exception, and the worker sends the event later. A child process sends no failure itself.
"""

import os
import sys
from functools import cache
from typing import Any

from scheduler.model.context import JobContext, finish_after
from scheduler.model.hooks import CallNext
from scheduler.model.outcome import Failed, Lost
from scheduler.model.redact import redact
from scheduler.model.retry import Snooze
from scheduler.model.workflow.records import Suspension
from scheduler.store.release import Released
from scheduler.worker.telemetry import job_logger

_SCOPE = "_scheduler_sentry_scope"
_FROM_CHILD = "_scheduler_sentry_event"


def in_use() -> bool:
    """Whether the application has called `sentry_sdk.init`, in a release that has scopes."""
    sdk: Any = sys.modules.get("sentry_sdk")
    return hasattr(sdk, "get_isolation_scope") and bool(sdk.get_client().is_active())


async def in_own_scope(job: JobContext, call_next: CallNext) -> Any:
    """A middleware, so that runs at the same time keep their own tags and breadcrumbs."""
    import sentry_sdk

    _drop_repeated_logs()
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_tags(job.locked.log_fields)
        try:
            return await finish_after(job, call_next())
        except BaseException as error:
            vars(error)[_SCOPE] = scope
            raise


async def in_child(job: JobContext, call_next: CallNext) -> Any:
    """The same in a child process. Frames and scopes do not pickle, but an event does."""
    from sentry_sdk.utils import event_from_exception

    try:
        return await in_own_scope(job, call_next)
    except (Snooze, Suspension) as wait:
        del vars(wait)[_SCOPE]
        raise
    except BaseException as error:
        event, _ = event_from_exception(error)
        # With no hint, Sentry does not yet count the exception as reported.
        vars(error)[_FROM_CHILD] = vars(error).pop(_SCOPE).apply_to_event(event, {})
        raise


def report(released: Released) -> None:
    """Send the event, if the job or the tick has no attempt left."""
    import sentry_sdk
    from sentry_sdk.utils import event_from_exception

    _drop_repeated_logs()
    job, outcome = released.job, released.report.outcome
    if not isinstance(outcome, Failed | Lost) or outcome.kind != "failed":
        return
    event: Any = {"level": "error", "message": outcome.error}
    hint: dict[str, Any] = {}
    scope = None
    if isinstance(outcome, Failed) and (error := outcome.exception):
        event, hint = event_from_exception(error)
        event = vars(error).pop(_FROM_CHILD, None) or event
        for value in event["exception"]["values"]:
            value["value"] = redact(value.get("value") or "")
            value["mechanism"] = (value.get("mechanism") or {}) | {"handled": False}
        # After a timeout, the cause is what the handler raised.
        scope = vars(error).pop(_SCOPE, None) or vars(error.__cause__ or error).pop(_SCOPE, None)
    event["transaction"] = job.name
    event["tags"] = event.get("tags", {}) | job.log_fields
    event.setdefault("contexts", {})["job"] = {"attempt": job.attempt}
    with sentry_sdk.scope.use_isolation_scope(scope or sentry_sdk.get_isolation_scope()):
        sentry_sdk.capture_event(event, hint)


@cache
def _drop_repeated_logs() -> None:
    """Sentry's logging integration makes an event of each error line, which repeats two kinds.

    They are the line about a run's end, and a child's line when the worker logs it again.
    """
    from sentry_sdk.scope import add_global_event_processor

    def drop(event: Any, hint: Any) -> Any:
        record = hint.get("log_record")
        repeated = record and (
            record.pathname == job_logger.__file__ or record.process not in (None, os.getpid())
        )
        return None if repeated else event

    add_global_event_processor(drop)
