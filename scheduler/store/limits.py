"""What limits keep in the database: places and blocked jobs.

A running job under a `global_limit` has a *place*. It is stored in the field `slot`, which has
nothing to do with a worker's slots. A unique index keeps each place to one job, and every release
frees it.

A *blocked* job waits for its key, which is in its field `lane`. Its state is `waiting`, so it is
not in the lock index, where every query would have to step over it.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bson import ObjectId

from scheduler.model.codec import as_bytes
from scheduler.model.locked_job import LockedJob
from scheduler.model.registry import Spec
from scheduler.store.documents import KNOWN_FORMAT
from scheduler.store.fetch import (
    CANDIDATE_FIELDS,
    ONE_NAME,
    RUNNING,
    Candidate,
    candidate,
    due,
    due_among,
    unexpired,
)
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.indexes import BLOCKED, LOCK_ORDER
from scheduler.store.query import chunks
from scheduler.store.store import Store

PAGE = 1000
BLOCKED_OF_ANY_NAME = {**BLOCKED, "name": {"$gte": ""}}
_MAX_UNITED = 50
"""A pipeline may have 1,000 stages, or 200 on some builds of the server. So more are nested."""
_LANE = {"_id": 0, "lane": 1}


class LimitedJob(NamedTuple):
    """What is read of a due job to decide whether its limits have room."""

    candidate: Candidate
    data: dict[str, Any]
    """Only the argument that `per` names."""
    rev: object
    lane: str | None
    """The key that it is blocked behind, if it is blocked."""


def place(key: str, number: int) -> str:
    return f"{key}#{number}"


def limited_job(job: LockedJob) -> LimitedJob:
    return _read(job.document)


async def taken_places(store: Store, name: str) -> defaultdict[str, set[str]]:
    """By key."""
    which = {"name": name, "slot": {"$gte": ""}}
    taken: defaultdict[str, set[str]] = defaultdict(set)
    for row in await store.jobs.find(which, {"_id": 0, "slot": 1}, hint="slot"):
        taken[row["slot"].rpartition("#")[0]].add(row["slot"])
    return taken


async def running_without_place(store: Store, name: str) -> int:
    """How many jobs of the name were locked under no `global_limit`, and still run."""
    return await store.jobs.count({**RUNNING, "name": name, "slot": None}, hint="running")


async def first_jobs(
    store: Store,
    name: str,
    per: str | None,
    limit: int,
    keys: Mapping[str, int],
    unlike: Sequence[LimitedJob] = (),
) -> tuple[list[LimitedJob], list[LimitedJob], bool]:
    """A name's first queued jobs, so many blocked jobs of each key, and whether any is blocked.

    The queued jobs leave out those with the same `per` value as one in `unlike`. It is one query,
    whose parts the server runs in turn. So a job that is blocked meanwhile is not missed.
    """
    fields = {**CANDIDATE_FIELDS, "rev": 1, "lane": 1, **({f"data.{per}": 1} if per else {})}

    def first(which: Document, order: Document, count: int, shown: Document) -> list[Document]:
        return [{"$match": which}, {"$sort": order}, {"$limit": count}, {"$project": shown}]

    live = unexpired(store, [name])
    which = due_among([name], store.clock.now()) | ONE_NAME | live
    if per and unlike:
        values = {as_bytes(value := job.data.get(per)): value for job in unlike}
        which[f"data.{per}"] = {"$nin": list(values.values())}
    parts = [
        first(_blocked(name, key) | KNOWN_FORMAT | live, LOCK_ORDER, count, fields)
        for key, count in keys.items()
    ]
    if per:  # Its row is the only one with no id.
        parts.append(first(_blocked(name, {"$gte": ""}), {"lane": 1}, 1, _LANE))
    stages = union(store, [first(which, LOCK_ORDER, max(limit, 1), fields), *parts])
    queued: list[LimitedJob] = []
    blocked: list[LimitedJob] = []
    rows = await store.jobs.aggregate(stages, hint="lock", batchSize=limit + sum(keys.values()) + 3)
    for job in (_read(row) for row in rows if "_id" in row):
        (blocked if job.lane in keys else queued).append(job)
    return queued[:limit], blocked, any("_id" not in row for row in rows)


async def blocked_keys(store: Store, name: str) -> AsyncIterator[set[str]]:
    """The keys that have blocked jobs, at most `PAGE` at a time."""
    # `$group` skips from one key to the next, but promises no order, so it cannot be continued.
    stages: list[Document] = [
        {"$match": _blocked(name, {"$gte": ""})},
        {"$group": {"_id": "$lane"}},
        {"$limit": PAGE},
    ]
    if len(rows := await store.jobs.aggregate(stages, batchSize=PAGE + 1)) < PAGE:
        yield {row["_id"] for row in rows}
        return
    last = ""
    while rows := await store.jobs.find(
        _blocked(name, {"$gt": last}), _LANE, sort={"lane": 1}, limit=PAGE, hint="lane"
    ):
        last = rows[-1]["lane"]
        yield {row["lane"] for row in rows}


async def blocked_names(store: Store) -> list[str]:
    """The names that have blocked jobs."""
    return await store.jobs.distinct("name", BLOCKED_OF_ANY_NAME)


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


async def unblock_after_deploy(store: Store, specs: Iterable[Spec]) -> None:
    """Queue the jobs that are blocked behind a `per` that their definition no longer has."""
    for spec in specs:
        # These two ranges hold every key that does not begin with "<per>=".
        per = spec.limits and spec.limits.per
        for keys in [{"$lt": f"{per}="}, {"$gt": f"{per}=~"}] if per else [{}]:
            await _unblock(store, _blocked(spec.name, {"$gte": "", **keys}))


async def unblock_all(store: Store, name: str) -> None:
    await _unblock(store, _blocked(name, {"$gte": ""}))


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


def union(store: Store, pipelines: Sequence[list[Document]]) -> list[Document]:
    """One pipeline that gives the rows of all these, in turn."""
    if len(pipelines) > _MAX_UNITED:
        return union(store, [union(store, some) for some in chunks(pipelines, _MAX_UNITED)])
    first, *others = pipelines
    return first + [{"$unionWith": {"coll": store.jobs.name, "pipeline": one}} for one in others]


def _blocked(name: str, keys: object) -> Document:
    return {**BLOCKED, "name": name, "lane": keys}


def _read(row: Document) -> LimitedJob:
    data = row["data"] if isinstance(row.get("data"), dict) else {}
    lane = row["lane"] if isinstance(row.get("lane"), str) else None
    return LimitedJob(candidate(row), data, row.get("rev"), lane)
