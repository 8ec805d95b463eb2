"""Changes jobs that others may be changing too: read, decide, and write unless they moved."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from bson import ObjectId

from scheduler.model.job import State
from scheduler.model.selector import Selector
from scheduler.store import query
from scheduler.store.change import Change
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.store import Store

Decide = Callable[[Document], Change | None]

LIGHT = dict.fromkeys(
    ("data", "shapes", "meta", "result", "checkpoint", "logs", "runs", "parents"), 0
)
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
    rev, changed = ObjectId(), 0
    while True:
        matched, ids = await try_edits(store, documents, decide, rev)
        changed += matched
        if not ids:
            return changed
        moved = {**(still or {}), "_id": {"$in": ids}, "rev": {"$ne": rev}}
        documents = await store.jobs.find(moved, fields)


async def try_edits(
    store: Store, documents: Sequence[Document], decide: Decide, rev: ObjectId
) -> tuple[int, list[ObjectId]]:
    """Write once. Return how many changed and, if any had moved, the ids that may have."""
    operations, ids = [], []
    for document in documents:
        # To an edit, a job that a limit holds back is a queued one. It will be parked anew.
        unparked = {"state": "queued", "lane": None} if "lane" in document else {}
        if change := decide(document | unparked):
            # A lock holder's release is guarded by `rev`, so it cannot miss an edit.
            change.fields = unparked | change.fields | {"rev": rev}
            guard = {field: {"$eq": document.get(field)} for field in _GUARDED}
            operations.append(change.operation(guard))
            ids.append(document["_id"])
    if not operations:
        return 0, []
    written = await store.jobs.bulk(operations)
    if written.matched + len(written.duplicates()) == len(operations):
        return written.matched, []
    return written.matched, [one for index, one in enumerate(ids) if index not in written.refused]
