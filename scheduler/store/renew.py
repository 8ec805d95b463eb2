"""Keeps locks from expiring, and reads what became of them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

from bson import ObjectId

from scheduler.model.locked_job import LockedJob
from scheduler.store.change import Change
from scheduler.store.mongo.driver import Collection, Document


class Held(Protocol):
    id: Any
    token: ObjectId


def _still(held: Sequence[Held]) -> Document:
    return {
        "_id": {"$in": [one.id for one in held]},
        "lockToken": {"$in": list({one.token for one in held})},
    }


async def renew(collection: Collection, held: Sequence[Held], until: datetime) -> None:
    change = {"$max": {"lockExpiresAt": until}}
    # Twice at most. A write that names no shard can miss a job that is moving between two.
    for _ in range(2):
        if await collection.update_many(_still(held), change, hint="_id_") >= len(held):
            return


async def save_notes(collection: Collection, notes: Sequence[tuple[Held, Document]]) -> None:
    await collection.bulk([Change(fields).operation(_guard(one)) for one, fields in notes])


def _guard(one: Held) -> Document:
    return {"_id": one.id, "lockToken": one.token}


async def standing(
    collection: Collection, held: Sequence[Held]
) -> dict[tuple[Any, ObjectId], bool]:
    """For the id and token of each lock that still holds, whether an edit asks its run to stop."""
    rows = await collection.find(
        _still(held), {"lockToken": 1, "ending": 1, "stop": 1}, hint="_id_"
    )
    return {
        (row["_id"], row["lockToken"]): bool(
            row.get("stop") or row.get("ending") in ("cancel", "remove")
        )
        for row in rows
    }


async def edited(collection: Collection, jobs: Sequence[LockedJob]) -> set[ObjectId]:
    """The ids of those of these jobs that have been edited since they were locked."""
    revs = {job.id: job.document.get("rev") for job in jobs}
    which = {"_id": {"$in": list(revs)}, "rev": {"$exists": True}}
    rows = await collection.find(which, {"rev": 1}, hint="_id_")
    return {row["_id"] for row in rows if row["rev"] != revs[row["_id"]]}
