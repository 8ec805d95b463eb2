"""The routes that report on names, schedules and workers."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime, Field
from starlette.concurrency import run_in_threadpool

from scheduler.client.query import MAX_PAGE
from scheduler.errors import InvalidArguments
from scheduler.model.arguments import Payload
from scheduler.model.changes import TIMING
from scheduler.model.job import Run
from scheduler.model.recurring import Repeat, read_declaration
from scheduler.web import replies
from scheduler.web.api.base import Parameters, new_router
from scheduler.web.api.options import ScheduleOptions
from scheduler.web.api.selection import Texts
from scheduler.web.backend import WithBackend
from scheduler.when import zone_in

router = new_router("Monitoring")


class Period(Parameters):
    span: str = "1 hour"
    step: str = "1 minute"
    name: str | None = None
    """Default: all names."""


class PastRuns(Parameters):
    name: str
    key: str | None = None
    outcome: str | None = Field(None, examples=["failed"])
    since: str | None = None
    """A moment, or a duration that means so long ago."""
    before: AwareDatetime | None = None
    """For the next page: the `started_at` of the last run of this one."""
    before_key: str | None = None
    """The `key` of that run, so that no run that started in the same millisecond is left out."""
    limit: int = Field(50, ge=1, le=MAX_PAGE)


class CurrentRuns(Parameters):
    name: str | None = None
    worker: str | None = None
    limit: int = Field(50, ge=1, le=MAX_PAGE)


class Preview(Parameters, ScheduleOptions):
    model_config = Parameters.model_config

    every: str
    skip_days: Texts = None
    id: str | None = None
    """Preview an edit of this schedule, which keeps its phase and its count of runs."""
    run_now: bool = False
    """That run is not listed, but it counts for `times`."""
    name: str | None = None
    """With a name, each tick is delayed by the share of `spread` that the name and key get."""
    key: str | None = None
    after: str | None = None
    """As if the schedule were created at this moment. Default: now."""
    count: int = Field(5, ge=1, le=MAX_PAGE)


@router.get("/stats", response_model=replies.Stats)
async def get_stats(backend: WithBackend) -> Any:
    """For each name, its counts by state, the age of its oldest due job, and its timings."""
    counts = await backend.stats.current()
    names = {name: stats.to_dict() for name, stats in counts.names.items()}
    return {"names": names, "counted_at": counts.counted_at}


@router.get("/history", response_model=list[replies.Tally])
async def get_history(query: Annotated[Period, Query()], backend: WithBackend) -> Any:
    """The runs that ended in each step, and their timings. Oldest first, for up to 7 days."""
    return [tally.to_dict() for tally in await backend.app.history(**query.given())]


@router.get("/runs", response_model=list[replies.Run])
async def list_runs(query: Annotated[PastRuns, Query()], backend: WithBackend) -> Response:
    """The past runs of a name's schedules, newest first."""
    given = query.given()
    if (key := given.pop("before_key", None)) is not None:
        if query.before is None:
            raise InvalidArguments("before_key needs before.")
        given["before"] = Run("", 0, None, None, query.before, None, None, None, (), key=key)
    return JSONResponse([run.to_dict() for run in await backend.app.runs(**given)])


@router.get("/running", response_model=list[replies.Job])
async def list_running(query: Annotated[CurrentRuns, Query()], backend: WithBackend) -> Response:
    """The running jobs in brief, the longest-running first."""
    return JSONResponse([job.to_dict() for job in await backend.app.running(**query.given())])


@router.get("/workers", response_model=list[replies.Worker])
async def list_workers(backend: WithBackend) -> Any:
    """The live workers."""
    return [worker.to_dict() for worker in await backend.app.workers()]


@router.get("/next-runs")
async def list_next_runs(
    query: Annotated[Preview, Query()], backend: WithBackend
) -> list[datetime]:
    """The coming ticks of a schedule with these options. It stores nothing."""
    return (await _preview(query, backend))[1]


@router.get("/preview", response_model=replies.Preview)
async def preview_schedule(query: Annotated[Preview, Query()], backend: WithBackend) -> Any:
    """As `/next-runs`, with the schedule in plain English and its zone."""
    repeat, ticks = await _preview(query, backend)
    if repeat is None:
        raise InvalidArguments(f"The schedule {query.id} cannot be read.")
    words = await run_in_threadpool(repeat.in_words)
    return {
        "every_in_words": words,
        "timezone": repeat.timetable.timezone,
        "timezone_in_text": zone_in(query.every) is not None,
        "ticks": ticks,
    }


async def _preview(query: Preview, backend: WithBackend) -> tuple[Repeat | None, list[datetime]]:
    zone = query.timezone or backend.app.settings.timezone
    if query.id is None:
        return await run_in_threadpool(_preview_new_schedule, query, zone)
    if query.name or query.key or query.after or query.run_now:
        raise InvalidArguments("id excludes name, key, after and run_now.")
    timing = query.model_dump(include=set(TIMING))
    timing["timezone"] = query.timezone or zone_in(query.every) or zone
    return await backend.own.preview_update(query.id, timing, query.count)


def _preview_new_schedule(query: Preview, zone: str) -> tuple[Repeat, list[datetime]]:
    options = query.model_dump(exclude={"every", "id", "name", "after", "count"})
    schedule = read_declaration(query.every, query.name or "", Payload({}), options, zone)
    repeat, moment = schedule.timing.preview(query.after)
    if query.name:
        repeat = replace(repeat, offset=schedule.offset)
    return repeat, repeat.due_times(moment, int(query.run_now), query.count)
