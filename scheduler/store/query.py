"""Finds and counts jobs, always through an index."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar

from bson import ObjectId

from scheduler.model.error_kind import bounds_of, literal, pattern_of
from scheduler.model.job import State
from scheduler.model.selector import Selector
from scheduler.store.documents import LISTED, LOWEST_ID
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.mongo.indexes import MAX_MERGE
from scheduler.store.store import Store

T = TypeVar("T")
Range = tuple[Document, dict[str, Any]]
"""A filter, and the options that name its index."""

MAX_PAGE_BYTES = 8_000_000
"""The most bytes of whole jobs that are read at once, unless one job is larger."""

ONLY_ID = {"_id": 1}
SIZE = {"size": {"$bsonSize": "$$ROOT"}}
_IDS_PER_READ = 10_000

_DATA = {"$cond": [{"$eq": [{"$type": "$data"}, "object"]}, "$data", {}]}
# The projection for a list of jobs: the small fields, and `data` only if it is small.
# A join's ids are left out, as `parents` is.
_WAIT = {f"wait.{field}" for field in ("kind", "name", "key", "until")}
BRIEF = dict.fromkeys(LISTED - {"wait"} | _WAIT, 1) | {
    "data": {"$cond": [{"$lt": [{"$bsonSize": _DATA}, 2000]}, "$data", "$$REMOVE"]}
}
WHY_MISSING = "It may have been removed, or have succeeded with keep=0."


def matching(selector: Selector) -> Document:
    """The MongoDB filter for a selector. A long list of ids does not fit in one: see `ranges`."""
    parts: list[Filter] = [selector.where] if selector.where else []
    for field, values in (("_id", selector.ids), ("name", selector.names)):
        if values is not None:
            parts.append({field: values[0] if len(values) == 1 else {"$in": values}})
    if selector.key is not None:
        parts.append({"key": selector.key})
    if selector.state is not None:
        parts.append({"state": {"$in": selector.state}})
    if selector.failing is not None:
        parts.append({"failReason": {"$exists": selector.failing}})
    if selector.error is not None:
        low, high = bounds_of(selector.error)
        pattern = pattern_of(selector.error)
        parts.append({"failReason": {"$gte": low, "$lte": high, "$regex": pattern}})
    if selector.error_contains is not None:
        parts.append({"failReason": {"$regex": literal(selector.error_contains), "$options": "i"}})
    if selector.recurring is not None:
        parts.append({"type": "single" if selector.recurring else {"$ne": "single"}})
    if selector.disabled is not None:
        parts.append({"disabled": {"$exists": True, "$ne": None} if selector.disabled else None})
    for field, wanted in (("data", selector.data), ("meta", selector.meta)):
        for path, value in wanted.items():
            # `$eq: null` would match every job that lacks the argument.
            test = {"$type": "null"} if value is None else {"$eq": value}
            parts.append({f"{field}.{path}": test})
    return {"$and": parts} if parts else {}


def chunks(values: Sequence[T], size: int = MAX_MERGE) -> list[Sequence[T]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def partial_index(selector: Selector) -> str | None:
    """An index in the order of `listing` that has all the selected jobs, and few others."""
    if selector.failing or selector.by_error:
        return "failing"
    return "schedules" if selector.recurring else "disabled" if selector.disabled else None


async def names_of(store: Store, selector: Selector) -> Sequence[str]:
    return await store.jobs.distinct("name", {}) if selector.names is None else selector.names


def hint(store: Store, index: str) -> dict[str, Any]:
    # No hint in a session: its transaction may have begun before the index existed.
    return {"hint": index} if store.driver.session is None else {}


async def ranges(store: Store, selector: Selector, index: str | None = None) -> list[Range]:
    """Filters that together make up the selection.

    Unless the index is `errors`, each gives its jobs in id order without a sort.
    """
    query = matching(replace(selector, id=None))
    if index == "errors":
        query["failReason"] = {"$gte": ""}  # Unlike `$exists`, this needs no document.
    if selector.ids is not None:
        lists = chunks(selector.ids, _IDS_PER_READ)
        return [(query | {"_id": {"$in": some}}, hint(store, "_id_")) for some in lists]
    index = index or partial_index(selector)
    if not (selector.name or selector.key is not None or selector.state or index):
        return [(query, {})]
    names = await names_of(store, selector)
    if selector.key is not None:
        return [(query | {"name": {"$in": names}}, {})]
    states, how = selector.state or tuple(State), hint(store, index or "listing")
    return [
        (query | {"name": {"$in": some}, "state": {"$in": states}}, how)
        for some in chunks(names, MAX_MERGE // len(states))
    ]


async def count(store: Store, selector: Selector) -> int:
    total = 0
    for part, how in await ranges(store, selector, "errors" if selector.by_error else None):
        total += await store.jobs.count(part, **how)
    return total


async def pages(
    store: Store,
    selector: Selector,
    size: int,
    *,
    after: ObjectId | None = None,
    reverse: bool = False,
    fields: Filter | None = None,
) -> AsyncGenerator[list[Document]]:
    """The selected jobs in id order. No cursor stays open between pages.

    Without `fields`, a page has whole jobs, and is shorter than `size` if they are large.
    """
    index = "errors" if selector.by_error and fields == ONLY_ID else None
    parts = await ranges(store, selector, index) if selector.ids is None else []
    while True:
        if selector.ids is None:
            rows = await _next_in_ranges(store, parts, size, after, reverse, fields or SIZE)
        else:
            rows = await _next_by_id(store, selector, size, after, reverse, fields or SIZE)
        if not fields:
            for ids in within_bytes(rows):
                if page := await in_order(store, selector, ids):
                    yield page
        elif rows:
            yield rows
        if len(rows) < size:
            return
        after = rows[-1]["_id"]


async def _next_in_ranges(
    store: Store,
    parts: list[Range],
    size: int,
    after: ObjectId | None,
    reverse: bool,
    fields: Filter,
) -> list[Document]:
    ids = {"$gte": LOWEST_ID} | ({"$lt" if reverse else "$gt": after} if after else {})
    order = {"_id": -1 if reverse else 1}
    found = [
        await store.jobs.find(part | {"_id": ids}, fields, sort=order, limit=size, **how)
        for part, how in parts
    ]
    return list(islice(heapq.merge(*found, key=itemgetter("_id"), reverse=reverse), size))


async def _next_by_id(
    store: Store,
    selector: Selector,
    size: int,
    after: ObjectId | None,
    reverse: bool,
    fields: Filter,
) -> list[Document]:
    """Each query carries only the next part of the selector's ids."""
    ids, step = selector.ids or (), min(max(size, 1000), _IDS_PER_READ)
    low = bisect_right(ids, after) if after and not reverse else 0
    high = bisect_left(ids, after) if after and reverse else len(ids)
    starts, order = range(low, high, step), {"_id": -1 if reverse else 1}
    if reverse:
        starts = range(high - step, low - step, -step)
    rows: list[Document] = []
    for start in starts:
        some = replace(selector, id=ids[max(start, 0) : start + step])
        rows += await store.jobs.find(
            matching(some), fields, sort=order, limit=size - len(rows), **hint(store, "_id_")
        )
        if len(rows) == size:
            break
    return rows


