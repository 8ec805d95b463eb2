"""The least that pymongo must do to drain this scheduler's documents, with no rival worker."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Any

import ours
from bson import ObjectId
from harness import CONCURRENCY, URL, VARIANT, main, saw
from pymongo import AsyncMongoClient, MongoClient

from scheduler.store.mongo.indexes import LOCK_ORDER, LOCKABLE

BATCH = 500
OUTCOME_BATCH = 100


def due(jobs: Any, limit: int) -> Any:
    query = {**LOCKABLE, "name": "noop", "nextRunAt": {"$lte": datetime.now(UTC)}}
    return jobs.find(query, {"_id": 1}, sort=list(LOCK_ORDER.items()), limit=limit, hint="lock")


def lock() -> dict[str, Any]:
    now = datetime.now(UTC)
    lease = {"lockedAt": now, "lockExpiresAt": now + timedelta(minutes=1)}
    return {"$set": {"state": "running", **lease}}


def succeed(jobs: Any, ids: list[ObjectId]) -> Any:
    """One plain `$set`, which changes the same index entries as a real end."""
    now = datetime.now(UTC)
    change = {
        "$set": {"state": "succeeded", "lastFinishedAt": now, "expiresAt": now + timedelta(days=7)},
        "$unset": {"lockedAt": 1, "lockExpiresAt": 1},
    }
    return jobs.update_many({"_id": {"$in": ids}}, change)


async def one_by_one() -> None:
    """Find 20 ids, lock each by id at the same time, and write outcomes in bulk meanwhile."""
    jobs = AsyncMongoClient(URL).peers.jobs
    done: list[ObjectId] = []
    async with asyncio.TaskGroup() as writes:
        while found := await due(jobs, CONCURRENCY).to_list():
            locks = (jobs.find_one_and_update({**job, **LOCKABLE}, lock()) for job in found)
            for job in await asyncio.gather(*locks):
                saw(job["data"]["n"])
                done.append(job["_id"])
            if len(done) >= OUTCOME_BATCH:
                writes.create_task(succeed(jobs, done))
                done = []
        await succeed(jobs, done)


def in_batches() -> None:
    """Find 500 ids, lock them in one write, read them back, and end or delete them in one write."""
    jobs = MongoClient(URL).peers.jobs
    while ids := [job["_id"] for job in due(jobs, BATCH).batch_size(BATCH)]:
        # Without the hint, the planner may walk the lock index instead.
        jobs.update_many({"_id": {"$in": ids}, **LOCKABLE}, lock(), hint="_id_")
        for job in jobs.find({"_id": {"$in": ids}}, batch_size=BATCH):
            saw(job["data"]["n"])
        if VARIANT == "delete":
            jobs.delete_many({"_id": {"$in": ids}})
        else:
            succeed(jobs, ids)


main(ours.fill, (lambda: asyncio.run(one_by_one())) if VARIANT == "default" else in_batches)
