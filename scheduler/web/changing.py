"""The API's calls that change jobs."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import Any

from fastapi import APIRouter

from scheduler.app import Scheduler
from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_id
from scheduler.model.job import State
from scheduler.model.selector import read_strict_selector
from scheduler.web.backend import Backend, WithBackend
from scheduler.web.bodies import Move, Name, Target
from scheduler.web.replies import Changed
from scheduler.web.search import with_search

router = APIRouter(tags=["Managing"])


@router.post("/jobs/cancel")
async def cancel_jobs(target: Target, backend: WithBackend) -> Changed:
    """End unfinished jobs and schedules. A run shows `running` until it has stopped."""
    return await _apply(backend, backend.app.cancel, target.given())


@router.post("/jobs/retry")
async def retry_jobs(target: Target, backend: WithBackend) -> Changed:
    """Run failed and cancelled jobs, or a schedule's failed tick, with fresh attempts."""
    return await _apply(backend, backend.app.retry, target.given())


@router.post("/jobs/disable")
async def disable_jobs(target: Target, backend: WithBackend) -> Changed:
    """Hold later runs. A run in progress goes on."""
    return await _apply(backend, backend.app.disable, target.given())


@router.post("/jobs/enable")
async def enable_jobs(target: Target, backend: WithBackend) -> Changed:
    """Undo `disable`."""
    return await _apply(backend, backend.app.enable, target.given())


@router.post("/jobs/reschedule")
async def reschedule_jobs(move: Move, backend: WithBackend) -> Changed:
    """Move the next run. A job that is running runs again then."""
    given = move.given()
    call = partial(backend.app.reschedule, given.pop("when"), timezone=given.pop("timezone", None))
    return await _apply(backend, call, given)


@router.post("/jobs/trigger")
async def trigger_schedules(target: Target, backend: WithBackend) -> Changed:
    """Give schedules one extra run now. Their ticks stay."""
    return await _apply(backend, backend.app.trigger, target.given())


@router.post("/jobs/run-now")
async def run_jobs_now(target: Target, backend: WithBackend) -> Changed:
    """Trigger the schedules, and make the other jobs that have not started due now."""
    return await _apply(backend, partial(_run_now, backend.app), target.given())


@router.post("/jobs/remove")
async def remove_jobs(target: Target, backend: WithBackend) -> Changed:
    """Delete jobs. A running job is interrupted first."""
    return await _apply(backend, backend.app.remove, target.given())


@router.post("/names/pause")
async def pause_name(body: Name, backend: WithBackend) -> Changed:
    """Have every worker start no more jobs of a name."""
    return Changed(changed=await backend.app.pause(body.name))


@router.post("/names/resume")
async def resume_name(body: Name, backend: WithBackend) -> Changed:
    """Undo `pause`."""
    return Changed(changed=await backend.app.resume(body.name))


async def _run_now(app: Scheduler, **selection: Any) -> int:
    changed, recurring = 0, selection.get("recurring")
    if recurring is not False:
        selection["recurring"] = True
        changed += await app.trigger(**selection)
    states = {State.WAITING, State.QUEUED}.intersection(selection.get("state", State))
    if states and not recurring:
        selection.update(recurring=False, state=states)
        changed += await app.reschedule(timedelta(0), **selection)
    return changed


async def _apply(
    backend: Backend, call: Callable[..., Awaitable[int]], given: dict[str, Any]
) -> Changed:
    changed = sum([await call(**selection) for selection in _selections(with_search(given))])
    backend.counter.changed()
    return Changed(changed=changed)


def _selections(given: dict[str, Any]) -> list[dict[str, Any]]:
    """All are checked before the first is applied."""
    if "ids" in given:
        if not (ids := given.pop("ids")) or "id" in given:
            raise InvalidArguments("ids must list at least one id, and excludes id.")
        selections = [given | {"id": id} for id in dict.fromkeys(map(check_id, ids))]
        read_strict_selector(selections[0])
        return selections
    selector = read_strict_selector(given)
    narrowed = selector.id or selector.name or selector.key
    if not narrowed and (selector.data or False in (selector.failing, selector.recurring)):
        raise InvalidArguments(
            "Arguments and flags that are false have no index, so also give a name with them."
        )
    return [given]
