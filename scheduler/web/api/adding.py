"""The routes that add jobs and schedules."""

import hashlib
from typing import Annotated, Any, Literal

from fastapi import Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from scheduler.errors import Refused
from scheduler.model.checks import MAX_KEY
from scheduler.model.job import Job
from scheduler.model.options import RunIf
from scheduler.web import replies
from scheduler.web.api.base import Body, Data, Duration, TrimmedName, WithAudit, new_router
from scheduler.web.api.options import JobOptions, ScheduleOptions
from scheduler.web.backend import WithBackend
from scheduler.web.errors import Refusal

MAX_ITEMS = 10_000

router = new_router("Scheduling")

_EXISTED: dict[int | str, dict[str, Any]] = {
    200: {"model": replies.Job, "description": "It was there already."}
}


class Debouncing(Body):
    """Calls in quick succession become one run with the latest data."""

    key: str
    wait: Duration
    max_wait: Duration | None = None
    leading: bool = False


class _OneOff(JobOptions):
    name: TrimmedName = Field(examples=["send-welcome"])
    after: list[str] | None = None
    """Wait for the jobs with these ids."""
    run_if: RunIf | None = None
    """Run if all of `after` have `succeeded` (the default) or have `ended`. With `failed`, run if
    all have ended and one did not succeed."""
    timezone: str | None = None
    """The IANA zone in which a phrase and `skip_days` are read."""
    skip_days: list[str] | None = None
    """Weekdays and dates. A due time on one of them moves to the next allowed day."""


class NewJob(_OneOff):
    data: Data | None = Field(None, examples=[{"user_id": "u1"}])
    """The handler's arguments, by name."""
    when: str | None = Field(None, examples=["in 20 minutes"])
    """The moment at which it is due. Default: now."""
    unique: str | None = None
    """While a job of this name and key is unfinished, return that one and add nothing."""
    key: str | None = None
    """Like `unique`, for as long as the job is kept."""
    replace: bool = False
    """The job that has the `unique` or `key` takes this request's data, time and options."""
    debounce: Debouncing | None = None


class NewJobs(_OneOff):
    items: list[Data] = Field(max_length=MAX_ITEMS)
    """The arguments of each job, in order."""


class NewSchedule(JobOptions, ScheduleOptions):
    name: TrimmedName = Field(examples=["send-digest"])
    every: Duration = Field(examples=["5 minutes", "0 3 * * *", "monday at 9am"])
    """An interval, a cron line or a time of day."""
    data: Data | None = None
    """The handler's arguments, by name."""
    key: str | None = None
    """Tells several schedules of one name apart."""
    run_now: bool = False
    """Also run once when the schedule is first created."""
    if_exists: Literal["replace", "refuse"] = "replace"
    """What to do if the name and key have a schedule. `replace` also clears the options that this
    request leaves out."""


_IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=MAX_KEY,
        description="Any random text. A request that repeats it and the body adds no second job.",
    ),
]


@router.post("/jobs", status_code=201, response_model=replies.Job, responses=_EXISTED)
async def add_job(
    body: NewJob,
    request: Request,
    backend: WithBackend,
    audit: WithAudit,
    idempotency_key: _IdempotencyKey = None,
) -> Response:
    """Add a job that is due now, or at the moment `when`."""
    given, logged = body.given(), body.model_dump(exclude_unset=True)
    digest = None
    if idempotency_key:
        sent = b"%s\n%s" % (idempotency_key.encode(), await request.body())
        digest = hashlib.sha256(sent).hexdigest()
    with audit("add", logged) as count:
        job = await backend.own.add(digest, **given)
        logged["id"] = job.id
        count(int(job.created or body.replace or body.debounce is not None))
    return _added(job)


@router.post("/jobs/batch", status_code=201)
async def add_jobs(body: NewJobs, backend: WithBackend, audit: WithAudit) -> replies.Ids:
    """Add a job for each item. If it fails partway, the error says how many were added."""
    with audit("add", body.model_dump(exclude_unset=True, exclude={"items"})) as count:
        try:
            ids = await backend.app.push(**body.given())
        except Exception as error:
            count(len(getattr(error, "stored", ())))
            raise
        count(len(ids))
    return replies.Ids(ids=ids)


@router.post("/schedules", status_code=201, response_model=replies.Job, responses=_EXISTED)
async def declare_schedule(body: NewSchedule, backend: WithBackend, audit: WithAudit) -> Response:
    """There is one schedule for each name and key. A changed request replaces it."""
    given, logged = body.given(), body.model_dump(exclude_unset=True)
    given.pop("if_exists", None)

    def check(existing: Job) -> None:
        if existing.in_code:
            message = f"The code declares the schedule {body.name!r}, so change it there."
            raise Refused(f"{message} For a schedule beside it, give a key.")
        if body.if_exists == "refuse":
            message = f"The schedule {body.name!r} exists, with the id {existing.id}."
            raise Refusal(409, "exists", f"{message} Replace it, or give another key.")

    with audit("schedule", logged) as count:
        job, changed = await backend.own.declare(check, **given)
        logged["id"] = job.id
        count(int(changed))
    return _added(job)


def _added(job: Job) -> Response:
    return JSONResponse(job.to_dict(), 201 if job.created else 200)
