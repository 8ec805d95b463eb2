"""Calls a second through each interface, beside the least that pymongo must do for the same.

The size is the number of jobs, runs or values that the call selects from or stores. Requests go
straight to the ASGI app, with no socket.
"""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any

import httpx

from benchmarks.servers import Measures, collection
from scheduler import Scheduler

SECONDS = 0.02
"""A call is repeated for this long."""
NAME, OTHER = "job", "other"


@dataclass(frozen=True)
class Call:
    method: str
    route: str
    bare: Callable[[Any], object]
    """It gets the collection of jobs."""
    options: dict[str, Any] = field(default_factory=dict)
    positional: dict[str, Any] = field(default_factory=dict)
    state: str = "queued"
    """Of the jobs before the call, or "schedule" for schedules that have run."""
    once: bool = False
    """Whether a second call would find nothing to do."""


def _set(**fields: Any) -> Callable[[Any], object]:
    return lambda jobs: jobs.update_many({"name": NAME}, {"$set": fields})


def _count(query: dict[str, Any]) -> Callable[[Any], object]:
    return lambda jobs: jobs.count_documents({"name": NAME, **query})


def _find(*fields: str, within: str = "jobs", limit: int = 0) -> Callable[[Any], object]:
    return lambda jobs: list(
        jobs.database[within].find({"name": NAME}, fields or None, limit=limit)
    )


def _upsert(**fields: Any) -> Callable[[Any], object]:
    change = {"$set": fields, "$inc": {"revision": 1}}
    return lambda jobs: jobs.update_one({"name": NAME, "key": "k"}, change, upsert=True)


def _calls(size: int) -> dict[str, Call]:
    due, data = _set(state="queued", nextRunAt=datetime.now(UTC)), {"values": list(range(size))}
    changes, meta, text = {"changes": {"priority": 5}}, {"team": "a"}, {"$regex": "no"}
    replacing = {"data": data, "key": "k", "replace": True}
    return {
        "update": Call("update", "POST /jobs/update", _set(priority=5), {}, changes, once=True),
        "replace": Call("now", "POST /jobs", _upsert(data=data), replacing),
        "rerun": Call("rerun", "POST /jobs/rerun", due, state="succeeded", once=True),
        "run_now": Call("run_now", "POST /jobs/run-now", due, once=True),
        "signal": Call(
            "signal", "POST /jobs/signal", _set(signal="go"), {}, {"signal": "go"}, once=True
        ),
        "override": Call(
            "override", "POST /names/override", _upsert(), {"global_limit": 5}, once=True
        ),
        "count by meta": Call("count", "GET /count", _count({"meta.team": "a"}), {"meta": meta}),
        "count by error text": Call(
            "count", "GET /count", _count({"failReason": text}), {"error_contains": "no"},
            state="failed",
        ),
        "errors": Call("errors", "GET /errors", _find("failReason"), state="failed"),
        "ids": Call("ids", "GET /ids", _find("_id")),
        "page in due order": Call("page", "GET /jobs", _find(limit=50), {"order": "due"}),
        "runs": Call(
            "runs", "GET /runs", _find(within="jobs_runs", limit=50), {"limit": 50},
            state="schedule",
        ),
        "history": Call("history", "GET /history", _find(limit=1), state="schedule"),
    }  # fmt: skip


def _app(url: str, database: str) -> Scheduler:
    app = Scheduler(url, database=database)
    for name in (NAME, OTHER):
        app.job(name=name)(_handler)
    return app


async def _handler(n: int = 0, values: list[int] | None = None) -> None:
    pass


def _fill(url: str, database: str, state: str, size: int) -> None:
    app = _app(url, database)
    if state == "schedule":
        return asyncio.run(_run_schedules(app, size))
    with collection(app) as jobs:
        jobs.delete_many({})
        app.sync.clear_override(NAME)
        app.sync.push(NAME, ({"n": n} for n in range(size)), meta={"team": "a"})
        now = datetime.now(UTC)
        failure = {"failReason": "KeyError: 'no'", "failedAt": now} if state == "failed" else {}
        _set(state=state, nextRunAt=now + timedelta(days=1), **failure)(jobs)
    return app.sync.close()


_fill_once = cache(_fill)


async def _run_schedules(app: Scheduler, size: int) -> None:
    await asyncio.gather(*(app.every("1 day", NAME, key=n) for n in range(size)))
    await app.run_now(name=NAME)
    async with app.worker() as worker:
        await worker.drain()
    await app.close()


def _repeat(call: Call, make: Callable[[str], object]) -> float:
    """The first call is for another name and is not timed, since it connects and fills caches."""
    make(OTHER)
    answers, started = [], time.perf_counter()
    while not answers or (not call.once and time.perf_counter() - started < SECONDS):
        answers.append(make(NAME))
    rate = len(answers) / (time.perf_counter() - started)
    if not all(answers):
        raise RuntimeError(f"{call.method} found nothing to do.")
    return rate


def _through(way: str, url: str, call: Call, size: int) -> float:
    reads = call.route.startswith("GET")
    database = f"{call.state}{size}" if reads else "writes"
    (_fill_once if reads else _fill)(url, database, call.state, size)
    app = _app(url, database)

    def python(client: Any, name: str) -> Any:
        return getattr(client, call.method)(*call.positional.values(), name=name, **call.options)

    if way == "bare":
        with collection(app) as jobs:
            return _repeat(call, lambda name: call.bare(jobs) if name == NAME else jobs.find_one())
    if way == "blocking":
        rate = _repeat(call, partial(python, app.sync))
        app.sync.close()
        return rate
    send = partial(python, app) if way == "async" else _over_http(app, call)
    with asyncio.Runner() as runner:
        rate = _repeat(call, lambda name: runner.run(send(name)))
        runner.run(app.close())
    return rate


def _over_http(app: Scheduler, call: Call) -> Callable[[str], Any]:
    transport = httpx.ASGITransport(app.dashboard(auth="none"))
    web = httpx.AsyncClient(transport=transport, base_url="http://localhost/api")
    verb, path = call.route.split()
    query = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in call.options.items()}

    async def send(name: str) -> Any:
        if verb == "GET":
            reply = await web.get(path, params=query | {"name": name})
        else:
            reply = await web.post(path, json=call.options | call.positional | {"name": name})
        return reply.raise_for_status().json()

    return send


def measures(url: str, sizes: tuple[int, int]) -> Measures:
    return {
        f"{label}, {size}, {way}": (
            partial(_through, way, url, call, size),
            partial(_through, "bare", url, call, size),
        )
        for size in sizes
        for label, call in _calls(size).items()
        for way in ("async", "blocking", "HTTP")
    }
