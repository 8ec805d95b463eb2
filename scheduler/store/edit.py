"""Changes jobs without locking them, while other processes may be changing them too.

An edit reads a job, decides on a change, and writes it only if the job is still as it was read.
For example, `cancel` reads a queued job and decides to end it, but a worker locks the job first.
The write then matches nothing. The edit reads the job again, and this time asks the run to stop.
"""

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
) | dict.fromkeys(("after", "signals", "signalsSeen"), 0)
"""A projection that leaves out the fields that can be large."""
# If any of these fields differs from what was read, the job has changed.
_GUARDED = ("_id", "name", "state", "rev", "lockToken", "nextRunAt", "lastRunAt")
_PAGE_SIZE = 1000


async def edit(
    store: Store,
    selector: Selector,
    states: Sequence[State],
    decide: Decide,
    only: Filter | None = None,
    narrow: Callable[[Store, list[Document]], Awaitable[list[Document]]] | None = None,
    fields: Filter | None = LIGHT,
    all_or_none: bool = False,
) -> int:
    """Apply `decide` to each selected job that is in one of `states` and matches `only`.

    `narrow` may drop jobs from each page first. With `all_or_none`, every job is decided once
    before the first write, so that `decide` may raise. Return how many jobs were changed.
    """
    wanted = tuple(state for state in selector.state or states if state in states)
    if not wanted:
        return 0
    selector = replace(selector, state=wanted)
    if only:
        selector = replace(selector, where={"$and": [selector.where or {}, only]})
    if all_or_none:
        async for page in query.pages(store, selector, _PAGE_SIZE, fields=fields):
            for document in page:
                decide(document)
    changed, still = 0, query.matching(replace(selector, id=None))
    async for page in query.pages(store, selector, _PAGE_SIZE, fields=fields):
        chosen = await narrow(store, page) if narrow else page
        changed += await edit_documents(store, chosen, decide, still, fields)
        if selector.progress:
            selector.progress(changed)
    return changed


async def edit_documents(
    store: Store,
    documents: Sequence[Document],
    decide: Decide,
    still: Filter | None = None,
    fields: Filter | None = None,
) -> int:
    """Edit jobs that were already read. A job that has changed is retried if `still` matches."""
    rev, changed = ObjectId(), 0
    while True:
        matched, ids = await try_edits(store, documents, decide, rev)
        changed += matched
        if not ids:
            return changed
        missed = {**(still or {}), "_id": {"$in": ids}, "rev": {"$ne": rev}}
        documents = await store.jobs.find(missed, fields)


async def try_edits(
    store: Store, documents: Sequence[Document], decide: Decide, rev: ObjectId
) -> tuple[int, list[ObjectId]]:
    """Try each edit once. Return how many were written, and the ids of those that may not be."""
    operations, ids = [], []
    for document in documents:
        # An edit unblocks a blocked job. A worker blocks it again if its key is still at its limit.
        unblocked = {"state": "queued", "lane": None} if "lane" in document else {}
        if change := decide(document | unblocked):
            # A release checks `rev`, so the worker that holds the lock always notices the edit.
            change.fields = unblocked | change.fields | {"rev": rev}
            guard = {field: {"$eq": document.get(field)} for field in _GUARDED}
            operations.append(change.operation(guard))
            ids.append(document["_id"])
    if not operations:
        return 0, []
    written = await store.jobs.bulk(operations)
    if written.matched + len(written.duplicates()) == len(operations):
        return written.matched, []
    return written.matched, [one for index, one in enumerate(ids) if index not in written.refused]
