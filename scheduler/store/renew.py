"""Renews locks, and reads whether a locked job has lost its lock or has been edited."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Protocol

from bson import ObjectId

from scheduler.model.locked_job import LockedJob
from scheduler.store.change import Change
from scheduler.store.mongo.driver import Collection, Document
from scheduler.store.mongo.latency import Latency

CHECK_AFTER_PAUSE = 0.002
_CHECK_EVERY = 0.05


class Lock(Protocol):
    """A lock on a job or on a mutex."""

    id: Any
    token: ObjectId


async def renew(collection: Collection, locks: Sequence[Lock], until: datetime) -> None:
    """Make each lock that still holds last until at least that time."""
    change = {"$max": {"lockExpiresAt": until}}
    # Try twice, because a write with no shard key can miss a job that is moving between shards.
    for _ in range(2):
        if await collection.update_many(_still_locked(locks), change, hint="_id_") >= len(locks):
            return


async def save_notes(collection: Collection, notes: Sequence[tuple[Lock, Document]]) -> None:
    """Store the fields that running handlers have set, such as their progress."""
    operations = [Change(fields).operation(_guard(one)) for one, fields in notes]
    (await collection.bulk(operations)).check()


async def standing(
    collection: Collection, locks: Sequence[Lock]
) -> dict[tuple[Any, ObjectId], bool]:
    """For the id and token of each lock that still holds, whether an edit asks its run to stop."""
    rows = await collection.find(
        _still_locked(locks), {"lockToken": 1, "ending": 1, "stop": 1}, hint="_id_"
    )
    return {
        (row["_id"], row["lockToken"]): bool(
            row.get("stop") or row.get("ending") in ("cancel", "remove")
        )
        for row in rows
    }


async def edited(collection: Collection, jobs: Sequence[LockedJob]) -> set[ObjectId]:
    """The ids of the jobs that were edited after they were locked."""
    revs = {job.id: job.document.get("rev") for job in jobs}
    which = {"_id": {"$in": list(revs)}, "rev": {"$exists": True}}
    rows = await collection.find(which, {"rev": 1}, hint="_id_")
    return {row["_id"] for row in rows if row["rev"] != revs[row["_id"]]}


class EditCheck:
    """Says when prefetched jobs must be checked with `edited` before the next of them starts.

    A query before every start would undo the gain of prefetching. So a check is due if no job has
    started for `CHECK_AFTER_PAUSE` seconds, or if the last check is `_CHECK_EVERY` seconds old.
    A check's answer is out of date by the time that it arrives. So on a far server, the pause may
    be as long as a round trip, and the last check may be older by half of one.
    """

    def __init__(self, latency: Latency) -> None:
        self._round_trip = latency.round_trip
        self._started_at = self._checked_at = 0.0

    def due_before_start(self) -> bool:
        """Call this before each start."""
        # The least, because a measurement includes the time for which the event loop was busy.
        now, round_trip = time.monotonic(), self._round_trip.least
        paused, self._started_at = now - self._started_at > max(CHECK_AFTER_PAUSE, round_trip), now
        return paused or now - self._checked_at >= _CHECK_EVERY + round_trip / 2

    def reset(self) -> None:
        """The jobs have just been locked or checked."""
        self._started_at = self._checked_at = time.monotonic()


def _still_locked(locks: Sequence[Lock]) -> Document:
    return {
        "_id": {"$in": [one.id for one in locks]},
        "lockToken": {"$in": list({one.token for one in locks})},
    }


def _guard(lock: Lock) -> Document:
    return {"_id": lock.id, "lockToken": lock.token}
