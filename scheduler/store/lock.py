"""queued → running: one `findAndModify` on `lockedAt` for each job, or one write for a batch."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from bson import ObjectId

from scheduler.model.codec import as_read
from scheduler.model.locked_job import LockedJob
from scheduler.model.retry import UNSTOCKED_LOSSES
from scheduler.store.change import present
from scheduler.store.documents import read_locked
from scheduler.store.fetch import FIRST, Candidate, candidate, due, due_among, still_due
from scheduler.store.mongo.driver import Document, Duplicate
from scheduler.store.mongo.indexes import LOCK_ORDER
from scheduler.store.store import Store

_UNUSED = {"lockExpiresAt": 0, "lastRunAt": 0}
_NO_SUSPECTS = {"losses": {"$not": {"$gte": UNSTOCKED_LOSSES}}}
_USERS = frozenset(("data", "shapes", "meta", "checkpoint", "result"))


class Claim(NamedTuple):
    """Who locks, for how long, and how long the server may wait for the document."""

    worker: str
    lifetime: timedelta
    patience: float


async def lock_one(store: Store, job: Candidate, token: ObjectId, claim: Claim) -> list[LockedJob]:
    query = {"_id": job.id, "name": job.name, **due(store.clock.now())}
    if job.ticket is None:
        return await _lock(store, {"query": query, "hint": "_id_"}, token, claim)
    # The slot is taken by the lock itself, so a job that finds none is never locked.
    query |= {
        "state": {"$in": ["queued", "waiting"]},
        "awaits": None,
        "rev": {"$eq": job.ticket.rev},
    }
    more = {"$set": present({"slot": job.ticket.slot}), "$unset": {"lane": 1}}
    try:
        return await _lock(store, {"query": query, "hint": "_id_"}, token, claim, more)
    except Duplicate:
        return []


async def lock_first(
    store: Store, names: Sequence[str], token: ObjectId, claim: Claim, floor: Candidate = FIRST
) -> list[LockedJob]:
    """Lock the best due job of up to `MAX_MERGE` names."""
    now = store.clock.now()
    query = due_among(names, now, floor) | still_due(now)
    return await _lock(store, {"query": query, "sort": LOCK_ORDER, "hint": "lock"}, token, claim)


async def lock_many(
    store: Store,
    name: str,
    ids: Sequence[ObjectId],
    token: ObjectId,
    claim: Claim,
    *,
    ahead: bool = False,
) -> list[LockedJob]:
    """Lock those that are still due, in one write. No suspect is locked `ahead` of a slot."""
    now, which = store.clock.now(), {"_id": {"$in": ids}, "name": name}
    change = {"$set": _lock_fields(now, token, claim)}
    with store.driver.within(claim.patience):
        won = await store.jobs.update_many(
            which | due(now) | (_NO_SUSPECTS if ahead else {}), change, hint="_id_"
        )
    if not won:
        return []
    return _in_order(await store.jobs.find(which | {"lockToken": token}, _UNUSED, hint="_id_"))


def _lock_fields(now: datetime, token: ObjectId, claim: Claim) -> Document:
    return {
        "state": "running",
        "lockedAt": now,
        "lockExpiresAt": now + claim.lifetime,
        "lockToken": token,
        "lockedBy": claim.worker,
        "lastRunAt": now,
    }


async def _lock(
    store: Store, which: Document, token: ObjectId, claim: Claim, more: Document | None = None
) -> list[LockedJob]:
    fields = _lock_fields(store.clock.now(), token, claim)
    change = more | {"$set": more["$set"] | fields} if more else {"$set": fields}
    command = {"findAndModify": store.jobs.name, **which, "update": change, "new": True}
    document = (await store.driver.write_once(command, claim.patience))["value"]
    if document is None:
        return []
    # pymongo decodes a command's reply without the codec's own types.
    for field in document.keys() & _USERS:
        value = document[field]
        document[field] = as_read(value) if type(value) is dict else as_read({"": value})[""]
    return [read_locked(document)]


async def confirm(store: Store, token: ObjectId, claim: Claim) -> list[LockedJob]:
    """Learn what a lock whose reply was lost has taken.

    By a write, because a read could show a lock that a failover then rolls back.
    """
    held = {"state": "running", "lockToken": token}
    if not (rows := await store.jobs.find(held, {"name": 1}, hint="running")):
        return []
    held["_id"] = {"$in": [row["_id"] for row in rows]}
    held["name"] = {"$eq": rows[0].get("name")}  # A router may miss a moving job without it.
    renewal = {"$set": {"lockExpiresAt": store.clock.now() + claim.lifetime}}
    await store.jobs.update_many(held, renewal, hint="_id_")
    return _in_order(await store.jobs.find(held, hint="_id_"))


def _in_order(documents: list[Document]) -> list[LockedJob]:
    return [read_locked(document) for document in sorted(documents, key=candidate)]
