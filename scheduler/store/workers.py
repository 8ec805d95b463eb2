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
from scheduler.store import pauses
from scheduler.store.change import present
from scheduler.store.fetch import RUNNING
from scheduler.store.mongo.driver import Document
from scheduler.store.query import BRIEF
from scheduler.store.store import Store


class Entry(NamedTuple):
    info: WorkerInfo
    live: bool
    """False if the entry has expired, and MongoDB has not deleted it yet."""
    problems: tuple[Problem, ...]
    knows_overrides: bool
    """False for a worker of an older version."""


async def register(
    store: Store,
    worker: str,
    lifetime: timedelta,
    *,
    lineage: str,
    names: Iterable[str],
    running: int,
    max_concurrency: int,
    schedule_versions: Mapping[str, str],
    problems: Iterable[Problem],
    other_names: Iterable[str] = (),
) -> None:
    """Add or renew the entry of a worker in this process, which only defines `other_names`."""
    now = store.clock.now()
    fields = {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "lineage": lineage,
        "names": sorted(names),
        "otherNames": sorted(other_names),
        "running": running,
        "maxConcurrency": max_concurrency,
        "schedules": list(schedule_versions.items()),
        "problems": [asdict(problem) for problem in problems],
        "seenAt": now,
        "expiresAt": now + lifetime,
    }
    change = {"$set": fields, "$setOnInsert": {"startedAt": now}}
    # A renewal is no upsert: one that a stop has cancelled may reach the server after `unregister`.
    for upsert in (False, True):
        sent = time.monotonic()
        if await store.helper("workers").update({"_id": worker}, change, upsert=upsert):
            store.driver.latency.write.add(time.monotonic() - sent)
            return


async def unregister(store: Store, worker: str) -> None:
    await store.helper("workers").delete({"_id": worker})


async def live(store: Store) -> list[Document]:
    return await _with_pauses(store, _alive(store))


async def defined_names(store: Store) -> set[str]:
    """The names that the live workers define, whether or not they run them."""
    rows = await store.helper("workers").find(_alive(store), {"names": 1, "otherNames": 1})
    return {name for row in rows for name in (*row["names"], *row.get("otherNames", ()))}


async def names_of_old_workers(store: Store) -> set[str]:
    """The names that live workers of 0.1.0 run. They do not report those that they only define."""
    rows = await store.helper("workers").find(_alive(store) | {"otherNames": None}, {"names": 1})
    return {name for row in rows for name in row["names"]}


async def lineages(store: Store) -> dict[str, str | None]:
    """By the id of each live worker. A worker of an older version has none."""
    return {row["_id"]: row.get("lineage") for row in await live(store)}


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
            "lineage" in row,
        )
        for row in await _with_pauses(store, {"seenAt": {"$exists": True}}, {"$sort": {"_id": 1}})
    ]


async def touch(store: Store, ids: list[str]) -> None:
    """Test whether MongoDB takes writes, with a field that nothing reads.

    A server that blocks writes still accepts one that changes no document.
    """
    change = {"$set": {"checkedAt": store.clock.now()}}
    await store.helper("workers").update_many({"_id": {"$in": ids}}, change)


async def sharing(store: Store, names: list[str]) -> dict[str, set[str]]:
    """Each worker that takes jobs of any of these names, with those of them that it lacks."""
    lacking = {"lacking": {"$setDifference": [{"$literal": names}, "$names"]}}
    stages: list[Document] = [{"$match": {"pauses": []}}, {"$project": lacking}]
    rows = await _with_pauses(store, _alive(store) | {"names": {"$in": names}}, *stages)
    return {row["_id"]: set(row["lacking"]) for row in rows}


async def running_jobs(
    store: Store, name: str | None, worker: str | None, limit: int
) -> list[Document]:
    """The longest-running first. The sort is in memory, but there are only so many slots."""
    which, order = RUNNING | present({"name": name, "lockedBy": worker}), {"lockedAt": 1, "_id": 1}
    # No hint, which would fail if no worker has built the indexes yet.
    return await store.jobs.find(which, BRIEF, sort=order, limit=limit)


async def declared_versions(store: Store) -> defaultdict[str, set[str]]:
    """For each name, the versions of its schedule that live workers declare."""
    versions = defaultdict(set)
    for worker in await store.helper("workers").find(_alive(store)):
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
        paused=bool(row["pauses"]),
    )


def _alive(store: Store) -> Document:
    return {"expiresAt": {"$gt": store.clock.now()}}


async def _with_pauses(store: Store, which: Document, *then: Document) -> list[Document]:
    """The entries that match, each with `pauses`, which is empty unless the worker is paused."""
    paused = store.helper(pauses.WORKERS).name
    lookup = {"from": paused, "localField": "lineage", "foreignField": "_id", "as": "pauses"}
    stages = [{"$match": which}, {"$lookup": lookup}, *then]
    return await store.helper("workers").aggregate(stages, batchSize=100_000)
