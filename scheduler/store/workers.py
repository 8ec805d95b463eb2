"""The list of live workers. Each entry expires unless its worker registers again in time."""

import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta

from scheduler.model.stats import WorkerInfo
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store


async def register(
    store: Store,
    worker: str,
    lifetime: timedelta,
    *,
    names: Iterable[str],
    running: int,
    max_concurrency: int,
    schedule_versions: Mapping[str, str],
) -> None:
    """Add or renew the entry of a worker that runs in this process."""
    now = store.clock.now()
    fields = {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "names": sorted(names),
        "running": running,
        "maxConcurrency": max_concurrency,
        "schedules": list(schedule_versions.items()),
        "seenAt": now,
        "expiresAt": now + lifetime,
    }
    change = {"$set": fields, "$setOnInsert": {"startedAt": now}}
    await store.helper("workers").update({"_id": worker}, change, upsert=True)


async def unregister(store: Store, worker: str) -> None:
    await store.helper("workers").delete({"_id": worker})


async def live(store: Store) -> list[Document]:
    return await store.helper("workers").find({"expiresAt": {"$gt": store.clock.now()}})


async def declared_versions(store: Store) -> defaultdict[str, set[str]]:
    """For each name, the versions of its schedule that live workers declare."""
    versions = defaultdict(set)
    for worker in await live(store):
        for name, version in worker.get("schedules", ()):
            versions[name].add(version)
    return versions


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
