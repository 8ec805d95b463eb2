"""The routes of the HTTP API, in three routers: to add jobs, to change them and to read them.

A job is returned as `to_dict()` gives it, without validation, so that one malformed document does
not break a whole list. The routes' docstrings appear in the OpenAPI document.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from scheduler.app import Scheduler
from scheduler.client.admin import MAX_TIMELINE
from scheduler.client.query import MAX_PAGE
from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_id
from scheduler.model.job import Job, State
from scheduler.model.options import Debounce
from scheduler.model.retry import Retry
from scheduler.model.selector import read_strict_selector
from scheduler.web import schemas
from scheduler.web.backend import Backend, WithBackend
from scheduler.web.schemas import Changed, Move, Name, Target
from scheduler.web.search import with_search
from scheduler.when import next_runs

enqueue = APIRouter(tags=["Scheduling"])
manage = APIRouter(tags=["Managing"])
query = APIRouter(tags=["Reading"])

_EXISTED: dict[int | str, dict[str, Any]] = {
    200: {"model": schemas.Job, "description": "It was there already."}
}

MAX_FULL_PAGE = 100

_MISSING: dict[int | str, dict[str, Any]] = {
    404: {"model": schemas.ErrorReply, "description": "`not_found`."}
}


@enqueue.post("/jobs", status_code=201, response_model=schemas.Job, responses=_EXISTED)
async def add_job(body: schemas.NewJob, backend: WithBackend) -> Response:
    """Add a job that is due now, or at the moment `when`."""
    given = _arguments(body)
    when = given.pop("when", None)
    job = await (backend.app.now(**given) if when is None else backend.app.schedule(when, **given))
    return _added(backend, job)


@enqueue.post("/jobs/batch", status_code=201)
async def add_jobs(body: schemas.NewJobs, backend: WithBackend) -> schemas.Ids:
    """Add a job for each item. If it fails partway, the error says how many were added."""
    ids = await backend.app.push(**_arguments(body))
    backend.stats.invalidate()
    return schemas.Ids(ids=ids)


@enqueue.post("/schedules", status_code=201, response_model=schemas.Job, responses=_EXISTED)
async def declare_schedule(body: schemas.NewSchedule, backend: WithBackend) -> Response:
    """There is one schedule for each name and key. A changed request edits it."""
    given = _arguments(body)
    return _added(backend, await backend.app.every(given.pop("every"), **given))


@manage.post("/jobs/cancel")
async def cancel_jobs(target: Target, backend: WithBackend) -> Changed:
    """End unfinished jobs and schedules. A run shows `running` until it has stopped."""
    return await _apply(backend, backend.app.cancel, target.given())


@manage.post("/jobs/retry")
async def retry_jobs(target: schemas.Retrying, backend: WithBackend) -> Changed:
    """Run failed and cancelled jobs, or a schedule's failed tick, with fresh attempts."""
    given = target.given()
    call = partial(backend.app.retry, restart=given.pop("restart", False))
    return await _apply(backend, call, given)


@manage.post("/jobs/signal")
async def signal_jobs(body: schemas.Signalling, backend: WithBackend) -> Changed:
    """Send a signal to unfinished and failed jobs. Each keeps it until a `wait_for` takes it."""
    given = body.given()
    signal, payload, once = (given.pop(word, None) for word in ("signal", "payload", "once"))
    return await _apply(backend, partial(backend.app.signal, signal, payload, once=once), given)


@manage.post("/jobs/disable")
async def disable_jobs(target: Target, backend: WithBackend) -> Changed:
    """Keep jobs from starting. A run in progress goes on."""
    return await _apply(backend, backend.app.disable, target.given())


@manage.post("/jobs/enable")
async def enable_jobs(target: Target, backend: WithBackend) -> Changed:
    """Undo `disable`."""
    return await _apply(backend, backend.app.enable, target.given())


@manage.post("/jobs/reschedule")
async def reschedule_jobs(move: Move, backend: WithBackend) -> Changed:
    """Move the next run. A job that is running runs again then."""
    given = move.given()
    call = partial(backend.app.reschedule, given.pop("when"), timezone=given.pop("timezone", None))
    return await _apply(backend, call, given)


@manage.post("/jobs/trigger")
async def trigger_schedules(target: Target, backend: WithBackend) -> Changed:
    """Give schedules one extra run now. Their ticks stay."""
    return await _apply(backend, backend.app.trigger, target.given())


@manage.post("/jobs/run-now")
async def run_jobs_now(target: Target, backend: WithBackend) -> Changed:
    """Trigger the schedules, and make the other jobs that have not started due now."""
    return await _apply(backend, partial(_run_now, backend.app), target.given())


@manage.post("/jobs/remove")
async def remove_jobs(target: Target, backend: WithBackend) -> Changed:
    """Delete jobs. A running job is interrupted first."""
    return await _apply(backend, backend.app.remove, target.given())


