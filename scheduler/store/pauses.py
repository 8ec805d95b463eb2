"""The paused names, and the paused workers.

A worker's pause is stored under its *lineage*: an id that it shares with each process that replaces
it. So the pause holds when a paused worker's process dies or retires. It is not in the worker's
entry, which expires in a long outage.
"""

from datetime import timedelta

from pymongo import UpdateOne

from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

NAMES = "pauses"
"""The helper collection with the paused names, whose jobs no worker starts."""
WORKERS = "paused_workers"
"""The helper collection with the paused lineages."""

_KEPT = timedelta(days=7)
"""How long a worker's pause outlasts the worker."""


async def pause(store: Store, name: str) -> int:
    return await _add(store, NAMES, name, {})


async def resume(store: Store, name: str) -> int:
    return await store.helper(NAMES).delete({"_id": name})


async def paused(store: Store) -> list[str]:
    return await store.helper(NAMES).distinct("_id", {})


async def pause_worker(store: Store, lineage: str) -> int:
    return await _add(store, WORKERS, lineage, _expiry(store))


async def resume_worker(store: Store, lineage: str) -> int:
    return await store.helper(WORKERS).delete({"_id": lineage})


async def renew_worker_pause(store: Store, lineage: str) -> None:
    await store.helper(WORKERS).update_one({"_id": lineage}, {"$set": _expiry(store)})


def _expiry(store: Store) -> Document:
    return {"expiresAt": store.clock.now() + _KEPT}


async def _add(store: Store, helper: str, id: str, fields: Document) -> int:
    change = {"$setOnInsert": {"pausedAt": store.clock.now(), **fields}}
    written = await store.helper(helper).bulk([UpdateOne({"_id": id}, change, upsert=True)])
    written.duplicates()  # Raises for any refusal except that of a concurrent pause.
    return len(written.upserted)