def within_bytes(rows: Sequence[Document]) -> list[list[ObjectId]]:
    """The ids of rows that were read with `SIZE`, in lists of up to `MAX_PAGE_BYTES`."""
    lists: list[list[ObjectId]] = []
    room = 0
    for row in rows:
        if row["size"] > room:
            lists.append([])
            room = MAX_PAGE_BYTES
        lists[-1].append(row["_id"])
        room -= row["size"]
    return lists


async def in_order(
    store: Store, selector: Selector, ids: Sequence[ObjectId], fields: Filter | None = None
) -> list[Document]:
    """Those of these jobs that the selector still matches, in the order of `ids`."""
    which = matching(replace(selector, id=None)) | {"_id": {"$in": ids}}
    rows = await store.jobs.find(which, fields, **hint(store, "_id_"))
    found = {row["_id"]: row for row in rows}
    return [found[one] for one in ids if one in found]


async def whole(
    store: Store, selector: Selector, ids: Sequence[ObjectId]
) -> AsyncGenerator[list[Document]]:
    """As `in_order`, with whole jobs in pages of up to `MAX_PAGE_BYTES`."""
    for some in within_bytes(await in_order(store, selector, ids, SIZE)):
        yield await in_order(store, selector, some)


async def by_ids(
    store: Store, ids: Sequence[ObjectId], fields: Filter | None = None
) -> dict[ObjectId, Document]:
    return {row["_id"]: row for row in await store.jobs.find({"_id": {"$in": ids}}, fields)}


async def newest(store: Store, selector: Selector) -> Document | None:
    """The job with the selector's id. For a key, the job that has the key, or had it last."""
    order = {"_id": 1} if selector.id else {"keyScope": -1}
    found = await store.jobs.find(matching(selector), sort=order, limit=1)
    return found[0] if found else None
