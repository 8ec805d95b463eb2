"""The API's calls that only read.

A job goes out as `to_dict()` gives it, unvalidated, so that one odd document breaks no list.
"""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from scheduler.client.query import MAX_PAGE
from scheduler.errors import InvalidArguments
from scheduler.model.job import State
from scheduler.web import bodies, replies
from scheduler.web.backend import WithBackend
from scheduler.web.search import with_search
from scheduler.when import next_runs

MAX_FULL_PAGE = 100

router = APIRouter(tags=["Reading"])

_MISSING: dict[int | str, dict[str, Any]] = {
    404: {"model": replies.ErrorReply, "description": "`not_found`."}
}


@router.get("/jobs", response_model=replies.Page)
async def list_jobs(listing: Annotated[bodies.Listing, Query()], backend: WithBackend) -> Response:
    """One page of jobs, in the order they were added. Each page costs the same."""
    if not listing.brief and listing.limit > MAX_FULL_PAGE:
        raise InvalidArguments(f"Without brief, a page has at most {MAX_FULL_PAGE} jobs.")
    page = await backend.app.page(**with_search(listing.model_dump(exclude_none=True)))
    return JSONResponse({"jobs": [job.to_dict() for job in page.jobs], "next_id": page.next_id})


@router.get("/jobs/{id}", response_model=replies.Job, responses=_MISSING)
async def get_job(id: str, backend: WithBackend) -> Response:
    """One job, with its progress, result and runs."""
    return JSONResponse((await backend.job(id)).to_dict())


@router.get("/jobs/{id}/reasons", responses=_MISSING)
async def explain_job(id: str, backend: WithBackend) -> list[str]:
    """Each reason why a job is not running yet. Empty if it runs or has ended."""
    return await backend.app.explain(await backend.job(id))


@router.get("/jobs/{id}/parents", response_model=list[replies.Job], responses=_MISSING)
async def list_parents(id: str, backend: WithBackend) -> Response:
    """The first 100 of the jobs in its `after` that are still kept."""
    parents = await backend.parents((await backend.job(id)).id, MAX_FULL_PAGE)
    return JSONResponse([job.to_dict() for job in parents])


@router.get("/count")
async def count_jobs(
    among: Annotated[bodies.Counting, Query()], backend: WithBackend
) -> replies.Count:
    """How many jobs there are at this moment."""
    # With a state given, the count comes from an index alone.
    count = await backend.app.count(name=among.name, state=among.state or list(State))
    return replies.Count(count=count)


@router.get("/stats", response_model=replies.Stats)
async def get_stats(backend: WithBackend) -> Any:
    """For each name, its counts by state and the age of its oldest due job."""
    counts = await backend.counter.current()
    names = {name: stats.to_dict() for name, stats in counts.names.items()}
    return {"names": names, "counted_at": counts.counted_at}


@router.get("/history", response_model=list[replies.Tally])
async def get_history(backend: WithBackend, span: str = "1 hour", step: str = "1 minute") -> Any:
    """The runs that succeeded and failed in each step, oldest first, for up to 7 days."""
    return [tally.to_dict() for tally in await backend.app.history(span, step)]


@router.get("/workers", response_model=list[replies.Worker])
async def list_workers(backend: WithBackend) -> Any:
    """The live workers."""
    return [worker.to_dict() for worker in await backend.app.workers()]


@router.get("/names/paused")
async def list_paused(backend: WithBackend) -> list[str]:
    """The names that are paused."""
    return await backend.app.paused()


@router.get("/next-runs")
def list_next_runs(
    backend: WithBackend,
    every: str,
    timezone: str | None = None,
    after: str | None = None,
    count: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 5,
) -> list[datetime]:
    """The coming ticks of an interval, a cron line or a time of day. It stores nothing."""
    return next_runs(every, timezone or backend.app.settings.timezone, after, count)
