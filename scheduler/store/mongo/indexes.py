"""The indexes, and the filters that a query needs in order to use the partial ones."""

from collections.abc import Iterable

from pymongo import ASCENDING, DESCENDING, IndexModel

from scheduler.store.expiry_rules import WITH_OWN_EXPIRES
from scheduler.store.mongo.driver import TWINS, Filter
from scheduler.store.mongo.errors import Duplicate, MissingIndex
from scheduler.store.store import Store

# A query must include the whole filter. Otherwise MongoDB cannot use the partial index.
LOCKABLE = {"state": "queued", "disabled": None, "lockedAt": None}
BLOCKED = {"state": "waiting", "disabled": None, "awaits": None}
LOCK_ORDER = {"priority": DESCENDING, "nextRunAt": ASCENDING, "_id": ASCENDING}

# With more values than this in an `$in`, the server sorts instead of merging index ranges.
MAX_MERGE = 200

SHARD_KEY = {"name": 1}
FAIR_PREFIX = "fair:"
"""Begins the name of each index that a worker builds for a name with `fair_by`."""

_LISTING = ["name", "state", "_id"]
_FAILING = {"failReason": {"$exists": True}}

LOCK_INDEX = IndexModel(
    [("name", 1), *LOCK_ORDER.items()], name="lock", partialFilterExpression=LOCKABLE
)
HELPER_EXPIRY = IndexModel("expiresAt", name="expiry", expireAfterSeconds=0)
RUN_INDEXES = [
    HELPER_EXPIRY,
    IndexModel([("schedule", ASCENDING), ("number", DESCENDING)], name="schedule"),
    IndexModel(["name", "outcome", "startedAt", "key"], name="started"),
]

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
    IndexModel(_LISTING, name="failing", partialFilterExpression=_FAILING),
    IndexModel(
        ["name", "state", "failReason", "failedAt", "_id"],
        name="errors",
        partialFilterExpression=_FAILING,
    ),
    IndexModel(_LISTING, name="disabled", partialFilterExpression={"disabled": {"$exists": True}}),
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
    IndexModel(["nextRunAt", "name"], name="expires", partialFilterExpression=WITH_OWN_EXPIRES),
    IndexModel("parents", name="parents", sparse=True),
    IndexModel("tendAt", name="tend", sparse=True),
]
TWIN_INDEXES = [
    IndexModel(field, name=TWINS[name], partialFilterExpression={field: {"$exists": True}})
    for name, field in (("parents", "parents"), ("tend", "tendAt"))
]

FOR_RUNNING = ("lock", "key", "running", "slot", "lane", "parents", "tend", *TWINS.values())
"""The indexes without which no job may run. The others serve lists, counts and removal."""

_SHOWN = 10


def job_indexes(store: Store) -> dict[str, IndexModel]:
    """The indexes that this client needs, by name."""
    indexes = JOB_INDEXES + TWIN_INDEXES if store.driver.strict else JOB_INDEXES
    return {index.document["name"]: index for index in indexes}


async def build_indexes(store: Store) -> list[str]:
    """Build the missing indexes, however long it takes. Name those that duplicates prevent.

    Call this only after ownership.py has checked the collection.
    """
    create, indexes = store.driver.database[store.jobs.name].create_indexes, job_indexes(store)

    async def built(names: Iterable[str]) -> bool:
        try:
            await store.driver.call_without_limit(create, [indexes[name] for name in names])
        except Duplicate:
            return False
        return True

    if await built(indexes):
        return []
    # One duplicate fails all indexes of a command.
    unique = [name for name, index in indexes.items() if index.document.get("unique")]
    await built(name for name in indexes if name not in unique)
    return [name for name in unique if not await built([name])]


async def any_index_dropped(store: Store) -> bool:
    """Whether an index neither exists nor is being built. It costs one operation."""
    return not job_indexes(store).keys() <= set(await store.jobs.index_names())


async def missing_indexes(store: Store) -> list[str] | None:
    """The indexes that cannot be used, or None if the collection does not exist yet."""
    if not (listed := await store.jobs.index_names()):
        return None
    return [
        name for name in job_indexes(store) if name not in listed or not await _ready(store, name)
    ]


async def _ready(store: Store, name: str) -> bool:
    """The server also lists an index that it is still building, but takes no hint for it."""
    driver = store.driver
    hint = TWINS.get(name, name) if driver.strict else name
    try:
        await driver.call(driver.database[store.jobs.name].find_one, {}, {"_id": 1}, hint=hint)
    except MissingIndex:
        return False
    return True


async def duplicate_keys(store: Store) -> list[str]:
    """A sentence for each of the first keys that several jobs have. It reads every job."""
    identity = {field: f"${field}" for field in ("name", "key", "keyScope")}
    stages: list[Filter] = [
        {"$match": {"key": {"$exists": True}}},
        {"$group": {"_id": identity, "ids": {"$firstN": {"input": "$_id", "n": _SHOWN}}}},
        {"$match": {"ids.1": {"$exists": True}}},
        {"$limit": _SHOWN},
    ]
    return [
        f"These jobs of {row['_id'].get('name')!r} have the same key {row['_id']['key']!r:.80}, "
        f"so the index cannot be built: {', '.join(map(str, row['ids']))}. "
        "Remove all but one, with scheduler remove ID."
        for row in await store.jobs.aggregate(stages)
    ]
