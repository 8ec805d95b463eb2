"""Changes jobs that others may be changing too: read, decide, and write unless they moved."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from bson import ObjectId

from scheduler.job import State
from scheduler.selector import Selector
from scheduler.store import query
from scheduler.store.change import Change
from scheduler.store.driver import Document, Filter
from scheduler.store.store import Store

Decide = Callable[[Document], Change | None]

LIGHT = dict.fromkeys(("data", "meta", "result", "checkpoint", "logs", "runs"), 0)
_GUARDED = ("_id", "name", "state", "rev", "lockToken", "nextRunAt", "lastRunAt")
_PAGE = 1000


async def edit(
    store: Store,
    selector: Selector,
    states: Sequence[State],
    decide: Decide,
    only: Filter | None = None,
    sift: Callable[[Store, list[Document]], Awaitable[list[Document]]] | None = None,
) -> int:
    """Apply `decide` to each selected job in one of `states` that matches `only`, and count."""
    wanted = tuple(state for state in selector.state or states if state in states)
    if not wanted:
        return 0
    selector = replace(selector, state=wanted)
    if only:
        selector = replace(selector, where={"$and": [selector.where or {}, only]})
    changed = 0
    async for page in query.pages(store, selector, _PAGE, fields=LIGHT):
        chosen = await sift(store, page) if sift else page
        changed += await edit_documents(store, chosen, decide, query.matching(selector), LIGHT)
    return changed


async def edit_documents(
    store: Store,
    documents: Sequence[Document],
    decide: Decide,
    still: Filter | None = None,
    fields: Filter | None = None,
) -> int:
    """A job that moved since it was read is read again, and decided again if `still` matches."""
    # A lock holder's release is guarded by `rev`, so it cannot miss an edit.
    rev = ObjectId()
    changed = 0
    while True:
        operations, ids = [], []
        for document in documents:
            if change := decide(document):
                change.fields["rev"] = rev
                guard = {field: {"$eq": document.get(field)} for field in _GUARDED}
                operations.append(change.operation(guard))
                ids.append(document["_id"])
        if not operations:
            return changed
        written = await store.jobs.bulk(operations)
        changed += written.matched
        if written.matched + len(written.duplicates()) == len(operations):
            return changed
        ids = [job_id for index, job_id in enumerate(ids) if index not in written.refused]
        moved = {**(still or {}), "_id": {"$in": ids}, "rev": {"$ne": rev}}
        documents = await store.jobs.find(moved, fields)
