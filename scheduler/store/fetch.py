"""Finds due jobs without locking them."""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import datetime, timedelta
from typing import NamedTuple

from bson import ObjectId

from scheduler.model.clock import EPOCH
from scheduler.model.retry import NO_PREFETCH_LOSSES
from scheduler.store.documents import KNOWN_FORMAT, LOWEST_ID
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.mongo.indexes import BLOCKED, LOCK_ORDER, LOCKABLE
from scheduler.store.store import Store

ORDER_FIELDS = {"name": 1, "priority": 1, "nextRunAt": 1}
CANDIDATE_FIELDS = {**ORDER_FIELDS, "losses": 1, "size": {"$bsonSize": "$$ROOT"}}
RUNNING = {"state": "running", "lockExpiresAt": {"$gte": EPOCH}}
"""The filter that the index `running` serves."""
ONE_NAME = {"name.0": {"$exists": False}}
"""A filter that leaves out a hand-written document whose name is a list. No lock takes one."""
NO_SUSPECT = {"losses": {"$not": {"$gte": NO_PREFETCH_LOSSES}}}
"""A filter that leaves out the possible poison jobs."""
_MIN_TIME_TO_START = 0.05
"""Seconds from a read to a job's start on a near server, where the worker's own work counts."""


class Ticket(NamedTuple):
    """Allows a job with limits to be locked, unless it has been edited since this `rev`."""

    place: str | None
    """Its place under a `global_limit`, which the document stores as `slot`."""
    rev: object


class Candidate(NamedTuple):
    """A due job. Candidates sort in the order in which they should start."""

    rank: float
    """The negative of its priority."""
    due_at: datetime
    id: ObjectId
    name: str
    losses: int = 0
    """How often it has lost its lock."""
    size: int = 0
    """The bytes of its document, or 0 if they were not read."""
    ticket: Ticket | None = None


FIRST = Candidate(-math.inf, EPOCH, LOWEST_ID, "")
"""Sorts before every job."""


class Cursor:
    """Where a queue began when it was last read. The next read starts there.

    A replica set keeps the index entries of locked jobs for minutes, and a read from the very
    start has to step over all of them. But a job can also appear before the cursor: a more urgent
    one, or one that was given back. So any news of the queue's name must `reset` the cursor.
    """

    __slots__ = ("position",)

    def __init__(self) -> None:
        self.position = FIRST

    def reset(self) -> None:
        self.position = FIRST


def due(now: datetime) -> Document:
    """The filter for the jobs that may be locked."""
    return {**LOCKABLE, **KNOWN_FORMAT, "nextRunAt": {"$lte": now}}


def due_among(names: Sequence[str], now: datetime, start: Candidate = FIRST) -> Document:
    """With a `start`, only the jobs of its priority that are due no earlier."""
    # The bound on `_id` leaves documents with another kind of id untouched.
    which = {**due(now), "name": {"$in": names}, "_id": {"$gte": LOWEST_ID}}
    if start is not FIRST:
        which |= {"priority": -start.rank, "nextRunAt": {"$gte": start.due_at, "$lte": now}}
    return which


def unexpired(store: Store, names: Sequence[str]) -> Document:
    """The filter that leaves out the jobs that have expired, or would before they are locked."""
    latency = store.driver.latency
    margin = _MIN_TIME_TO_START + 4 * (latency.round_trip.seconds + latency.write.seconds)
    return store.expiring.live(names, store.clock.now(), timedelta(seconds=margin))


def candidate(row: Document) -> Candidate:
    priority, due_at, name = row.get("priority"), row["nextRunAt"], row["name"]
    return Candidate(
        -priority if isinstance(priority, int | float) else 0,
        due_at if isinstance(due_at, datetime) else EPOCH,
        row["_id"],
        name if isinstance(name, str) else "",
        losses if isinstance(losses := row.get("losses"), int) else 0,
        size if isinstance(size := row.get("size"), int) else 0,
    )


def due_of_any_name(now: datetime) -> Document:
    # Without a condition on its first field, the planner does not consider the lock index.
    return {**LOCKABLE, "name": {"$gte": ""}, "nextRunAt": {"$lte": now}}


async def due_names(store: Store, now: datetime) -> list[str]:
    return await store.jobs.distinct("name", due_of_any_name(now))


async def first_due(
    store: Store,
    names: Sequence[str],
    limit: int,
    start: Candidate = FIRST,
    *,
    only: Filter | None = None,
    fields: Filter | None = None,
    fall_back: bool = True,
) -> list[Document]:
    """The first due jobs of up to `MAX_MERGE` names, in order. Each row makes a `candidate`.

    It reads from a cursor's position `start`. With `fall_back`, it reads again from the beginning
    if that gives too few. `only` narrows the jobs down, and `fields` are added to each row.
    """
    which = {
        **due_among(names, store.clock.now(), start),
        **unexpired(store, names),
        **(only or {}),
    }
    wanted = {**CANDIDATE_FIELDS, **(fields or {})}
    rows = await store.jobs.find(which, wanted, sort=LOCK_ORDER, limit=limit, hint="lock")
    if fall_back and len(rows) < limit and start is not FIRST:
        return await first_due(store, names, limit, only=only, fields=fields)
    return rows


async def any_running(store: Store, names: Sequence[str]) -> bool:
    query = {"name": {"$in": names}, **RUNNING, **KNOWN_FORMAT}
    return await store.jobs.find_one(query, {"_id": 1}, hint="running") is not None


async def any_due(store: Store, names: Sequence[str]) -> bool:
    """Whether any job of these names is due, counting those that are blocked behind a key."""
    query = due_among(names, store.clock.now()) | ONE_NAME
    blocked = {**BLOCKED, **KNOWN_FORMAT, "name": {"$in": names}, "lane": {"$gte": ""}}
    return bool(
        await store.jobs.find_one(query, {"_id": 1}, hint="lock")
        or await store.jobs.find_one(blocked, {"_id": 1}, hint="lane")
    )


async def job_names(store: Store) -> set[str]:
    """The names with due jobs that need a worker. The name of a task list needs none."""
    names = set()
    for name in await due_names(store, now := store.clock.now()):
        first = await store.jobs.find_one(due_among([name], now), {"type": 1}, hint="lock")
        if first and first.get("type") != "task":
            names.add(name)
    return names


async def new_jobs(store: Store, names: Sequence[str]) -> AsyncGenerator[Candidate | None]:
    """Yield each job that is added, or whose wait has ended. This needs a replica set.

    It yields None once the change stream is open, and again after each two seconds with no job.
    """
    added: Document = {"operationType": "insert", "fullDocument.state": "queued"}
    added |= {"fullDocument.name": {"$in": names}}
    woken = {"operationType": "update", "updateDescription.updatedFields.woken": {"$exists": True}}
    job = {"$ifNull": ["$fullDocument", "$updateDescription.updatedFields.woken"]}
    usable = {
        "job.name": {"$in": names},
        "job.nextRunAt": {"$type": "date"},
        "documentKey._id": {"$type": "objectId"},
    }
    stages: list[Document] = [
        {"$match": {"$or": [added, woken]}},
        {"$project": {"documentKey": 1, "job": job}},
        {"$match": usable},
        {"$project": {"documentKey": 1, **{f"job.{field}": 1 for field in ORDER_FIELDS}}},
    ]
    async with aclosing(store.driver.changes(store.jobs.name, stages)) as changes:
        async for change in changes:
            found = change and "job" in change
            yield candidate(change["job"] | change["documentKey"]) if change and found else None
