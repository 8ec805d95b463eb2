"""All that a worker has to know at each poll, in one operation.

A small hosted server allows few operations a second, and an idle worker should use few of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from scheduler.model.overrides import Override
from scheduler.store import overrides, pauses
from scheduler.store.expiry_rules import WITH_OWN_EXPIRES
from scheduler.store.fetch import ORDER_FIELDS, Candidate, candidate, due_of_any_name
from scheduler.store.limits import BLOCKED_OF_ANY_NAME
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.index_builder import IndexBuilder
from scheduler.store.mongo.indexes import LOCKABLE
from scheduler.store.rescue import expired_filter
from scheduler.store.store import Store

_MAX_UPCOMING = 100


class Poll(NamedTuple):
    upcoming: list[Candidate]
    """Some of the jobs that fall due before the next poll, to set timers by."""
    due: list[str]
    """The names with due jobs."""
    blocked: list[str]
    """The names with jobs that are blocked behind a key."""
    paused: list[str]
    """The paused names."""
    worker_paused: bool
    overrides: dict[str, Override]
    expired: bool
    """Whether a lock has expired."""
    any_own_expires: bool | None
    """Whether a job with an `expires` of its own is due. None while indexes are being built."""
    resolve_at: datetime | None
    """When a job's dependencies or its wait next have to be resolved, if that is soon."""


async def poll(store: Store, lineage: str, names: Sequence[str], interval: timedelta) -> Poll:
    now, jobs = store.clock.now(), store.jobs.name
    each_name = {"$group": {"_id": "$name"}}
    first: list[Document] = [{"$limit": 1}, {"$project": {"tendAt": 1}}]
    marked = {"tendAt": {"$lte": now + interval}}
    parts: dict[str, tuple[str, list[Document]]] = {
        "due": (jobs, [{"$match": due_of_any_name(now)}, each_name]),
        "blocked": (jobs, [{"$match": BLOCKED_OF_ANY_NAME}, each_name]),
        "paused": (store.helper(pauses.NAMES).name, [{"$project": {"_id": 1}}]),
        "worker paused": (store.helper(pauses.WORKERS).name, [{"$match": {"_id": lineage}}]),
        "overrides": (store.helper(overrides.HELPER).name, [{"$match": overrides.OURS}]),
        "expired": (jobs, [{"$match": expired_filter(now)}, *first]),
        "unresolved": (jobs, [{"$match": marked}, {"$sort": {"tendAt": 1}}, *first]),
    }
    # Until its index is built, as after an upgrade, this part would read every job.
    if indexed := IndexBuilder.of(store).built:
        own = WITH_OWN_EXPIRES | {"nextRunAt": {"$lte": now}}
        parts["own expires"] = jobs, [{"$match": own}, *first]
    soon = {"name": {"$in": names}, "nextRunAt": {"$gt": now, "$lte": now + interval}}
    stages: list[Document] = [
        {"$match": {**LOCKABLE, **soon}},
        {"$limit": _MAX_UPCOMING},
        {"$project": ORDER_FIELDS},
    ]
    for part, (collection, reading) in parts.items():
        labelled = [*reading, {"$set": {"part": part}}]
        stages.append({"$unionWith": {"coll": collection, "pipeline": labelled}})
    rows = defaultdict(list)
    for row in await store.jobs.aggregate(stages, hint="lock", batchSize=100_000):
        rows[row.get("part")].append(row)

    def names_in(part: str) -> list[str]:
        return [row["_id"] for row in rows[part] if isinstance(row["_id"], str)]

    marks = [at if isinstance(at := row["tendAt"], datetime) else now for row in rows["unresolved"]]
    return Poll(
        upcoming=[candidate(row) for row in rows[None]],
        due=names_in("due"),
        blocked=names_in("blocked"),
        paused=names_in("paused"),
        worker_paused=bool(rows["worker paused"]),
        overrides=overrides.read(rows["overrides"]),
        expired=bool(rows["expired"]),
        any_own_expires=bool(rows["own expires"]) if indexed else None,
        resolve_at=next(iter(marks), None),
    )
