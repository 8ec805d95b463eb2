"""The routes that read jobs.

A job is returned as `to_dict()` gives it, without validation, so that one malformed document does
not break a whole list.
"""

from typing import Annotated, Any, Literal

from fastapi import Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from scheduler.client.admin import MAX_TIMELINE
from scheduler.client.query import MAX_PAGE
from scheduler.errors import InvalidArguments
from scheduler.model.job import State
from scheduler.web import replies
from scheduler.web.api.base import Parameters, new_router
from scheduler.web.api.selection import Among
from scheduler.web.backend import WithBackend
from scheduler.web.errors import documented

MAX_FULL_PAGE = 100
MAX_ID_PAGE = 100_000

router = new_router("Reading jobs")

_MISSING = documented({404: "`not_found`."})


class Listing(Among):
    limit: int = Field(50, ge=1, le=MAX_PAGE)
    after_id: str | None = None
    """The `next_id` of the page before."""
    order: Literal["added", "due"] = "added"
    """`due` is by the time of the next run."""
    newest_first: bool = False
    brief: bool = True
    """Leave out meta, result, runs, logs, parents, a join's jobs, and data of over 2 kB."""


class IdListing(Among):
    limit: int = Field(MAX_ID_PAGE, ge=1, le=MAX_ID_PAGE)
    after_id: str | None = None
    """The `next_id` of the page before."""


class StepRange(Parameters):
    limit: int = Field(50, ge=1, le=MAX_TIMELINE)
    offset: int | None = Field(None, ge=0)


@router.get("/jobs", response_model=replies.Page)
async def list_jobs(query: Annotated[Listing, Query()], backend: WithBackend) -> Response:
    """One page of jobs. Each page costs the same, and large jobs make it shorter."""
    if not query.brief and query.limit > MAX_FULL_PAGE:
        raise InvalidArguments(f"Without brief, a page has at most {MAX_FULL_PAGE} jobs.")
    page = await backend.app.page(**query.given())
    return JSONResponse({"jobs": [job.to_dict() for job in page.jobs], "next_id": page.next_id})


@router.get("/ids", response_model=replies.IdPage)
async def list_ids(query: Annotated[IdListing, Query()], backend: WithBackend) -> Response:
    """The ids alone. Pass them to an action, so that it changes no job that arrives later."""
    ids = await backend.app.ids(**query.given())
    return JSONResponse({"ids": ids, "next_id": ids[-1] if len(ids) == query.limit else None})


@router.get("/count")
async def count_jobs(query: Annotated[Among, Query()], backend: WithBackend) -> replies.Count:
    """How many jobs are selected at this moment."""
    selection = query.given() or {"state": list(State)}  # So that an index alone gives the count.
    return replies.Count(count=await backend.app.count(**selection))


@router.get("/errors", response_model=list[replies.ErrorGroup])
async def list_errors(query: Annotated[Among, Query()], backend: WithBackend) -> Any:
    """The failing jobs by their kind of error, commonest first."""
    return [group.to_dict() for group in await backend.app.errors(**query.given())]


@router.get("/jobs/{id}", response_model=replies.Job, responses=_MISSING)
async def get_job(id: str, backend: WithBackend) -> Response:
    """One job, with its progress, result and runs."""
    return JSONResponse((await backend.job(id)).to_dict())


@router.get("/jobs/{id}/reasons", responses=_MISSING)
async def explain_job(id: str, backend: WithBackend) -> list[str]:
    """Each reason why a job is not running yet. Empty if it runs or has ended."""
    return await backend.app.explain(await backend.job(id))


@router.get("/jobs/{id}/steps", response_model=replies.Timeline, responses=_MISSING)
async def list_steps(
    id: str, query: Annotated[StepRange, Query()], backend: WithBackend
) -> Response:
    """A workflow's steps from `offset`, or else its latest. Their values share 1 MB equally."""
    timeline = await backend.app.timeline(await backend.job(id), **query.given())
    return JSONResponse(timeline.to_dict())


@router.get("/jobs/{id}/parents", response_model=list[replies.Job], responses=_MISSING)
async def list_parents(id: str, backend: WithBackend) -> Response:
    """The first 100 of the jobs in its `after` that are still kept. Brief, if they are large."""
    parents = await backend.parents(id, MAX_FULL_PAGE)
    return JSONResponse([job.to_dict() for job in parents])
