"""`now` and `push` on each driver, beside bare inserts of the same documents."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import pymongo
from motor.motor_asyncio import AsyncIOMotorClient

from benchmarks.servers import Measures
from scheduler import Scheduler
from scheduler.store.mongo.connections import DURABLE

DRIVERS: dict[str, Any] = {
    "blocking": pymongo.MongoClient,
    "async": pymongo.AsyncMongoClient,
    "motor": AsyncIOMotorClient,
}
Work = Callable[[Any, Any, dict[str, Any], int], Awaitable[None]]


async def done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def data(n: int) -> dict[str, Any]:
    return {"user_id": f"u{n}", "locale": "en", "n": n}


async def now(calls: Any, jobs: Any, model: dict[str, Any], count: int) -> None:
    for n in range(count):
        await done(calls.now("mail", data(n)))


async def insert_one(calls: Any, jobs: Any, model: dict[str, Any], count: int) -> None:
    for n in range(count):
        await done(jobs.insert_one(model | {"data": data(n)}))


async def push(calls: Any, jobs: Any, model: dict[str, Any], count: int) -> None:
    await done(calls.push("mail", map(data, range(count))))


async def insert_many(calls: Any, jobs: Any, model: dict[str, Any], count: int) -> None:
    await done(jobs.insert_many(model | {"data": data(n)} for n in range(count)))


def rate(url: str, driver: str, work: Work, count: int) -> float:
    async def run() -> float:
        client = DRIVERS[driver](url)
        database = client[f"bench{time.monotonic_ns()}"]
        app = Scheduler(database)

        @app.job
        def mail(user_id: str, locale: str, n: int) -> None:
            pass

        calls: Any = app.sync if driver == "blocking" else app
        await done(calls.now("mail", data(0)))
        jobs = database.get_collection("jobs", write_concern=DURABLE)
        model = await done(jobs.find_one({}, {"_id": 0}))
        started = time.perf_counter()
        await work(calls, jobs, model, count)
        seconds = time.perf_counter() - started
        await done(client.drop_database(database.name))
        await done(client.close())
        return count / seconds

    return asyncio.run(run())


def measures(url: str, count: int) -> Measures:
    pairs = ((now, insert_one, count // 10), (push, insert_many, count * 2))
    return {
        f"{ours.__name__} / {bare.__name__}, {driver}": (
            partial(rate, url, driver, ours, size),
            partial(rate, url, driver, bare, size),
        )
        for ours, bare, size in pairs
        for driver in DRIVERS
    }
