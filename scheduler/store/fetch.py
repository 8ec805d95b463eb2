"""Looks for due work without locking it."""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple

from bson import ObjectId

from scheduler.model.clock import EPOCH
from scheduler.store.documents import KNOWN_FORMAT, LOWEST_ID
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.indexes import BLOCKED, LOCK_ORDER, LOCKABLE
from scheduler.store.store import Store

ORDER_FIELDS = {"name": 1, "priority": 1, "nextRunAt": 1}


class Ticket(NamedTuple):
    """What a job's limits allow it, as of one `rev` of its data."""

    slot: str | None
    rev: object


class Candidate(NamedTuple):
    """A due job. Candidates sort in the order in which they should start."""

    rank: float
    due_at: datetime
    id: ObjectId
    name: str
    ticket: Ticket | None = None


FIRST = Candidate(-math.inf, EPOCH, LOWEST_ID, "")
"""Sorts before every job."""


def due(now: datetime) -> Document:
    return {**LOCKABLE, **KNOWN_FORMAT, "nextRunAt": {"$lte": now}}


def due_among(names: Sequence[str], now: datetime, floor: Candidate = FIRST) -> Document:
    """With a `floor`, only the jobs of its priority that are due no earlier.

    That skips the index entries of jobs that were taken, which the server keeps for minutes.
    """
    # The bound on `_id` leaves documents with another kind of id untouched.
    which = {**due(now), "name": {"$in": names}, "_id": {"$gte": LOWEST_ID}}
    if floor is not FIRST:
        which |= {"priority": -floor.rank, "nextRunAt": {"$gte": floor.due_at, "$lte": now}}
    return which


def still_due(now: datetime) -> Document:
    """What a write through the lock index must add to its filter.

    The planner drops the conditions that a partial index implies. When it merges several names'
    ranges, it then does not notice that a job was locked, cancelled or disabled a moment ago.
    """
    unset = [{"$eq": [{"$ifNull": [field, None]}, None]} for field in ("$disabled", "$lockedAt")]
    return {
        "$expr": {"$and": [{"$eq": ["$state", "queued"]}, {"$lte": ["$nextRunAt", now]}, *unset]}
    }


def candidate(row: Document) -> Candidate:
    priority, due_at, name = row.get("priority"), row["nextRunAt"], row["name"]
    return Candidate(
        -priority if isinstance(priority, int | float) else 0,
        due_at if isinstance(due_at, datetime) else EPOCH,
        row["_id"],
        name if isinstance(name, str) else "",
    )


async def due_names(store: Store, now: datetime) -> list[str]:
    # Without a condition on its first field, the planner does not consider the lock index.
    which = {**LOCKABLE, "name": {"$gte": ""}, "nextRunAt": {"$lte": now}}
    return await store.jobs.distinct("name", which)


async def candidates(
    store: Store, names: Sequence[str], limit: int, floor: Candidate = FIRST
) -> list[Candidate]:
    """The first due jobs of up to `MAX_MERGE` names, from `floor` on if it has enough."""
    query = due_among(names, store.clock.now(), floor)
    rows = await store.jobs.find(query, ORDER_FIELDS, sort=LOCK_ORDER, limit=limit, hint="lock")
    if len(rows) < limit and floor is not FIRST:
        return await candidates(store, names, limit)
    return [candidate(row) for row in rows]


async def upcoming(
    store: Store, names: Sequence[str], start: datetime, end: datetime
) -> list[Candidate]:
    """Some of the jobs that fall due in a span, to set timers by."""
    query = {**LOCKABLE, "name": {"$in": names}, "nextRunAt": {"$gt": start, "$lte": end}}
    rows = await store.jobs.find(query, ORDER_FIELDS, limit=100, hint="lock")
    return [candidate(row) for row in rows]


async def any_running(store: Store, names: Sequence[str]) -> bool:
    query = {"name": {"$in": names}, "state": "running", "lockExpiresAt": {"$gte": EPOCH}}
    return await store.jobs.find_one(query | KNOWN_FORMAT, {"_id": 1}, hint="running") is not None


async def any_due(store: Store, names: Sequence[str]) -> bool:
    query = due_among(names, store.clock.now()) | {"name.0": {"$exists": False}}
    held = {**BLOCKED, **KNOWN_FORMAT, "name": {"$in": names}, "lane": {"$gte": ""}}
    return bool(
        await store.jobs.find_one(query, {"_id": 1}, hint="lock")
        or await store.jobs.find_one(held, {"_id": 1}, hint="lane")
    )


async def job_names(store: Store) -> set[str]:
    """The names whose due jobs need a worker, which task lists do not."""
    names = set()
    for name in await due_names(store, now := store.clock.now()):
        first = await store.jobs.find_one(due_among([name], now), {"type": 1}, hint="lock")
        if first and first.get("type") != "task":
            names.add(name)
    return names


async def arrivals(store: Store, names: Sequence[str]) -> AsyncGenerator[Candidate | None]:
    """Each job that is added from the first None on. It needs a replica set."""
    new = {"fullDocument.name": {"$in": names}, "fullDocument.state": "queued"}
    fields = {f"fullDocument.{field}": 1 for field in ("_id", *ORDER_FIELDS)}
    usable = {
        "fullDocument._id": {"$type": "objectId"},
        "fullDocument.nextRunAt": {"$type": "date"},
    }
    stages: list[Document] = [
        {"$match": {"operationType": "insert", **new, **usable}},
        {"$project": fields},
    ]
    async with aclosing(store.driver.changes(store.jobs.name, stages)) as changes:
        async for change in changes:
            yield candidate(change["fullDocument"]) if change and "fullDocument" in change else None


async def any_queued(store: Store, ids: Sequence[ObjectId]) -> bool:
    which = {"_id": {"$in": ids}, **LOCKABLE}
    return await store.jobs.find_one(which, {"_id": 1}, hint="_id_") is not None
