"""Carries an OpenTelemetry trace from the call that adds a job into its run and its steps.

Nothing in the package imports this module, so an app that does not trace pays nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from scheduler.model.bulk import BulkContext
from scheduler.model.context import JobContext, finish_after
from scheduler.model.hooks import CallNext, Hooks
from scheduler.model.outcome import Failed
from scheduler.model.retry import Snooze
from scheduler.model.workflow.records import Halt, Suspension

try:
    from opentelemetry import context, propagate, trace
except ModuleNotFoundError as error:
    error.add_note('Tracing needs an extra: pip install "mongo-scheduler[otel]"')
    raise

META_KEY = "otel"
_MAX_LINKS = 128
"""OpenTelemetry keeps no more than so many on a span, by default."""

_tracer = trace.get_tracer("scheduler")


class _App(Protocol):
    _runtime: Any


def instrument(app: _App) -> None:
    """Trace an app's jobs with OpenTelemetry's global tracer provider.

    Each run gets a span that continues the trace of the call that added the job, and each attempt
    of a step gets a span under that. Call this in the processes that add jobs and in workers,
    before a worker starts. A second call does nothing. It needs the `otel` extra.
    """
    hooks: Hooks = app._runtime.registry
    if _in_span not in hooks.middlewares:
        hooks.ambient_meta = _current_trace
        hooks.middlewares.insert(0, _in_span)
        hooks.child_middlewares.append(_under_workers_span)
        hooks.around_step = _in_step_span


def _current_trace() -> dict[str, Any]:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return {META_KEY: carrier} if carrier else {}


def _stored_trace(meta: Mapping[str, Any]) -> context.Context:
    stored = meta.get(META_KEY)
    pairs = stored.items() if isinstance(stored, dict) else ()
    carrier = {key: value for key, value in pairs if isinstance(value, str)}
    # Start from an empty context. Otherwise a job with no trace would join the worker's trace.
    return propagate.extract(carrier, context.Context())


@contextmanager
def _continue_trace(job: JobContext) -> Iterator[None]:
    token = context.attach(_stored_trace(job.meta))
    try:
        yield
    finally:
        context.detach(token)


async def _in_span(job: JobContext, call_next: CallNext) -> Any:
    attributes: dict[str, str | int] = {
        "messaging.system": "mongo-scheduler",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.name,
        "messaging.message.id": job.id,
        "scheduler.attempt": job.attempt,
    }
    metas = [job.meta]
    if isinstance(job, BulkContext):
        attributes["messaging.batch.message_count"] = len(job.jobs)
        metas = [one.meta for one in job.jobs[:_MAX_LINKS]]
    with (
        _continue_trace(job),
        _span(job, f"process {job.name}", attributes, trace.SpanKind.CONSUMER, _links(metas)),
    ):
        job.meta = job.meta | _current_trace()  # Only `meta` reaches a child process.
        # A workflow may end otherwise than its handler, which can catch or wrap a `Suspension`.
        return await finish_after(job, call_next())


def _in_step_span(job: JobContext, name: str) -> AbstractContextManager[None]:
    attributes = {"scheduler.step": name, "messaging.message.id": job.id}
    return _span(job, f"step {name}", attributes, trace.SpanKind.INTERNAL)


@contextmanager
def _span(
    job: JobContext,
    name: str,
    attributes: Mapping[str, str | int],
    kind: trace.SpanKind,
    links: Sequence[trace.Link] = (),
) -> Iterator[None]:
    with _tracer.start_as_current_span(
        name,
        kind=kind,
        attributes=attributes,
        links=links,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as raised:
            error = raised.error if isinstance(raised, Halt) else raised
            if not job.cancelled and not isinstance(error, Snooze | Suspension):
                _record(span, error)
            raise
        finally:
            if job.cancelled:
                why = "The run was stopped by a timeout, a cancel, a shutdown or a lost lock."
                span.set_attribute("error.type", "stopped")
                span.set_status(trace.StatusCode.ERROR, why)


def _links(metas: Sequence[Mapping[str, Any]]) -> list[trace.Link]:
    """The conventions ask for a link to the span that added the job, also if it is the parent."""
    callers = (trace.get_current_span(_stored_trace(meta)).get_span_context() for meta in metas)
    distinct = {caller.span_id: caller for caller in callers if caller.is_valid}
    return [trace.Link(caller) for caller in distinct.values()]


def _record(span: trace.Span, error: BaseException) -> None:
    """Record an error as `span.record_exception` does, but with secrets masked."""
    failed = Failed.raising(error)
    kind = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    details = {"type": kind, "message": failed.error, "stacktrace": failed.traceback or ""}
    span.add_event("exception", {f"exception.{key}": value for key, value in details.items()})
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR, failed.error)


async def _under_workers_span(job: JobContext, call_next: CallNext) -> Any:
    with _continue_trace(job):
        return await call_next()
