"""The paused names."""

from pymongo import UpdateOne

from scheduler.store.store import Store

HELPER = "pauses"
"""The helper collection with the paused names, whose jobs no worker starts."""


async def pause(store: Store, name: str) -> int:
    change = {"$setOnInsert": {"pausedAt": store.clock.now()}}
    written = await store.helper(HELPER).bulk([UpdateOne({"_id": name}, change, upsert=True)])
    written.duplicates()  # Raises for any refusal except that of a concurrent pause.
    return len(written.upserted)


async def resume(store: Store, name: str) -> int:
    return await store.helper(HELPER).delete({"_id": name})


async def paused(store: Store) -> list[str]:
    return await store.helper(HELPER).distinct("_id", {})
