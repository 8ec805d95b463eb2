"""The API's calls that add jobs."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from scheduler.model.job import Job
from scheduler.model.options import Debounce
from scheduler.model.retry import Retry
from scheduler.web import bodies, replies
from scheduler.web.backend import Backend, WithBackend

router = APIRouter(tags=["Scheduling"])

_EXISTED: dict[int | str, dict[str, Any]] = {
    200: {"model": replies.Job, "description": "It was there already."}
}


@router.post("/jobs", status_code=201, response_model=replies.Job, responses=_EXISTED)
async def add_job(body: bodies.NewJob, backend: WithBackend) -> Response:
    """Add a job that is due now, or at the moment `when`."""
    given = _arguments(body)
    when = given.pop("when", None)
    job = await (backend.app.now(**given) if when is None else backend.app.schedule(when, **given))
    return _added(backend, job)


@router.post("/jobs/batch", status_code=201)
async def add_jobs(body: bodies.NewJobs, backend: WithBackend) -> replies.Ids:
    """Add a job for each item. If it fails partway, the error says how many were added."""
    ids = await backend.app.push(**_arguments(body))
    backend.counter.changed()
    return replies.Ids(ids=ids)


@router.post("/schedules", status_code=201, response_model=replies.Job, responses=_EXISTED)
async def declare_schedule(body: bodies.NewSchedule, backend: WithBackend) -> Response:
    """There is one schedule for each name and key. A changed request edits it."""
    given = _arguments(body)
    return _added(backend, await backend.app.every(given.pop("every"), **given))


def _arguments(body: bodies.Body) -> dict[str, Any]:
    given = body.given()
    for word, kind in (("retry", Retry), ("debounce", Debounce)):
        if isinstance(given.get(word), dict):
            given[word] = kind(**given[word])
    return given


def _added(backend: Backend, job: Job) -> Response:
    backend.counter.changed()
    return JSONResponse(job.to_dict(), 201 if job.created else 200)
