"""Drains a backlog of no-op jobs, beside a bare pymongo loop over the same documents."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

import pymongo

from benchmarks.servers import Measures, fresh_app, timed
from scheduler import Scheduler
from scheduler.store.mongo.connections import DURABLE
from scheduler.store.mongo.indexes import LOCK_ORDER, LOCKABLE

OUTCOME_BATCH = 100


def worker(app: Scheduler) -> None:
    """A worker with default settings, from its start to the last outcome stored."""

    async def drain() -> None:
        async with app.worker() as running:
            await running.drain()

    asyncio.run(drain())


def bare_loop(app: Scheduler) -> None:
    """One sorted `findAndModify` after another, with outcomes written in batches."""
    with pymongo.MongoClient(app.settings.mongo_url.get_secret_value()) as client:
        jobs = client[app.settings.database_name].get_collection("jobs", write_concern=DURABLE)
        done = []
        while True:
            now = datetime.now(UTC)
            job = jobs.find_one_and_update(
                {**LOCKABLE, "name": "noop", "nextRunAt": {"$lte": now}},
                {"$set": {"state": "running", "lockedAt": now, "lockExpiresAt": now}},
                sort=list(LOCK_ORDER.items()),
            )
            if job:
                change = {
                    "$set": {"state": "succeeded", "lastFinishedAt": now},
                    "$unset": {"lockedAt": 1, "lockExpiresAt": 1},
                }
                done.append(pymongo.UpdateOne({"_id": job["_id"]}, change))
            if done and (job is None or len(done) == OUTCOME_BATCH):
                jobs.bulk_write(done, ordered=False)
                done = []
            if job is None:
                return


def rate(url: str, count: int, contender: Callable[[Scheduler], None]) -> float:
    """Jobs a second, on a new collection."""
    app = fresh_app(url)

    @app.job
    async def noop(n: int) -> None:
        pass

    noop.sync.push({"n": n} for n in range(count))
    per_second = timed(count, lambda: contender(app))
    if (succeeded := app.sync.count(name="noop", state="succeeded")) != count:
        raise RuntimeError(f"Only {succeeded} of {count} jobs succeeded.")
    app.sync.close()
    return per_second


def measures(url: str, count: int) -> Measures:
    return {
        "drain / bare sorted loop": (
            lambda: rate(url, count, worker),
            lambda: rate(url, count, bare_loop),
        )
    }
