"""Times each page and API call on a small collection and on a large one.

It fails if one reads a tenth of the large collection's documents, or if the last page of a list
reads over twice the index keys of the first. Requests go straight to the ASGI app, with no socket.
"""

import argparse
import asyncio
import logging
import sys
import time
from datetime import timedelta
from statistics import median
from typing import Any, NamedTuple

import httpx
import pymongo
from bson import ObjectId

from benchmarks.servers import fresh_app, server
from scheduler import Scheduler
from tests.support.profiler import profiled

NAMES = [f"name-{n}" for n in range(10)]
SMALL = 2_000
RUNS = 5
LISTS = ("/jobs?", "/jobs?state=failed&", "/api/jobs?newest_first=1&")


class Cost(NamedTuple):
    milliseconds: float
    documents: int
    keys: int


def fill(app: Scheduler, db: Any, count: int) -> None:
    """Copies of a real job: 85% succeeded, 10% queued and 5% failed."""
    model = db.jobs.find_one({"_id": ObjectId(app.sync.now(NAMES[0]).id)})
    states = [{"state": "succeeded"}] * 17 + [{}] * 2 + [{"state": "failed", "failReason": "Oops"}]
    for start in range(0, count, 10_000):
        db.jobs.insert_many(
            model
            | states[n // len(NAMES) % len(states)]
            | {"_id": ObjectId(f"{n:024x}"), "name": NAMES[n % len(NAMES)], "data": {"n": n}}
            for n in range(start, min(start + 10_000, count))
        )
    app.sync.every_many("day at 9am", "digest", ((n, {}) for n in range(count // 100)))


def requests(app: Scheduler) -> dict[str, tuple[str, Any]]:
    """By label: a path, and the body if it is a POST."""
    job = app.sync.now(NAMES[0], key="k", after=app.sync.now(NAMES[1])).id
    reads = ["/", "/schedules", "/workers", "/jobs/{id}"]
    reads += [f"/jobs?{query}" for query in ("name=name-3", "failing=1", "q=k", "q=n=-1")]
    reads += [f"/api/jobs/{{id}}{rest}" for rest in ("", "/reasons", "/parents")]
    reads += [f"/api/jobs?{query}" for query in ("key=k", "key=absent", "recurring=0", "q=n=-1")]
    reads += [f"/api/{path}" for path in ("stats", "count", "history", "workers", "names/paused")]
    reads += ["/api/count?state=failed", "/api/next-runs?every=1h"]
    found: dict[str, tuple[str, Any]] = {"/api/stats (counting)": ("/api/stats", None)}
    found |= {path: (path.format(id=job), None) for path in reads}
    for path in LISTS:
        cursor = "after_id" if "api" in path else "after"
        found[f"{path}first"] = (path, None)
        found[f"{path}last"] = (f"{path}{cursor}={1000 if 'state' in path else 50:024x}", None)
    writes: dict[str, Any] = {
        "jobs": {"name": "new"},
        "jobs/batch": {"name": "new", "items": [{}] * 100},
        "schedules": {"name": "new", "every": "1h"},
        "names/pause": {"name": "new"},
        "names/resume": {"name": "new"},
        "jobs/trigger": {"name": "digest", "key": "1"},
        "jobs/reschedule": {"id": job, "when": "in 1 hour"},
        "jobs/disable": {"key": "k"},
    }
    writes |= {f"jobs/{call}": {"id": job} for call in ("enable", "run-now", "cancel", "retry")}
    writes["jobs/remove"] = {"id": job}
    return found | {f"POST /api/{path}": (f"/api/{path}", body) for path, body in writes.items()}


async def measure(app: Scheduler, db: Any) -> dict[str, Cost]:
    """The median time of a read, or that of a write's one run, and what the first run examined."""
    costs = {}
    transport = httpx.ASGITransport(app.dashboard(auth="none"))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as web:

        async def timed(label: str, path: str, body: Any) -> float:
            if "counting" in label:
                app.clock.advance(timedelta(minutes=1))
            started = time.perf_counter()
            (await web.request("POST" if body else "GET", path, json=body)).raise_for_status()
            return (time.perf_counter() - started) * 1000

        for label, (path, body) in requests(app).items():
            await web.get("/api/stats")  # So that only the row that says so pays for counting.
            with profiled(db) as profile:
                times = [await timed(label, path, body)]
            times += [await timed(label, path, body) for _ in range(0 if body else RUNS - 1)]
            rows = list(profile.find())
            read = (sum(row.get(k, 0) for row in rows) for k in ("docsExamined", "keysExamined"))
            costs[label] = Cost(median(times), *read)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="at least 250,000")
    count = max(parser.parse_args().jobs, 250_000)
    logging.getLogger("scheduler").setLevel(logging.ERROR)
    results = []
    with server("standalone") as url, pymongo.MongoClient(url) as client:
        for size in (SMALL, count):
            app = fresh_app(url, operation_timeout=60)
            db = client[app.settings.database_name]
            fill(app, db, size)
            results.append(asyncio.run(measure(app, db)))
            app.sync.close()
    small, large = results
    print(f"{'':<34}{f'ms, {SMALL:,}':>12}{f'ms, {count:,}':>16}{'documents':>12}{'keys':>12}")
    for label, cost in large.items():
        times = f"{small[label].milliseconds:>12.1f}{cost.milliseconds:>16.1f}"
        print(f"{label:<34}{times}{cost.documents:>12,}{cost.keys:>12,}")
    faults = [label for label, cost in large.items() if cost.documents > count / 10]
    faults += [p for p in LISTS if large[f"{p}last"].keys > 2 * large[f"{p}first"].keys]
    if faults:
        sys.exit(f"These read too much: {', '.join(faults)}")


if __name__ == "__main__":
    main()
