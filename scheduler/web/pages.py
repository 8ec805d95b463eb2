"""The dashboard's HTML pages. They only read: their buttons call the API."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from scheduler.errors import InvalidArguments
from scheduler.model.job import Page, State
from scheduler.model.stats import Stats, Tally
from scheduler.web.backend import Backend, WithBackend
from scheduler.web.render import render
from scheduler.web.search import with_search

ROWS = 50
MAX_NAMES = 500
_MAX_PARENTS = 20

router = APIRouter()


async def _filters(
    name: str = "", state: str = "", q: str = "", failing: bool = False
) -> dict[str, Any]:
    """The filters in the query string, without the empty fields that a form also sends."""
    given = {"name": name, "state": state, "q": q.strip(), "failing": failing}
    return {word: value for word, value in given.items() if value}


Filters = Annotated[dict[str, Any], Depends(_filters)]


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
        count_error=backend.stats.error,
        oldest=max(ages, default=None),
        workers=workers,
        served={name for worker in workers for name in worker.names},
        hour=_chart(await app.history("1 hour", "1 minute")),
        day=_chart(await app.history("1 day", "30 minutes")),
    )


@router.get("/jobs")
async def jobs(
    request: Request, backend: WithBackend, filters: Filters, after: str = "", oldest: bool = False
) -> Response:
    listing = await _listing(backend, filters, after, newest_first=not oldest)
    counts = await backend.stats.latest()
    names = counts.names if counts else {}
    chosen = [names.get(filters["name"], Stats())] if "name" in filters else names.values()
    return render(
        request,
        "jobs.html",
        **listing,
        oldest=oldest,
        names=list(names),
        totals=counts and _totals(chosen),
    )


@router.get("/schedules")
async def schedules(
    request: Request, backend: WithBackend, filters: Filters, after: str = ""
) -> Response:
    listing = await _listing(backend, filters, after, recurring=True)
    later = await backend.app.later_runs(listing["page"].jobs, 1)
    return render(request, "schedules.html", **listing, later=later)


@router.get("/jobs/{id}")
async def job(
    request: Request, id: str, backend: WithBackend, step: Annotated[int | None, Query(ge=1)] = None
) -> Response:
    """`step` is the number of the first step to show. By default, the latest are shown."""
    found = await backend.job(id)
    return render(
        request,
        "job.html",
        job=found,
        reasons=await backend.app.explain(found),
        timeline=await backend.app.timeline(found, limit=ROWS, offset=step and step - 1),
        rows=ROWS,
        parents=await backend.parents(id, _MAX_PARENTS) if found.parents else [],
        later=(await backend.app.later_runs([found], 4)).get(found.id) if found.every else [],
    )


@router.get("/workers")
async def workers(request: Request, backend: WithBackend) -> Response:
    return render(request, "workers.html", workers=await backend.app.workers())


async def _listing(
    backend: Backend, filters: dict[str, Any], after: str, **more: Any
) -> dict[str, Any]:
    """The template's values for a list of jobs. A mistake in the search is shown under the form."""
    target = filters | ({"state": [filters["state"]]} if "state" in filters else {})
    if more.get("recurring"):
        target["recurring"] = True
    values = {"filters": filters, "after": after, "target": target}
    try:
        selection = with_search(target) | more
        page = await backend.app.page(limit=ROWS, after_id=after or None, brief=True, **selection)
    except InvalidArguments as error:
        return values | {"page": Page([], None), "problem": str(error), "status": 422}
    return values | {"page": page, "paused": await backend.app.paused(), "rows": ROWS}


def _open_work(stats: Stats) -> int:
    return stats.waiting + stats.queued + stats.running + stats.failed + stats.paused


def _totals(names: Iterable[Stats]) -> dict[str, int]:
    rows = list(names)
    return {state.value: sum(getattr(row, state) for row in rows) for state in State}


def _chart(tallies: list[Tally]) -> dict[str, Any]:
    peak = max(tally.succeeded + tally.failed for tally in tallies)
    step = max(2, 10 ** (len(str(peak)) - 1) // 5)  # Even, so the middle label is a whole number.
    return {
        "tallies": tallies,
        "top": max(1, -(-peak // step)) * step,
        "succeeded": sum(tally.succeeded for tally in tallies),
        "failed": sum(tally.failed for tally in tallies),
    }
