"""Declaring keyed schedules in bulk, and running them."""

from datetime import timedelta

import pymongo

from benchmarks import drain
from benchmarks.servers import Measures, fresh_app, timed
from scheduler.store.mongo.connections import DURABLE

WHEN = "day at 8am"


def declaring(url: str, count: int) -> float:
    app = fresh_app(url)
    app.job("noop")(lambda n: None)
    items = ((n, {"n": n}) for n in range(count))
    return timed(count, lambda: app.sync.every_many(WHEN, "noop", items, spread="1 hour"))


def bare_upserts(url: str, count: int) -> float:
    """`bulk_write` of the same documents, built beforehand, with the same indexes."""
    app = fresh_app(url)
    app.job("noop")(lambda n: None)
    app.sync.every(WHEN, "noop", {"n": 0}, spread="1 hour")
    with pymongo.MongoClient(url) as client:
        jobs = client[app.settings.database_name].get_collection("jobs", write_concern=DURABLE)
        model = jobs.find_one({}, {"_id": 0}) or {}
        identity = {"name": "noop", "keyScope": "schedule"}
        upserts = [
            pymongo.UpdateOne(identity | key, {"$setOnInsert": model | key}, upsert=True)
            for key in ({"key": str(n)} for n in range(count))
        ]

        def write() -> None:
            for start in range(0, count, 1000):
                jobs.bulk_write(upserts[start : start + 1000], ordered=False)

        return timed(count, write)


def ticking(url: str, count: int) -> float:
    app = fresh_app(url)

    @app.job
    async def noop() -> None:
        pass

    app.sync.every_many("0 8 * * *", "noop", ((n, {}) for n in range(count)), timezone="Asia/Tokyo")
    app.clock.advance(timedelta(days=1))
    return timed(count, lambda: drain.worker(app))


def measures(url: str, count: int) -> Measures:
    return {
        "every_many / bare upserts": (
            lambda: declaring(url, count * 8),
            lambda: bare_upserts(url, count * 8),
        ),
        "cron ticks / one-off jobs": (
            lambda: ticking(url, count),
            lambda: drain.rate(url, count, drain.worker),
        ),
    }
