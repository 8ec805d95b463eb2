"""Lists of jobs for users: in the order in which they were added, or in which they are due.

The `lock` index has the queued jobs of one name and one priority in due order, so those ranges are
merged. No index has other jobs in that order, because each job would pay for it. They are sorted.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime

from bson import ObjectId

from scheduler.model.job import UNFINISHED, State
from scheduler.model.selector import Ordering, Position, Selector
from scheduler.store import query
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.indexes import LOCKABLE, MAX_MERGE
from scheduler.store.store import Store

MAX_SCAN = 20_000
"""The most documents that `one_page` examines for a filter that no index serves."""

_ANY_TIME = {"$gte": datetime.min.replace(tzinfo=UTC), "$lte": datetime.max.replace(tzinfo=UTC)}


async def pages(
    store: Store, selector: Selector, size: int, order: Ordering, after: Position | None
) -> AsyncGenerator[list[Document]]:
    """All the selected jobs, in pages of up to `size` jobs and `query.MAX_PAGE_BYTES`."""
    if not order.by_due:
        last = after.id if after else None
        async for page in query.pages(store, selector, size, after=last, reverse=order.reverse):
            yield page
        return
    selector = _listed(selector, order)
    while found := await _next_due(store, selector, size, order, after):
        async for page in query.whole(store, selector, [one.id for one in found]):
            yield page
        if len(found) < size:
            return
        after = found[-1]


async def one_page(
    store: Store,
    selector: Selector,
    size: int,
    order: Ordering,
    after: Position | None,
    brief: bool,
) -> tuple[list[Document], Position | None]:
    """A page of jobs, and the position after which the next page starts, or None at the end.

    It takes up to `MAX_SCAN` ids from an index, and applies the rest of the selector to those jobs
    alone. So a page can be short, or empty, although more jobs match.
    """
    selector = _listed(selector, order)
    indexed = _indexed(selector)
    most = size if indexed == selector else MAX_SCAN
    found = await _next(store, indexed, most + 1, order, after)
    last = found[most - 1] if len(found) > most else None
    found = found[:most]
    if indexed != selector:
        among = replace(selector, id=tuple(one.id for one in found))
        found = await _sorted(store, [(query.matching(among), {"hint": "_id_"})], size + 1, order)
        if len(found) > size:
            last, found = found[size - 1], found[:size]
    ids = [one.id for one in found]
    if not brief:
        lists = query.within_bytes(await query.in_order(store, selector, ids, query.SIZE))
        if len(lists) > 1:
            last, ids = found[ids.index(lists[0][-1])], lists[0]
    return await query.in_order(store, selector, ids, query.BRIEF if brief else None), last


def _listed(selector: Selector, order: Ordering) -> Selector:
    """A job that has ended is not due, so due order has it only if its state is asked for."""
    by_default = order.by_due and selector.state is None
    return replace(selector, state=UNFINISHED) if by_default else selector


def _indexed(selector: Selector) -> Selector:
    """The selector without the parts that have no index."""
    return replace(
        selector,
        data={},
        meta={},
        where=None,
        failing=selector.failing or None,
        recurring=selector.recurring or None,
        disabled=selector.disabled or None,
    )


async def _next(
    store: Store, selector: Selector, size: int, order: Ordering, after: Position | None
) -> list[Position]:
    if order.by_due:
        return await _next_due(store, selector, size, order, after)
    last = after.id if after else None
    ids = query.pages(
        store, selector, size, after=last, reverse=order.reverse, fields=query.ONLY_ID
    )
    async with aclosing(ids):
        return [Position(None, row["_id"]) for row in await anext(ids, [])]


async def _next_due(
    store: Store, selector: Selector, size: int, order: Ordering, after: Position | None
) -> list[Position]:
    later: list[Document] = [{"nextRunAt": _ANY_TIME}]
    if after:
        past = "$lt" if order.reverse else "$gt"
        later = [
            {"nextRunAt": after.due_at, "_id": {past: after.id}},
            {"nextRunAt": _ANY_TIME | {past: after.due_at}},
        ]
    merged, unordered = await _due_ranges(store, selector)
    parts = [(part | bounds, how) for part, how in merged for bounds in later]
    parts += [(part | {"$or": later}, how) for part, how in unordered]
    return await _sorted(store, parts, size, order)


async def _due_ranges(
    store: Store, selector: Selector
) -> tuple[list[query.Range], list[query.Range]]:
    """The ranges of the selection that are in due order, and those that are not."""
    states = selector.state or ()
    has_own_index = selector.ids is not None or selector.key or query.partial_index(selector)
    if has_own_index or State.QUEUED not in states:
        return [], await query.ranges(store, selector)
    unordered = []
    if others := tuple(state for state in states if state is not State.QUEUED):
        unordered += await query.ranges(store, replace(selector, state=others))
    if selector.disabled is None:
        disabled = replace(selector, state=(State.QUEUED,), disabled=True)
        unordered += await query.ranges(store, disabled)
    rest = query.matching(replace(selector, name=None, state=None, disabled=None)) | LOCKABLE
    merged = []
    for names in query.chunks(await query.names_of(store, selector)):
        named = {"name": {"$in": names}}
        for some in query.chunks(await _priorities(store, named), MAX_MERGE // len(names)):
            merged.append((rest | named | {"priority": {"$in": some}}, {"hint": "lock"}))
    return merged, unordered


async def _priorities(store: Store, named: Document) -> list[float]:
    """The priorities that queued jobs of these names have. Each costs one small query."""
    found: list[float] = []
    while row := await store.jobs.find_one(
        LOCKABLE | named | {"priority": {"$lt": found[-1] if found else float("inf")}},
        {"priority": 1},
        sort={"priority": -1},
        hint="lock",
    ):
        found.append(row["priority"])
    return found


async def _sorted(
    store: Store, parts: list[query.Range], size: int, order: Ordering
) -> list[Position]:
    """The first positions in all the ranges. A job that moves between two ranges counts once."""
    fields = ("nextRunAt", "_id") if order.by_due else ("_id",)
    found: dict[ObjectId, Position] = {}
    for part, how in parts:
        # MongoDB would sort the jobs of one time if the order also named the time.
        keys = ("_id",) if isinstance(part.get("nextRunAt"), datetime) else fields
        sort = dict.fromkeys(keys, -1 if order.reverse else 1)
        rows = await store.jobs.find(part, dict.fromkeys(fields, 1), sort=sort, limit=size, **how)
        found |= {row["_id"]: Position(row.get("nextRunAt"), row["_id"]) for row in rows}
    return sorted(found.values(), reverse=order.reverse)[:size]
