"""The dashboard's HTML pages. They only read: their buttons call the API."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response

from scheduler.errors import InvalidArguments
from scheduler.model.job import Page, State
from scheduler.model.stats import Stats
from scheduler.web.backend import Backend, WithBackend
from scheduler.web.charts import PERIODS, Chart, PeriodName
from scheduler.web.filters import WithFilters, describe, to_selection
from scheduler.web.render import render

ROWS = 50
MAX_NAMES = 500
_MAX_PARENTS = 20
_SHORT_LIST = 10

router = APIRouter()


@router.get("/")
async def overview(request: Request, backend: WithBackend) -> Response:
    app, counts = backend.app, await backend.stats.latest()
    names = counts.names if counts else {}
    workers = await app.workers()
    ages = [(s.oldest_due_age, name) for name, s in names.items() if s.oldest_due_age]
    busiest = sorted(names, key=lambda name: -_open_work(names[name]))
    return render(
        request,
        "overview.html",
        counts=counts,
        names=sorted(busiest[:MAX_NAMES]),
        totals=counts and _totals(names.values()),
        failing_schedules=sum(stats.failing_schedules for stats in names.values()),
        count_error=backend.stats.error,
        oldest=max(ages, default=None),
        workers=workers,
        served={name for worker in workers for name in worker.names},
        overrides=await app.overrides(),
        hour=await _chart(backend, "hour"),
        day=await _chart(backend, "day"),
    )


@router.get("/jobs")
async def jobs(
    request: Request,
    backend: WithBackend,
    filters: WithFilters,
    after: str = "",
    order: Literal["", "oldest", "due"] = "",
) -> Response:
    ordering = {"order": "due"} if order == "due" else {"newest_first": not order}
    listing = await _listing(backend, filters, after, **ordering)
    counts = await backend.stats.latest()
    names = counts.names if counts else {}
    chosen = [names.get(filters["name"], Stats())] if "name" in filters else names.values()
    return render(
        request,
        "jobs.html",
        **listing,
        filters=filters,
        order=order,
        names=list(names),
        # The counts know only names and states, so beside any other filter they would mislead.
        totals=counts and filters.keys() <= {"name", "state"} and _totals(chosen),
    )


@router.get("/schedules")
async def schedules(
    request: Request, backend: WithBackend, filters: WithFilters, after: str = ""
) -> Response:
    listing = await _listing(backend, filters | {"recurring": True}, after)
    return render(request, "schedules.html", **listing, filters=filters)


@router.get("/jobs/{id}")
async def job(
    request: Request, id: str, backend: WithBackend, step: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    """`step` is the number of the first step to show. By default, the latest are shown."""
    app, found = backend.app, await backend.job(id)
    return render(
        request,
        "job.html",
        job=found,
        reasons=await app.explain(found),
        timeline=await app.timeline(found, limit=ROWS, offset=step and step - 1),
        rows=ROWS,
        parents=await backend.parents(id, _MAX_PARENTS) if found.parents else [],
        later=(await app.later_runs([found], 4)).get(found.id) if found.every else [],
        default_zone=app.settings.timezone,
    )


@router.get("/jobs/{id}/runs")
async def runs(
    request: Request,
    id: str,
    backend: WithBackend,
    outcome: str = "",
    before: datetime | None = None,
) -> Response:
    """A schedule's full history."""
    found = await backend.job(id)
    kept = await backend.app.runs(
        found.name, key=found.key or "", outcome=outcome or None, before=before, limit=ROWS + 1
    )
    return render(
        request,
        "runs.html",
        job=found,
        runs=kept[:ROWS],
        has_more=len(kept) > ROWS,
        outcome=outcome,
        before=before,
    )


@router.get("/errors")
async def errors(request: Request, backend: WithBackend, filters: WithFilters) -> Response:
    app, counts = backend.app, await backend.stats.latest()
    groups = await app.errors(**to_selection(filters))
    return render(
        request,
        "errors.html",
        filters=filters,
        describe=describe,
        groups=groups[:ROWS],
        kinds=len(groups),
        failing=sum(group.count for group in groups),
        names=list(counts.names) if counts else [],
    )


@router.get("/errors/sample/{id}")
async def error_sample(request: Request, id: str, backend: WithBackend) -> Response:
    """Read only when it is opened, because a whole job can be megabytes."""
    return render(request, "sample.html", job=await backend.job(id))


# A name or a worker's id may have a slash in it, so these two pages take it in the query string.
@router.get("/name")
async def name(
    request: Request, name: str, backend: WithBackend, period: PeriodName = "hour"
) -> Response:
    app, counts = backend.app, await backend.stats.latest()
    return render(
        request,
        "name.html",
        name=name,
        stats=counts and counts.names.get(name, Stats()),
        period=period,
        periods=PERIODS,
        chart=await _chart(backend, period, name),
        limits=await app.limits(name),
        override=(await app.overrides()).get(name),
        running=await app.running(name=name, limit=_SHORT_LIST),
        served=any(name in worker.names for worker in await app.workers()),
    )


@router.get("/worker")
async def worker(request: Request, id: str, backend: WithBackend) -> Response:
    app = backend.app
    found = next((worker for worker in await app.workers() if worker.id == id), None)
    if not found:
        raise HTTPException(404, f"The worker {id} is not live. It has stopped, or lost contact.")
    running = await app.running(worker=id, limit=ROWS)
    return render(request, "worker.html", worker=found, running=running)


@router.get("/workers")
async def workers(request: Request, backend: WithBackend) -> Response:
    return render(request, "workers.html", workers=await backend.app.workers())


async def _listing(
    backend: Backend, target: dict[str, Any], after: str, **ordering: Any
) -> dict[str, Any]:
    """The template's values for a list of jobs. A mistake in the search is shown under the form."""
    values = {"after": after, "target": target, "rows": ROWS}
    try:
        selection = to_selection(target) | ordering
        page = await backend.app.page(limit=ROWS, after_id=after or None, brief=True, **selection)
    except InvalidArguments as error:
        return values | {"page": Page([], None), "problem": str(error), "status": 422}
    return values | {"page": page, "paused": await backend.app.paused(), "sought": describe(target)}


async def _chart(backend: Backend, period: PeriodName, name: str | None = None) -> Chart:
    span, step, _ = PERIODS[period]
    return Chart(PERIODS[period], await backend.app.history(span, step, name=name))


def _open_work(stats: Stats) -> int:
    unfinished = stats.waiting + stats.queued + stats.running
    return unfinished + stats.failed + stats.failing_schedules + stats.paused


def _totals(names: Iterable[Stats]) -> dict[str, int]:
    rows = list(names)
    return {state.value: sum(getattr(row, state) for row in rows) for state in State}
