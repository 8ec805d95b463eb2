"""Changes jobs without locking them, while other processes may be changing them too.

An edit reads a job, decides on a change, and writes it only if the job is still as it was read.
For example, `cancel` reads a queued job and decides to end it, but a worker locks the job first.
The write then matches nothing. The edit reads the job again, and this time asks the run to stop.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from bson import ObjectId
from pymongo import DeleteOne, UpdateOne

from scheduler.errors import Unavailable
from scheduler.model.job import State
from scheduler.model.selector import Selector
from scheduler.store import query
from scheduler.store.change import Change
from scheduler.store.combine import combine
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.mongo.errors import Slow
from scheduler.store.store import Store

Decide = Callable[[Document], Change | None]

LIGHT = dict.fromkeys(
    ("data", "shapes", "meta", "result", "checkpoint", "logs", "runs", "parents"), 0
) | dict.fromkeys(("after", "signals", "signalsSeen"), 0)
"""A projection that leaves out the fields that can be large."""
# If any of these fields differs from what was read, the job has changed.
_GUARDED = ("state", "rev", "lockToken", "nextRunAt", "lastRunAt")
_PAGE_SIZE = 1000
_MIN_COMBINED = 20


class _Edit(NamedTuple):
    before: Document
    change: Change

    @property
    def may_be_refused(self) -> bool:
        """The unique index may refuse a key."""
        return "keyScope" in self.change.fields or type(self.before.get("name")) is not str

    def operation(self) -> UpdateOne | DeleteOne:
        fields = ("_id", "name", *_GUARDED)
        return self.change.operation({one: {"$eq": self.before.get(one)} for one in fields})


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
    edits = []
    for document in documents:
        # An edit unblocks a blocked job. A worker blocks it again if its key is still at its limit.
        unblocked = {"state": "queued", "lane": None} if "lane" in document else {}
        if change := decide(document | unblocked):
            # A release checks `rev`, so the worker that holds the lock always notices the edit.
            change.fields = unblocked | change.fields | {"rev": rev}
            edits.append(_Edit(document, change))
    if not edits:
        return 0, []
    combined, alone = combine(edits, _GUARDED, _MIN_COMBINED)
    operations = [*(one.operation() for one in alone), *combined]
    try:
        written = await store.jobs.bulk(operations)
    except Unavailable as error:
        # The driver repeats no combined operation after a failover. The guards make that safe.
        if not combined or isinstance(error, Slow) or store.driver.session is not None:
            raise
        written = await store.jobs.bulk(operations)
        written = written._replace(matched=await _count_written(store, edits, rev))
    if written.matched + len(written.duplicates()) == len(edits):
        return written.matched, []
    refused = {alone[n].before["_id"] for n in written.refused}
    return written.matched, [id for one in edits if (id := one.before["_id"]) not in refused]


async def _count_written(store: Store, edits: list[_Edit], rev: ObjectId) -> int:
    stored = await query.by_ids(store, [one.before["_id"] for one in edits], {"rev": 1})
    gone = sum(one.change.delete and one.before["_id"] not in stored for one in edits)
    return gone + sum(job.get("rev") == rev for job in stored.values())
