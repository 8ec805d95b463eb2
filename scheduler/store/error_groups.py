"""Counts failing jobs by their kind of error, from the `errors` index.

To send every message to Python would be slow. But the messages of one kind begin alike, so they are
close together in the index. Each step reads a sample of the next messages, to learn their common
kinds. MongoDB then counts those kinds by their patterns, up to the end of the sample's last kind,
and sends only the messages that match no pattern.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from scheduler.model.clock import EPOCH
from scheduler.model.error_kind import bounds_of, kind_of, pattern_of
from scheduler.model.selector import MAX_ERROR_TEXT, Selector
from scheduler.model.stats import ErrorGroup
from scheduler.store import query
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.store import Store

_SAMPLE = 500
_COMMON = 10
"""A kind is common if a sample has it so often. Each pattern slows the count of the others."""


async def groups(store: Store, selector: Selector) -> list[ErrorGroup]:
    """The commonest kind first."""
    rows: defaultdict[str, list[Document]] = defaultdict(list)
    for part, how in await query.ranges(store, selector, "errors"):
        async for row in _counts(store, part, how):
            rows[kind_of(row["_id"]["error"])].append(row)
    found = [_group(kind, some) for kind, some in rows.items()]
    return sorted(found, key=lambda group: (-group.count, group.error))


async def _counts(store: Store, part: Document, how: dict[str, Any]) -> AsyncIterator[Document]:
    """A count for each name and common kind, and for each name and other message."""
    rest: Document | None = {"$gte": ""}
    while rest:
        sample = await store.jobs.find(
            part | {"failReason": rest},
            {"_id": 0, "failReason": 1},
            sort={"failReason": 1},
            limit=_SAMPLE,
            **how,
        )
        kinds = [kind_of(row["failReason"]) for row in sample]
        step, rest = rest, None
        if len(kinds) == _SAMPLE and (end := bounds_of(kinds[-1])[1]) > step.get("$gt", ""):
            step, rest = step | {"$lte": end}, {"$gt": end}
        stages: list[Filter] = [{"$match": part | {"failReason": step}}, _count_by(kinds)]
        for row in await store.jobs.aggregate(stages, **how):
            yield row


def _count_by(kinds: list[str]) -> Filter:
    branches = [
        {
            "case": {"$regexMatch": {"input": "$failReason", "regex": pattern_of(kind)}},
            "then": {"$literal": kind},
        }
        for kind, count in Counter(kinds).most_common()
        if count >= _COMMON and len(kind) <= MAX_ERROR_TEXT
    ]
    error: object = "$failReason"
    if branches:
        error = {"$switch": {"branches": branches, "default": error}}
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