@manage.post("/names/pause")
async def pause_name(body: Name, backend: WithBackend) -> Changed:
    """Have every worker start no more jobs of a name."""
    return Changed(changed=await backend.app.pause(body.name))


@manage.post("/names/resume")
async def resume_name(body: Name, backend: WithBackend) -> Changed:
    """Undo `pause`."""
    return Changed(changed=await backend.app.resume(body.name))


@query.get("/jobs", response_model=schemas.Page)
async def list_jobs(listing: Annotated[schemas.Listing, Query()], backend: WithBackend) -> Response:
    """One page of jobs, in the order they were added. Each page costs the same."""
    if not listing.brief and listing.limit > MAX_FULL_PAGE:
        raise InvalidArguments(f"Without brief, a page has at most {MAX_FULL_PAGE} jobs.")
    page = await backend.app.page(**with_search(listing.model_dump(exclude_none=True)))
    return JSONResponse({"jobs": [job.to_dict() for job in page.jobs], "next_id": page.next_id})


@query.get("/jobs/{id}", response_model=schemas.Job, responses=_MISSING)
async def get_job(id: str, backend: WithBackend) -> Response:
    """One job, with its progress, result and runs."""
    return JSONResponse((await backend.job(id)).to_dict())


@query.get("/jobs/{id}/reasons", responses=_MISSING)
async def explain_job(id: str, backend: WithBackend) -> list[str]:
    """Each reason why a job is not running yet. Empty if it runs or has ended."""
    return await backend.app.explain(await backend.job(id))


@query.get("/jobs/{id}/steps", response_model=schemas.Timeline, responses=_MISSING)
async def list_steps(
    id: str,
    backend: WithBackend,
    limit: Annotated[int, Query(ge=1, le=MAX_TIMELINE)] = 50,
    offset: Annotated[int | None, Query(ge=0)] = None,
) -> Response:
    """A workflow's steps from `offset`, or else its latest. Their values share 1 MB equally."""
    timeline = await backend.app.timeline(await backend.job(id), limit=limit, offset=offset)
    return JSONResponse(timeline.to_dict())


@query.get("/jobs/{id}/parents", response_model=list[schemas.Job], responses=_MISSING)
async def list_parents(id: str, backend: WithBackend) -> Response:
    """The first 100 of the jobs in its `after` that are still kept."""
    parents = await backend.parents((await backend.job(id)).id, MAX_FULL_PAGE)
    return JSONResponse([job.to_dict() for job in parents])


@query.get("/count")
async def count_jobs(
    among: Annotated[schemas.Counting, Query()], backend: WithBackend
) -> schemas.Count:
    """How many jobs there are at this moment."""
    # With a state given, the count comes from an index alone.
    count = await backend.app.count(name=among.name, state=among.state or list(State))
    return schemas.Count(count=count)


@query.get("/stats", response_model=schemas.Stats)
async def get_stats(backend: WithBackend) -> Any:
    """For each name, its counts by state and the age of its oldest due job."""
    counts = await backend.stats.current()
    names = {name: stats.to_dict() for name, stats in counts.names.items()}
    return {"names": names, "counted_at": counts.counted_at}


@query.get("/history", response_model=list[schemas.Tally])
async def get_history(backend: WithBackend, span: str = "1 hour", step: str = "1 minute") -> Any:
    """The runs that succeeded and failed in each step, oldest first, for up to 7 days."""
    return [tally.to_dict() for tally in await backend.app.history(span, step)]


@query.get("/workers", response_model=list[schemas.Worker])
async def list_workers(backend: WithBackend) -> Any:
    """The live workers."""
    return [worker.to_dict() for worker in await backend.app.workers()]


@query.get("/names/paused")
async def list_paused(backend: WithBackend) -> list[str]:
    """The names that are paused."""
    return await backend.app.paused()


@query.get("/next-runs")
def list_next_runs(
    backend: WithBackend,
    every: str,
    timezone: str | None = None,
    after: str | None = None,
    count: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 5,
) -> list[datetime]:
    """The coming ticks of an interval, a cron line or a time of day. It stores nothing."""
    return next_runs(every, timezone or backend.app.settings.timezone, after, count)


def _arguments(body: schemas.Body) -> dict[str, Any]:
    given = body.given()
    for word, kind in (("retry", Retry), ("debounce", Debounce)):
        if isinstance(given.get(word), dict):
            given[word] = kind(**given[word])
    return given


def _added(backend: Backend, job: Job) -> Response:
    backend.stats.invalidate()
    return JSONResponse(job.to_dict(), 201 if job.created else 200)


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
    backend.stats.invalidate()
    return Changed(changed=changed)


def _selections(given: dict[str, Any]) -> list[dict[str, Any]]:
    """One selection for each id in `ids`, or else the one that was given. All are checked here."""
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
