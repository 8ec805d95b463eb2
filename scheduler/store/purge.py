"""Finds the jobs that `purge` may remove. manage.py removes them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

from bson import ObjectId

from scheduler.model.job import UNFINISHED, State
from scheduler.model.selector import Selector
from scheduler.store import query
from scheduler.store.dependency_rules import parents_of
from scheduler.store.store import Store

NOT_RUNNING = tuple(state for state in State if state is not State.RUNNING)
_PAGE = 5000


async def names(store: Store) -> list[str]:
    return sorted(await store.jobs.distinct("name", {"name": {"$gte": ""}}))


async def use_of(store: Store, name: str, since: datetime) -> str | None:
    """What the name's newest job in each state shows about its use, if it is still used."""
    for state in State:
        which, fields = {"name": name, "state": state}, {"type": 1, "createdAt": 1}
        job = await store.jobs.find_one(which, fields, sort={"_id": -1}, hint="listing")
        if job is None:
            continue
        if job.get("type") == "task":
            return "It is a task list, which needs no worker."
        if state is State.RUNNING:
            return "One of its jobs is running."
        if isinstance(at := job.get("createdAt"), datetime) and at > since:
            return f"It got a new job at {at:%Y-%m-%d %H:%M:%S} UTC, within the grace period."
    return None


async def candidates(store: Store, name: str, before: datetime) -> list[ObjectId]:
    only = {"type": {"$ne": "task"}, "removing": None, "createdAt": {"$not": {"$gt": before}}}
    selector = Selector(name=name, state=NOT_RUNNING, where=only)
    pages = query.pages(store, selector, _PAGE, fields=query.ONLY_ID)
    return [job["_id"] async for page in pages for job in page]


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
