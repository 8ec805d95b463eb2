"""The locks of `app.lock`. Each is one document, which exists while the lock is held."""

from datetime import timedelta

from bson import ObjectId

from scheduler.store.mongo.errors import Duplicate
from scheduler.store.store import Store

HELPER = "locks"


async def take(
    store: Store, name: object, token: ObjectId, holder: str, lifetime: timedelta
) -> bool:
    """Try to take the lock for `token`. After a lost reply, call again with the same token."""
    now = store.clock.now()
    free = {"_id": name, "$or": [{"lockToken": token}, {"lockExpiresAt": {"$not": {"$gt": now}}}]}
    change = {
        "$set": {"lockToken": token, "lockedBy": holder, "lockedAt": now},
        # An earlier try that arrives late must not shorten the lock.
        "$max": {"lockExpiresAt": now + lifetime},
    }
    try:
        await store.helper(HELPER).update(free, change, upsert=True)
    except Duplicate:  # Another token holds the lock, so the upsert tried to insert.
        return False
    return True


async def free(store: Store, name: object, token: ObjectId) -> bool:
    """Release the lock if `token` holds it, and say whether it did."""
    return bool(await store.helper(HELPER).delete({"_id": name, "lockToken": token}))
