"""What limits keep in the database: places, blocked jobs and token buckets.

A running job under a `global_limit` has a *place*. It is stored in the field `slot`, which has
nothing to do with a worker's slots. A unique index keeps each place to one job, and every release
frees it.

A *blocked* job waits for its key, which is in its field `lane`. Its state is `waiting`, so it is
not in the lock index, where every query would have to step over it.

A rate has one token bucket for each key, in a helper collection.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from bson import ObjectId

from scheduler.model.codec import as_bytes
from scheduler.model.limits import Rate
from scheduler.model.locked_job import LockedJob
from scheduler.model.registry import Spec
from scheduler.model.token_bucket import Delays, Permit, TokenBucket
from scheduler.store.documents import KNOWN_FORMAT
from scheduler.store.fetch import CANDIDATE_FIELDS, ONE_NAME, Candidate, candidate, due, first_due
from scheduler.store.mongo.driver import Document, Duplicate
from scheduler.store.mongo.indexes import BLOCKED, LOCK_ORDER
from scheduler.store.store import Store

HELPER = "rates"
PAGE = 1000


class LimitedJob(NamedTuple):
    """What is read of a due job to decide whether its limits have room."""

    candidate: Candidate
    data: dict[str, Any]
    """Only the argument that `per` names."""
    rev: object
    blocked: bool


def place(key: str, number: int) -> str:
    return f"{key}#{number}"


def candidate_of(job: LockedJob) -> Candidate:
    return candidate(job.document)


async def taken_places(store: Store, name: str) -> defaultdict[str, set[str]]:
    """By key."""
    which = {"name": name, "slot": {"$gte": ""}}
    taken: defaultdict[str, set[str]] = defaultdict(set)
    for row in await store.jobs.find(which, {"_id": 0, "slot": 1}, hint="slot"):
        taken[row["slot"].rpartition("#")[0]].add(row["slot"])
    return taken


async def queued(
    store: Store, name: str, per: str | None, limit: int, unlike: Sequence[LimitedJob] = ()
) -> list[LimitedJob]:
    """A name's first queued jobs, but for those with the same `per` value as one in `unlike`."""
    only: Document = dict(ONE_NAME)
    if per and unlike:
        values = {as_bytes(value := job.data.get(per)): value for job in unlike}
        only[f"data.{per}"] = {"$nin": list(values.values())}
    rows = await first_due(store, [name], limit, only=only, fields=_fields(per))
    return [_read(row) for row in rows]


async def blocked(
    store: Store, name: str, per: str | None, key: str, limit: int
) -> list[LimitedJob]:
    """One key's first blocked jobs."""
    which = {**BLOCKED, **KNOWN_FORMAT, "name": name, "lane": key}
    fields = CANDIDATE_FIELDS | _fields(per)
    rows = await store.jobs.find(which, fields, sort=LOCK_ORDER, limit=limit, hint="lane")
    return [_read(row) for row in rows]


async def blocked_keys(store: Store, name: str, among: Collection[str] | None = None) -> list[str]:
    """The keys that have blocked jobs."""
    keys = {"$gte": ""} if among is None else {"$in": list(among)}
    return await store.jobs.distinct("lane", {**BLOCKED, "name": name, "lane": keys})


async def blocked_names(store: Store) -> list[str]:
    """The names that have blocked jobs."""
    return await store.jobs.distinct("name", {**BLOCKED, "name": {"$gte": ""}})


async def block(store: Store, name: str, keys: Mapping[ObjectId, str]) -> bool:
    """Block these queued jobs, each behind its key. Return whether any could be written."""

    async def write(ids: list[ObjectId], limit: float) -> None:
        by_key = defaultdict(list)
        for id in ids:
            by_key[keys[id]].append(id)
        still = {"name": name, **due(store.clock.now())}
        changes = [
            (still | {"_id": {"$in": some}}, {"$set": {"state": "waiting", "lane": key}})
            for key, some in by_key.items()
        ]
        with store.driver.within(limit):
            await store.jobs.update_each(changes)

    skipped = store.skip_locked.skipped
    ids = [id for id in keys if id not in skipped]
    return len(await store.skip_locked.write(ids, lambda id: id, write)) < len(ids)


async def unblock_after_deploy(store: Store, specs: Mapping[str, Spec]) -> None:
    """Queue the jobs that are blocked behind a `per` that their definition no longer has."""
    for name in await blocked_names(store):
        if spec := specs.get(name):
            # These two ranges hold every key that does not begin with "<per>=".
            per = spec.limits and spec.limits.per
            for keys in [{"$lt": f"{per}="}, {"$gt": f"{per}=~"}] if per else [{}]:
                await _unblock(store, {**BLOCKED, "name": name, "lane": {"$gte": "", **keys}})


async def _unblock(store: Store, which: Document) -> None:
    async def write(ids: list[ObjectId], limit: float) -> None:
        change = {"$set": {"state": "queued"}, "$unset": {"lane": 1}}
        with store.driver.within(limit):
            await store.jobs.update_many(which | {"_id": {"$in": ids}}, change, hint="_id_")

    held: list[ObjectId] = []
    while rows := await store.jobs.find(
        which | {"_id": {"$nin": held}}, {"_id": 1}, limit=PAGE, hint="lane"
    ):
        held += await store.skip_locked.write([row["_id"] for row in rows], lambda id: id, write)


def _fields(per: str | None) -> Document:
    return {"rev": 1, "lane": 1, **({f"data.{per}": 1} if per else {})}


def _read(row: Document) -> LimitedJob:
    data = row["data"] if isinstance(row.get("data"), dict) else {}
    return LimitedJob(candidate(row), data, row.get("rev"), "lane" in row)


async def buckets(store: Store, ids: Collection[str], rate: Rate) -> dict[str, TokenBucket]:
    rows = await store.helper(HELPER).find({"_id": {"$in": list(ids)}})
    entries, now = {row["_id"]: row["entries"] for row in rows}, store.clock.timestamp()
    return {one: TokenBucket(rate, entries.get(one, ()), now) for one in ids}


async def take(
    store: Store, bucket_id: str, rate: Rate, count: int, delays: Delays, unused: list[Permit]
) -> tuple[list[Permit], float]:
    """Take up to `count` permits from a bucket. Also return when the next one after them opens."""
    rates = store.helper(HELPER)
    while True:
        row = await rates.find_one({"_id": bucket_id}) or {}
        bucket = TokenBucket(rate, row.get("entries", ()), store.clock.timestamp())
        bucket.refund(unused)
        if not (permits := bucket.take(count, delays)):
            return permits, bucket.opens
        expiry = datetime.fromtimestamp(bucket.entries[-1][0] + 1, UTC)
        change = {"$set": {"entries": bucket.entries, "rev": ObjectId(), "expiresAt": expiry}}
        try:
            await rates.update_one({"_id": bucket_id, "rev": row.get("rev")}, change, upsert=True)
        except Duplicate:  # Another process wrote first.
            continue
        return permits, bucket.opens
