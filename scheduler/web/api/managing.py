"""The routes that change the selected jobs."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from pydantic import Field

from scheduler.app import Scheduler
from scheduler.web.api.base import Audit, Data, Duration, WithAudit, new_router
from scheduler.web.api.options import JobOptions, ScheduleOptions
from scheduler.web.api.selection import Target
from scheduler.web.backend import WithBackend
from scheduler.web.replies import Changed, Started

router = new_router("Managing")


class Move(Target):
    when: str
    """The moment of the next run."""
    timezone: str | None = None
    """The IANA zone in which a phrase is read."""


class Retrying(Target):
    restart: bool = False
    """Begin a new pass, with no recorded steps and no checkpoint."""


class Changes(JobOptions, ScheduleOptions):
    """What is left out stays as it is, and null clears an option."""

    data: Data | None = None
    """Merged with the job's arguments by their names, as is `meta`."""
    every: Duration | None = None
    """A schedule's interval, cron line or time of day."""


class Editing(Retrying):
    changes: Changes


class Signalling(Target):
    signal: str = Field(examples=["approved"])
    """The name in `wait_for`."""
    payload: Any = None
    """What `wait_for` returns. At most 1 MB."""
    once: str | None = None
    """Skip a job that has had this signal with this value. This makes a request safe to repeat."""


@router.post("/jobs/cancel")
async def cancel_jobs(target: Target, backend: WithBackend, audit: WithAudit) -> Changed:
    """End unfinished jobs and schedules. A run is `stopping` until it has stopped."""
    return await _apply(audit, "cancel", backend.app.cancel, target)


@router.post("/jobs/retry")
async def retry_jobs(body: Retrying, backend: WithBackend, audit: WithAudit) -> Changed:
    """Run failed and cancelled jobs, or a schedule's failed tick, with fresh attempts."""
    return await _apply(audit, "retry", partial(backend.app.retry, restart=body.restart), body)


@router.post("/jobs/rerun")
async def rerun_jobs(target: Target, backend: WithBackend, audit: WithAudit) -> Changed:
    """Run succeeded jobs again, but not their children."""
    return await _apply(audit, "rerun", backend.app.rerun, target)


@router.post("/jobs/update")
async def update_jobs(body: Editing, backend: WithBackend, audit: WithAudit) -> Changed:
    """Edit unfinished and failed jobs, and schedules. A wrong change is refused whole."""
    changes: Any = body.changes.given()
    update = partial(backend.app.update, changes, restart=body.restart)
    return await _apply(audit, "update", update, body)


@router.post("/jobs/signal")
async def signal_jobs(body: Signalling, backend: WithBackend, audit: WithAudit) -> Changed:
    """Send a signal to unfinished and failed jobs. Each keeps it until a `wait_for` takes it."""
    signal = partial(backend.app.signal, body.signal, body.payload, once=body.once)
    return await _apply(audit, "signal", signal, body)


@router.post("/jobs/disable")
async def disable_jobs(target: Target, backend: WithBackend, audit: WithAudit) -> Changed:
    """Keep jobs from starting. A run in progress goes on."""
    return await _apply(audit, "disable", backend.app.disable, target)


@router.post("/jobs/enable")
async def enable_jobs(target: Target, backend: WithBackend, audit: WithAudit) -> Changed:
    """Undo `disable`."""
    return await _apply(audit, "enable", backend.app.enable, target)


@router.post("/jobs/reschedule")
async def reschedule_jobs(body: Move, backend: WithBackend, audit: WithAudit) -> Changed:
    """Move the next run. A job that is running runs again then."""
    move = partial(backend.app.reschedule, body.when, timezone=body.timezone)
    return await _apply(audit, "reschedule", move, body)


@router.post("/jobs/trigger")
async def trigger_schedules(target: Target, backend: WithBackend, audit: WithAudit) -> Changed:
    """Give schedules one extra run now. Their ticks stay."""
    return await _apply(audit, "trigger", backend.app.trigger, target)


@router.post("/jobs/run-now", response_model_exclude_defaults=True)
async def run_jobs_now(target: Target, backend: WithBackend, audit: WithAudit) -> Started:
    """Trigger the schedules, and make the other jobs due now. No job becomes later."""
    changed = (await _apply(audit, "run-now", backend.app.run_now, target)).changed
    named = target.selection().get("id", [])
    ids = [named] if isinstance(named, str) else named
    job = await backend.app.get(ids[0]) if len(ids) == 1 else None
    if job is None or (changed and await _is_served(backend.app, job.name)):
        return Started(changed=changed)
    return Started(changed=changed, reasons=await backend.app.explain(job))


@router.post("/jobs/remove")
async def remove_jobs(target: Target, backend: WithBackend, audit: WithAudit) -> Changed:
    """Delete jobs. A running job is interrupted first."""
    return await _apply(audit, "remove", backend.app.remove, target)


async def _is_served(app: Scheduler, name: str) -> bool:
    """Whether a worker takes jobs of this name now."""
    has_worker = any(name in one.names and not one.paused for one in await app.workers())
    return has_worker and name not in await app.paused()


async def _apply(
    audit: Audit, action: str, call: Callable[..., Awaitable[int]], target: Target
) -> Changed:
    selection = target.selection()
    with audit(action, selection | target.options()) as count:
        changed = await call(progress=count, **selection)
        count(changed)
    return Changed(changed=changed)
