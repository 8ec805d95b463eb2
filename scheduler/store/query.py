"""Finds and counts jobs, always through an index."""

import heapq
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Any, TypeVar

from bson import ObjectId

from scheduler.model.job import State
from scheduler.model.selector import Selector
from scheduler.store.documents import LISTED, LOWEST_ID
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.mongo.indexes import MAX_MERGE
from scheduler.store.store import Store

T = TypeVar("T")

MAX_SCAN = 20_000
"""The most documents that `one_page` examines for a filter that no index serves."""

_DATA = {"$cond": [{"$eq": [{"$type": "$data"}, "object"]}, "$data", {}]}
# The projection for a list of jobs: the small fields, and `data` only if it is small.
# A join's ids are left out, as `parents` is.
_WAIT = {f"wait.{field}" for field in ("kind", "name", "key", "until")}
BRIEF = dict.fromkeys(LISTED - {"wait"} | _WAIT, 1) | {
    "data": {"$cond": [{"$lt": [{"$bsonSize": _DATA}, 2000]}, "$data", "$$REMOVE"]}
}


def matching(selector: Selector) -> Document:
    """The MongoDB filter for a selector."""
    parts: list[Filter] = [selector.where] if selector.where else []
    for field, value in (("_id", selector.id), ("name", selector.name), ("key", selector.key)):
        if value is not None:
            parts.append({field: value})
    if selector.state is not None:
        parts.append({"state": {"$in": selector.state}})
    if selector.failing is not None:
        parts.append({"failReason": {"$exists": selector.failing}})
    if selector.recurring is not None:
        parts.append({"type": "single" if selector.recurring else {"$ne": "single"}})
    for path, value in selector.data.items():
        # `$eq: null` would match every job that lacks the argument.
        parts.append({f"data.{path}": {"$type": "null"} if value is None else {"$eq": value}})
    return {"$and": parts} if parts else {}


def chunks(values: Sequence[T], size: int = MAX_MERGE) -> list[Sequence[T]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


async def _ranges(store: Store, selector: Selector) -> list[tuple[Document, dict[str, Any]]]:
    """Filters that together cover the selection, each with the index that serves it in id order."""
    index = "failing" if selector.failing else "schedules" if selector.recurring else None
    if selector.id or not (selector.name or selector.key is not None or selector.state or index):
        return [({}, {})]
    names = [selector.name] if selector.name else await store.jobs.distinct("name", {})
    if selector.key is not None:
        return [({"name": {"$in": names}}, {})]
    states = selector.state or tuple(State)
    # No hint in a session: its transaction may have begun before the index existed.
    how = {"hint": index or "listing"} if store.driver.session is None else {}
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
) -> AsyncGenerator[list[Document]]:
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


async def one_page(
    store: Store, selector: Selector, size: int, after: ObjectId | None, reverse: bool, brief: bool
) -> tuple[list[Document], ObjectId | None]:
    """A page of jobs, and the id after which the next page starts, or None at the end.

    It takes up to `MAX_SCAN` ids from an index, and applies the rest of the selector to those jobs
    alone. So a page can be short, or empty, although more jobs match.
    """
    indexed = replace(
        selector,
        data={},
        where=None,
        failing=selector.failing or None,
        recurring=selector.recurring or None,
    )
    most = size if indexed == selector else MAX_SCAN
    listing = pages(store, indexed, most + 1, after=after, reverse=reverse, fields={"_id": 1})
    async with aclosing(listing):
        ids = [row["_id"] for row in await anext(listing, [])]
    found = await store.jobs.find(
        matching(selector) | {"_id": {"$in": ids[:most]}},
        BRIEF if brief else None,
        sort={"_id": -1 if reverse else 1},
        limit=size + 1,
        hint="_id_",
    )
    if len(found) > size:
        return found[:size], found[size - 1]["_id"]
    return found, ids[most - 1] if len(ids) > most else None


async def by_ids(
    store: Store, ids: Sequence[ObjectId], fields: Filter | None = None
) -> dict[ObjectId, Document]:
    return {row["_id"]: row for row in await store.jobs.find({"_id": {"$in": ids}}, fields)}


async def newest(store: Store, selector: Selector) -> Document | None:
    """The job with the selector's id. For a key, the job that has the key, or had it last."""
    order = {"_id": 1} if selector.id else {"keyScope": -1}
    found = await store.jobs.find(matching(selector), sort=order, limit=1)
    return found[0] if found else None
