"""The list of live workers. Each entry expires unless its worker registers again in time."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import timedelta
from typing import NamedTuple

from scheduler.model.stats import Problem, WorkerInfo
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store


class Entry(NamedTuple):
    info: WorkerInfo
    live: bool
    """False if the entry has expired, and MongoDB has not deleted it yet."""
    problems: tuple[Problem, ...]


async def register(
    store: Store,
    worker: str,
    lifetime: timedelta,
    *,
    names: Iterable[str],
    running: int,
    max_concurrency: int,
    schedule_versions: Mapping[str, str],
    problems: Iterable[Problem],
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
        "problems": [asdict(problem) for problem in problems],
        "seenAt": now,
        "expiresAt": now + lifetime,
    }
    change = {"$set": fields, "$setOnInsert": {"startedAt": now}}
    sent = time.monotonic()
    await store.helper("workers").update({"_id": worker}, change, upsert=True)
    store.driver.latency.write.add(time.monotonic() - sent)


async def unregister(store: Store, worker: str) -> None:
    await store.helper("workers").delete({"_id": worker})


async def live(store: Store) -> list[Document]:
    return await store.helper("workers").find({"expiresAt": {"$gt": store.clock.now()}})


async def entries(store: Store) -> list[Entry]:
    """The live workers, and those that have stopped reporting without unregistering."""
    now = store.clock.now()
    return [
        Entry(
            read_worker(row),
            row["expiresAt"] > now,
            tuple(
                Problem(one["message"], one["name"], one["job"]) for one in row.get("problems", ())
            ),
        )
        for row in await store.helper("workers").find(
            {"seenAt": {"$exists": True}}, sort=[("_id", 1)]
        )
    ]


async def touch(store: Store, ids: list[str]) -> None:
    """Test whether MongoDB takes writes, with a field that nothing reads.

    A server that blocks writes still accepts one that changes no document.
    """
    change = {"$set": {"checkedAt": store.clock.now()}}
    await store.helper("workers").update_many({"_id": {"$in": ids}}, change)


async def sharing(store: Store, names: list[str]) -> dict[str, set[str]]:
    """Each live worker that runs one of these names, with those of them that it does not run."""
    which = {"expiresAt": {"$gt": store.clock.now()}, "names": {"$in": names}}
    lacking = {"lacking": {"$setDifference": [{"$literal": names}, "$names"]}}
    rows = await store.helper("workers").find(which, lacking)
    return {row["_id"]: set(row["lacking"]) for row in rows}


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
