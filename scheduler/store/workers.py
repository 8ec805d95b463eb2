"""The list of live workers."""

from datetime import timedelta

from scheduler.model.stats import WorkerInfo
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store


async def announce(store: Store, worker: str, facts: Document, lifetime: timedelta) -> None:
    now = store.clock.now()
    change = {
        "$set": {**facts, "seenAt": now, "expiresAt": now + lifetime},
        "$setOnInsert": {"startedAt": now},
    }
    await store.helper("workers").update({"_id": worker}, change, upsert=True)


async def withdraw(store: Store, worker: str) -> None:
    await store.helper("workers").delete({"_id": worker})


async def live(store: Store) -> list[Document]:
    return await store.helper("workers").find({"expiresAt": {"$gt": store.clock.now()}})


def read_worker(row: Document) -> WorkerInfo:
    return WorkerInfo(
        id=row["_id"],
        host=row["host"],
        pid=row["pid"],
        names=tuple(row["names"]),
        running=row["running"],
        max_concurrency=row["maxConcurrency"],
        started_at=row["startedAt"],
        seen_at=row["seenAt"],
    )
