"""The indexes, and the filters that a query needs in order to use the partial ones."""

from pymongo import ASCENDING, DESCENDING, IndexModel

from scheduler.store.store import Store

# A query must include the whole filter. Otherwise MongoDB cannot use the partial index.
LOCKABLE = {"state": "queued", "disabled": None, "lockedAt": None}
BLOCKED = {"state": "waiting", "disabled": None, "awaits": None}
LOCK_ORDER = {"priority": DESCENDING, "nextRunAt": ASCENDING, "_id": ASCENDING}

# With more values than this in an `$in`, the server sorts instead of merging index ranges.
MAX_MERGE = 200

SHARD_KEY = {"name": 1}

_LISTING = ["name", "state", "_id"]

LOCK_INDEX = IndexModel(
    [("name", 1), *LOCK_ORDER.items()], name="lock", partialFilterExpression=LOCKABLE
)
HELPER_EXPIRY = IndexModel("expiresAt", name="expiry", expireAfterSeconds=0)

# Each index slows every write. A unique index starts with `name`, so that sharding is possible.
JOB_INDEXES = [
    LOCK_INDEX,
    IndexModel(
        ["name", "key", "keyScope"],
        name="key",
        unique=True,
        partialFilterExpression={"key": {"$exists": True}},
    ),
    IndexModel("lockExpiresAt", name="running", partialFilterExpression={"state": "running"}),
    IndexModel(
        "expiresAt",
        name="expiry",
        expireAfterSeconds=0,
        partialFilterExpression={"state": {"$in": ["succeeded", "cancelled"]}, "awaited": None},
    ),
    IndexModel(_LISTING, name="listing"),
    # Most jobs are in none of the following indexes.
    IndexModel(_LISTING, name="schedules", partialFilterExpression={"type": "single"}),
    IndexModel(_LISTING, name="failing", partialFilterExpression={"failReason": {"$exists": True}}),
    IndexModel(
        ["name", "slot"],
        name="slot",
        unique=True,
        partialFilterExpression={"slot": {"$exists": True}},
    ),
    IndexModel(
        [("name", 1), ("lane", 1), *LOCK_ORDER.items()],
        name="lane",
        partialFilterExpression=BLOCKED,
    ),
    IndexModel("parents", name="parents", sparse=True),
    IndexModel("tendAt", name="tend", sparse=True),
]


async def ensure_indexes(store: Store) -> None:
    """Call this only after ownership.py has checked the collection."""
    await store.jobs.create_indexes(JOB_INDEXES)


async def missing_indexes(store: Store) -> list[str] | None:
    """The names of the missing indexes, or None if the collection does not exist yet."""
    present = await store.jobs.index_names()
    wanted = [index.document["name"] for index in JOB_INDEXES]
    return [name for name in wanted if name not in present] if present else None
