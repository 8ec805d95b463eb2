"""The routes that control how workers take jobs: pauses, and limits in place of the code's."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from scheduler.web import replies
from scheduler.web.api.base import Audit, Body, Parameters, TrimmedName, WithAudit, new_router
from scheduler.web.backend import WithBackend
from scheduler.web.replies import Changed

router = new_router("Pausing and limiting")


class Name(Body):
    name: str


class OfName(Parameters):
    name: str


class WorkerId(Body):
    worker: str
    """An id from `/workers`."""


class NewOverride(Body):
    name: TrimmedName
    concurrency: int | None = None
    """The most runs at once in each worker."""
    global_limit: int | None = None
    """The most runs at once in all workers."""
    rate_limit: str | None = Field(None, examples=["100/minute"])


@router.post("/names/pause")
async def pause_name(body: Name, backend: WithBackend, audit: WithAudit) -> Changed:
    """Have every worker start no more jobs of a name."""
    return await _apply(audit, "pause", backend.app.pause, body)


@router.post("/names/resume")
async def resume_name(body: Name, backend: WithBackend, audit: WithAudit) -> Changed:
    """Undo the pause of a name."""
    return await _apply(audit, "resume", backend.app.resume, body)


@router.get("/names/paused")
async def list_paused(backend: WithBackend) -> list[str]:
    """The names that are paused."""
    return await backend.app.paused()


@router.post("/workers/pause")
async def pause_worker(body: WorkerId, backend: WithBackend, audit: WithAudit) -> Changed:
    """Have one worker start no more jobs. Its runs go on."""
    return await _apply(audit, "pause", backend.app.pause, body)


@router.post("/workers/resume")
async def resume_worker(body: WorkerId, backend: WithBackend, audit: WithAudit) -> Changed:
    """Undo the pause of a worker."""
    return await _apply(audit, "resume", backend.app.resume, body)


@router.post("/names/override")
async def override_limits(body: NewOverride, backend: WithBackend, audit: WithAudit) -> Changed:
    """Set limits in place of the code's, on every worker, until they are cleared."""
    return await _apply(audit, "override", backend.app.override, body)


@router.post("/names/clear-override")
async def clear_override(body: Name, backend: WithBackend, audit: WithAudit) -> Changed:
    """Return to the limits in the code."""
    return await _apply(audit, "clear-override", backend.app.clear_override, body)


@router.get("/overrides", response_model=dict[str, replies.Override])
async def list_overrides(backend: WithBackend) -> Any:
    """The overrides in force, by name."""
    return {name: one.to_dict() for name, one in (await backend.app.overrides()).items()}


@router.get("/limits", response_model=replies.NameLimits | None)
async def get_limits(query: Annotated[OfName, Query()], backend: WithBackend) -> Any:
    """The limits in a name's definition. Null if no worker has published any."""
    limits = await backend.app.limits(query.name)
    return limits.to_dict() if limits else None


async def _apply(
    audit: Audit, action: str, call: Callable[..., Awaitable[int]], body: Body
) -> Changed:
    with audit(action, body.given()) as count:
        changed = await call(**body.given())
        count(changed)
    return Changed(changed=changed)
