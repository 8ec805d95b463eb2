"""Finds the jobs that `purge` may remove. manage.py removes them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

from bson import ObjectId

from scheduler.model.job import UNFINISHED, State
from scheduler.model.selector import Selector
from scheduler.store import query
from scheduler.store.dependency_rules import parents_of
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

NOT_RUNNING = tuple(state for state in State if state is not State.RUNNING)
_PAGE = 5000
_TIMES = {"createdAt": "was added", "importedAt": "was imported", "lastRunAt": "ran"}
_SHOW_USE = dict.fromkeys(("type", "state", "rev", *_TIMES), 1)


async def names(store: Store) -> list[str]:
    return sorted(await store.jobs.distinct("name", {"name": {"$gte": ""}}))


async def candidates(store: Store, name: str, since: datetime) -> list[ObjectId] | str:
    """The ids of the name's jobs, or the reason why the name stays if one of them is in use."""
    ids = []
    selector = Selector(name=name, where={"removing": None})
    async for page in query.pages(store, selector, _PAGE, fields=_SHOW_USE):
        for job in page:
            if use := _use_of(job, since):
                return use
            ids.append(job["_id"])
    return ids


def _use_of(job: Document, since: datetime) -> str | None:
    if job.get("type") == "task":
        return "It is a task list, which needs no worker."
    if job.get("state") == State.RUNNING:
        return "One of its jobs is running."
    times = {event: job.get(field) for field, event in _TIMES.items()}
    # An edit such as `retry` or `replace=True` asks for a run, but `cancel` does not.
    if job.get("state") in UNFINISHED and isinstance(rev := job.get("rev"), ObjectId):
        times["was changed"] = rev.generation_time
    for event, at in times.items():
        if isinstance(at, datetime) and at > since:
            return f"One of its jobs {event} at {at:%Y-%m-%d %H:%M} UTC, within the grace period."
    return None


async def still_needed(store: Store, ids: Collection[ObjectId]) -> set[ObjectId]:
    """Those of `ids` on which another job depends, directly or through others among them.

    That job would fail without them, or lose their results. A failed job counts, because it may
    be retried.
    """
    going = set(ids)
    parents: defaultdict[ObjectId, set[ObjectId]] = defaultdict(set)
    for some in query.chunks(list(going), _PAGE):
        which = {"parents": {"$in": some}, "state": {"$in": [*UNFINISHED, State.FAILED]}}
        for child in await store.jobs.find(which, {"parents": 1}, hint="parents"):
            parents[child["_id"]] |= going.intersection(parents_of(child))
    needed: set[ObjectId] = set()
    children: Iterable[ObjectId] = parents.keys() - going
    while children := {one for child in children for one in parents.get(child, ())} - needed:
        needed.update(children)
    return needed
