"""Finds and counts jobs, always through an index."""

import heapq
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar

from bson import ObjectId

from scheduler.job import State
from scheduler.selector import Selector
from scheduler.store.driver import Document, Filter
from scheduler.store.ids import LOWEST_ID
from scheduler.store.indexes import MAX_MERGE
from scheduler.store.store import Store

T = TypeVar("T")


def matching(selector: Selector) -> Document:
    parts: list[Filter] = [selector.where] if selector.where else []
    for field, value in (("_id", selector.id), ("name", selector.name), ("key", selector.key)):
        if value is not None:
            parts.append({field: value})
    if selector.state is not None:
        parts.append({"state": {"$in": selector.state}})
    if selector.failing is not None:
        parts.append({"failReason": {"$exists": selector.failing}})
    for path, value in selector.data.items():
        # `$eq: null` would match every job that lacks the argument.
        parts.append({f"data.{path}": {"$type": "null"} if value is None else {"$eq": value}})
    return {"$and": parts} if parts else {}


def chunks(values: Sequence[T], size: int = MAX_MERGE) -> list[Sequence[T]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


async def _ranges(store: Store, selector: Selector) -> list[tuple[Document, dict[str, Any]]]:
    """Filters that together cover the selection, each with the index that serves it in id order."""
    if selector.id or not (selector.name or selector.key is not None or selector.state):
        return [({}, {})]
    names = [selector.name] if selector.name else await store.jobs.distinct("name", {})
    if selector.key is not None:
        return [({"name": {"$in": names}}, {})]
    states = selector.state or tuple(State)
    # A transaction may have begun before the index existed.
    how = {"hint": "listing"} if store.driver.session is None else {}
    return [
        ({"name": {"$in": some}, "state": {"$in": states}}, how)
        for some in chunks(names, MAX_MERGE // len(states))
    ]


async def count(store: Store, selector: Selector) -> int:
    query = matching(selector)
    total = 0
    for part, how in await _ranges(store, selector):
        total += await store.jobs.count(query | part, **how)
    return total


async def pages(
    store: Store,
    selector: Selector,
    size: int,
    *,
    after: ObjectId | None = None,
    reverse: bool = False,
    fields: Filter | None = None,
) -> AsyncIterator[list[Document]]:
    """The selected jobs in id order. No cursor stays open between pages."""
    query = matching(selector)
    ranges = await _ranges(store, selector)
    while True:
        ids = {"$gte": LOWEST_ID} | ({"$lt" if reverse else "$gt": after} if after else {})
        found = [
            await store.jobs.find(
                query | part | {"_id": ids},
                fields,
                sort={"_id": -1 if reverse else 1},
                limit=size,
                **how,
            )
            for part, how in ranges
        ]
        merged = heapq.merge(*found, key=itemgetter("_id"), reverse=reverse)
        if page := list(islice(merged, size)):
            yield page
        if len(page) < size:
            return
        after = page[-1]["_id"]


async def by_ids(
    store: Store, ids: Sequence[ObjectId], fields: Filter | None = None
) -> dict[ObjectId, Document]:
    return {row["_id"]: row for row in await store.jobs.find({"_id": {"$in": ids}}, fields)}


async def newest(store: Store, selector: Selector) -> Document | None:
    """The job with that id, or that holds a name's key, or else that held it last."""
    order = {"_id": 1} if selector.id else {"keyScope": -1}
    found = await store.jobs.find(matching(selector), sort=order, limit=1)
    return found[0] if found else None
