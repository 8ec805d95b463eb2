"""Shards the jobs collection by name, and moves a name to a shard."""

from collections.abc import Mapping

from scheduler.errors import InvalidArguments, Refused, Unavailable
from scheduler.store.mongo.driver import Collection, Driver
from scheduler.store.mongo.errors import Slow
from scheduler.store.mongo.indexes import SHARD_KEY, build_indexes
from scheduler.store.mongo.ownership import Ownership
from scheduler.store.store import Store

# In seconds. The time to shard the collection or to move a name grows with the number of jobs.
_LONG_TIMEOUT = 3600.0
_MOVE_TRIES = 20


async def shard(store: Store, ownership: Ownership, place: Mapping[str, str]) -> bool:
    """Shard the collection, and move each name in `place` to its shard.

    Return False if the collection was already sharded. All checks come before the first change.
    """
    await store.align_clock()
    if store.topology != "sharded":
        raise Refused(
            f"Sharding needs a sharded cluster, and this MongoDB is a {store.topology}. "
            "Set mongo_url to the cluster's mongos."
        )
    admin = _long_timeout_driver(store, "admin")
    namespace = f"{store.driver.database.name}.{store.jobs.name}"
    sharded = await _is_sharded(store, namespace)
    await ownership.check(store)
    if place:
        await _check_shards(admin, set(place.values()))
    # Indexes first: the listing index then serves the shard key, and MongoDB adds no other index.
    await build_indexes(store)
    if not sharded:
        await admin.call(admin.database.command, "shardCollection", namespace, key=SHARD_KEY)
    for name, target in place.items():
        await _move(admin, namespace, name, target)
    return not sharded


async def _move(admin: Driver, namespace: str, name: str, target: str) -> None:
    # No text sorts between these two, so the range holds this name alone.
    how = {"min": {"name": name}, "max": {"name": name + "\0"}, "toShard": target}
    for tries in range(1, _MOVE_TRIES + 1):
        try:
            await admin.call(admin.database.command, "moveRange", namespace, **how)
            return
        except Unavailable as error:  # A busy shard refuses a move within milliseconds.
            if isinstance(error, Slow) or tries == _MOVE_TRIES:
                raise
            await admin.sleep(tries / 10)


def _long_timeout_driver(store: Store, database: str) -> Driver:
    ours = store.driver
    return Driver(
        ours.database.client[database],
        blocking=ours.blocking,
        timeout=_LONG_TIMEOUT,
        write_concern=ours.write_concern,
    )


async def _is_sharded(store: Store, namespace: str) -> bool:
    # MongoDB 8.0 also lists an unsharded collection that has been moved, as unsplittable.
    which = {"_id": namespace, "unsplittable": {"$ne": True}}
    entry = await Collection(_long_timeout_driver(store, "config"), "collections").find_one(which)
    if entry and entry["key"] != SHARD_KEY:
        raise Refused(
            f"{namespace} is sharded on {entry['key']}, and the scheduler needs {SHARD_KEY}. "
            "Change the key with MongoDB's reshardCollection, or set another collection."
        )
    return entry is not None


async def _check_shards(admin: Driver, wanted: set[str]) -> None:
    known = {
        one["_id"] for one in (await admin.call(admin.database.command, "listShards"))["shards"]
    }
    if unknown := wanted - known:
        raise InvalidArguments(
            f"There is no shard {min(unknown)!r:.80}. The shards are {', '.join(sorted(known))}."
        )
