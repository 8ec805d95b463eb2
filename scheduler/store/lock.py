"""queued → running: one `findAndModify` for each job, or one write for a batch.

The write sets `lockedAt`, and matches only while the job is due and has no `lockedAt`.
"""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from bson import ObjectId

from scheduler.model.codec import as_read
from scheduler.model.locked_job import LockedJob
from scheduler.model.retry import NO_PREFETCH_LOSSES
from scheduler.store.change import present
from scheduler.store.documents import read_locked
from scheduler.store.fetch import Candidate, due
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.mongo.errors import Duplicate
from scheduler.store.store import Store

_USER_VALUES = frozenset(("data", "shapes", "meta", "checkpoint", "result"))


class Claim(NamedTuple):
    """Who locks, and for how long."""

    worker: str
    lifetime: timedelta


async def lock_one(
    store: Store, job: Candidate, token: ObjectId, claim: Claim, limit: float
) -> list[LockedJob]:
    """Lock a job if it is still due. The server waits up to `limit` seconds for the document."""
    now = store.clock.now()
    query = {"_id": job.id, "name": job.name, **due(now)}
    change: Document = {"$set": _lock_fields(now, token, claim)}
    if job.ticket:
        # The lock itself takes the job's place under its limit. If a unique index says that the
        # place is taken, the job is not locked.
        query |= {"state": {"$in": ["queued", "waiting"]}, "awaits": None}
        query |= {"rev": {"$eq": job.ticket.rev}}
        change["$set"] |= present({"slot": job.ticket.place})
        change["$unset"] = {"lane": 1}
    command = {
        "findAndModify": store.jobs.name,
        "query": query,
        "hint": "_id_",
        "update": change,
        "new": True,
    }
    try:
        document = (await store.driver.write_once(command, limit))["value"]
    except Duplicate:
        return []
    if document is None:
        return []
    # pymongo decodes a command's reply without the codec's own types.
    for field in document.keys() & _USER_VALUES:
        value = document[field]
        document[field] = as_read(value) if type(value) is dict else as_read({"": value})[""]
    return [read_locked(document)]


async def lock_many(
    store: Store, jobs: Sequence[Candidate], token: ObjectId, claim: Claim, limit: float
) -> list[LockedJob]:
    """Lock those of one name's jobs that are still due, in one write.

    It leaves out a possible poison job that the caller does not know to be one, since the caller
    may be prefetching.
    """
    now = store.clock.now()
    which = {"_id": {"$in": [job.id for job in jobs]}, "name": jobs[0].name}
    still = which | due(now)
    if all(job.losses < NO_PREFETCH_LOSSES for job in jobs):
        still["losses"] = {"$not": {"$gte": NO_PREFETCH_LOSSES}}
    fields = _lock_fields(now, token, claim)
    sent = time.monotonic()
    with store.driver.within(limit):
        won = await store.jobs.update_many(still, {"$set": fields}, hint="_id_")
    store.driver.latency.write.add(time.monotonic() - sent)
    if not won:
        return []
    # The lock's own fields are known. Decoding them for each job would take a third of the read.
    others = dict.fromkeys(fields, 0)
    rows = await store.jobs.find(which | {"lockToken": token}, others, hint="_id_")
    return [read_locked(row | fields) for row in rows]


def _lock_fields(now: datetime, token: ObjectId, claim: Claim) -> Document:
    return {
        "state": "running",
        "lockedAt": now,
        "lockExpiresAt": now + claim.lifetime,
        "lockToken": token,
        "lockedBy": claim.worker,
        "lastRunAt": now,
    }


async def confirm(
    store: Store, token: ObjectId, claim: Claim, fields: Filter | None = None
) -> list[LockedJob]:
    """Find out which jobs a lock has taken, when its reply was lost.

    This renews the lock, because a read alone could show a lock that a failover then rolls back.
    """
    locked = {"state": "running", "lockToken": token}
    if not (rows := await store.jobs.find(locked, {"name": 1}, hint="running")):
        return []
    locked["_id"] = {"$in": [row["_id"] for row in rows]}
    # With no shard key, `mongos` may miss a job that is moving between shards.
    locked["name"] = {"$eq": rows[0].get("name")}
    renewal = {"$set": {"lockExpiresAt": store.clock.now() + claim.lifetime}}
    await store.jobs.update_many(locked, renewal, hint="_id_")
    return [read_locked(row) for row in await store.jobs.find(locked, fields, hint="_id_")]
