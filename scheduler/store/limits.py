"""What limits keep on jobs: a running job's `slot`, and the `lane` in which a held job waits.

A unique index keeps a slot to one job, and every release frees it. Held jobs leave the lock
index, because a query that skipped them would read them all.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from bson import ObjectId

from scheduler.model.limits import Rate
from scheduler.model.token_bucket import Pace, Permit, TokenBucket
from scheduler.store.documents import KNOWN_FORMAT
from scheduler.store.fetch import ORDER_FIELDS, due, due_among
from scheduler.store.mongo.driver import Document, Duplicate
from scheduler.store.mongo.indexes import BLOCKED, LOCK_ORDER
from scheduler.store.mongo.skip_locked import PATIENCE, obstacles
from scheduler.store.store import Store

PAGE = 1000


def slot(key: str, number: int) -> str:
    return f"{key}#{number}"


async def taken_slots(store: Store, name: str) -> defaultdict[str, set[str]]:
    """By key."""
    which = {"name": name, "slot": {"$gte": ""}}
    taken: defaultdict[str, set[str]] = defaultdict(set)
    for row in await store.jobs.find(which, {"_id": 0, "slot": 1}, hint="slot"):
        taken[row["slot"].rpartition("#")[0]].add(row["slot"])
    return taken


def _fields(per: str | None) -> Document:
    return {**ORDER_FIELDS, "rev": 1, "lane": 1, **({f"data.{per}": 1} if per else {})}


async def queued(
    store: Store, name: str, per: str | None, limit: int, but: Sequence[Any] = ()
) -> list[Document]:
    """A name's first due jobs, but for those with one of some values in `per`."""
    which = due_among([name], store.clock.now()) | ({f"data.{per}": {"$nin": but}} if but else {})
    return await store.jobs.find(which, _fields(per), sort=LOCK_ORDER, limit=limit, hint="lock")


async def waiting(store: Store, name: str, per: str | None, key: str, limit: int) -> list[Document]:
    which = {**BLOCKED, **KNOWN_FORMAT, "name": name, "lane": key}
    return await store.jobs.find(which, _fields(per), sort=LOCK_ORDER, limit=limit, hint="lane")


async def keys(store: Store, name: str, among: Collection[str] | None = None) -> list[str]:
    """The keys that have waiting jobs."""
    lanes = {"$gte": ""} if among is None else {"$in": list(among)}
    return await store.jobs.distinct("lane", {**BLOCKED, "name": name, "lane": lanes})


async def names(store: Store) -> list[str]:
    """The names that have jobs in lanes."""
    return await store.jobs.distinct("name", {**BLOCKED, "name": {"$gte": ""}})


async def park(store: Store, name: str, keys: Mapping[ObjectId, str]) -> int:
    """Move queued jobs to the lanes of their keys, and count them."""

    async def write(jobs: list[Document]) -> int:
        by_key = defaultdict(list)
        for job in jobs:
            by_key[keys[job["_id"]]].append(job["_id"])
        still = {"name": name, **due(store.clock.now())}
        changes = [
            (still | {"_id": {"$in": ids}}, {"$set": {"state": "waiting", "lane": key}})
            for key, ids in by_key.items()
        ]
        with store.driver.within(PATIENCE):
            await store.jobs.update_each(changes)
        return len(jobs)

    shunned = set(obstacles(store).shunned)
    return await obstacles(store).write([{"_id": one} for one in keys if one not in shunned], write)


async def unpark(store: Store, name: str, prefix: str | None) -> None:
    """Queue the jobs whose key does not start with `prefix`: a deploy has changed the limit."""
    for keys in [{"$lt": prefix}, {"$gt": f"{prefix}~"}] if prefix else [{"$gte": ""}]:
        which = {**BLOCKED, "name": name, "lane": {"$gte": ""} | keys}
        while rows := await store.jobs.find(which, {"_id": 1}, limit=PAGE, hint="lane"):
            await store.jobs.update_many(
                which | {"_id": {"$in": [row["_id"] for row in rows]}},
                {"$set": {"state": "queued"}, "$unset": {"lane": 1}},
                hint="_id_",
            )


HELPER = "rates"


async def buckets(store: Store, ids: Collection[str], rate: Rate) -> dict[str, TokenBucket]:
    rows = await store.helper(HELPER).find({"_id": {"$in": list(ids)}})
    entries, now = {row["_id"]: row["entries"] for row in rows}, store.clock.timestamp()
    return {one: TokenBucket(rate, entries.get(one, ()), now) for one in ids}


async def take(
    store: Store, quota: str, rate: Rate, count: int, pace: Pace, unused: list[Permit]
) -> tuple[list[Permit], float]:
    """Up to `count` permits, and when the next one after those opens."""
    rates = store.helper(HELPER)
    while True:
        row = await rates.find_one({"_id": quota}) or {}
        bucket = TokenBucket(rate, row.get("entries", ()), store.clock.timestamp())
        bucket.refund(unused)
        if not (permits := bucket.take(count, pace)):
            return permits, bucket.opens
        expiry = datetime.fromtimestamp(bucket.entries[-1][0] + 1, UTC)
        change = {"$set": {"entries": bucket.entries, "rev": ObjectId(), "expiresAt": expiry}}
        try:
            await rates.update_one({"_id": quota, "rev": row.get("rev")}, change, upsert=True)
        except Duplicate:  # Another process wrote first.
            continue
        return permits, bucket.opens
