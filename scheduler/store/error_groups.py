"""Counts failing jobs by their kind of error, from the `errors` index.

To send every message to Python would be slow. So a sample of the messages shows which kinds are
common, and MongoDB counts those by their patterns. Only the other messages are sent.
"""

from collections import Counter, defaultdict
from datetime import datetime

from scheduler.model.clock import EPOCH
from scheduler.model.error_kind import kind_of
from scheduler.model.selector import Selector
from scheduler.model.stats import ErrorGroup
from scheduler.store import query
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.store import Store


async def groups(store: Store, selector: Selector) -> list[ErrorGroup]:
    """The commonest kind first."""
    rows: defaultdict[str, list[Document]] = defaultdict(list)
    for part, how in await query.ranges(store, selector, "errors"):
        stages: list[Filter] = [{"$match": part}, _count_by("$failReason")]
        for row in await store.jobs.aggregate(stages, **how):
            rows[kind_of(row["_id"]["error"])].append(row)
    found = [_group(kind, some) for kind, some in rows.items()]
    return sorted(found, key=lambda group: (-group.count, group.error))


def _count_by(error: object) -> Filter:
    sums = {"count": {"$sum": 1}, "at": {"$max": "$failedAt"}, "job": {"$max": "$_id"}}
    return {"$group": {"_id": {"name": "$name", "error": error}, **sums}}


def _group(kind: str, rows: list[Document]) -> ErrorGroup:
    names = Counter[str]()
    for row in rows:
        names[str(row["_id"].get("name"))] += row["count"]
    latest = max(rows, key=lambda row: (_failed_at(row) or EPOCH, row["job"]))
    return ErrorGroup(
        error=kind,
        count=names.total(),
        names=tuple(sorted(names, key=lambda name: (-names[name], name))),
        last_at=_failed_at(latest),
        job_id=str(latest["job"]),
    )


def _failed_at(row: Document) -> datetime | None:
    return row["at"] if isinstance(row["at"], datetime) else None
