"""Resolves dependencies: queues or ends a child when its parents have ended, and ends waits.

A child lists its `parents`, and `awaits` is the one that it waits for or that failed it. A parent
has `awaited`. A job that must be resolved is *marked* with `tendAt`. The write that causes the need
also sets the mark, and the mark is removed last. So any process may do the work or repeat it, and a
crash loses nothing.

For example, B is `after` A. The write that ends A also marks A. Resolving A marks B, and then
removes A's mark. Resolving B reads B's parents, queues or fails B, and removes B's mark.

That takes many round trips, so a child with one parent has a shortcut: `queue_children`. It leaves
the marks alone, so nothing depends on it.

A workflow in a `join` is a child of the joined jobs. In any other wait, its `tendAt` is the time at
which the wait ends. A parent stays past its `keep` while a child may still read its result. For
that, its `tendAt` is the time at which it would expire.

A child that is ended here is `unreported`, and keeps its mark until a worker has taken its event.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter

from bson import ObjectId

from scheduler.model.job import UNFINISHED, State
from scheduler.model.locked_job import LockedJob
from scheduler.store import query, steps
from scheduler.store.change import Change
from scheduler.store.definitions import KeepOf
from scheduler.store.dependency_rules import (
    UNSUCCESSFUL,
    awaited_by,
    child_fields,
    final_change,
    follows_parents,
    has_expired,
    parents_of,
)
from scheduler.store.edit import LIGHT, try_edits
from scheduler.store.fetch import ORDER_FIELDS, Candidate, candidate
from scheduler.store.manage import MAX_RESOLVED_BY_CALL, with_free_keys
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.errors import Slow
from scheduler.store.parents import JOBS_PER_WRITE, make_parent, read_parents, update_by_name
from scheduler.store.store import Store

_FIELDS = {field: 0 for field in LIGHT if field not in ("parents", "after")}
_PAGE_SIZE = 1000
_MAX_GENERATIONS = 20


@dataclass(frozen=True, slots=True)
class Resolver:
    """What resolving needs from the process that does it."""

    wake: Callable[[str, datetime], None]
    """Told the name and due time of the jobs that are queued."""
    keep: Callable[[], Awaitable[KeepOf]]
    """Reads how long ended jobs are kept."""
    report: Callable[[Document], None] | None = None
    """Told once of each job that has ended because of its parents. Only a worker has this."""


@dataclass(slots=True)
class _Round:
    """One call of `resolve`."""

    store: Store
    resolver: Resolver
    now: datetime
    left_to_workers: ObjectId = field(default_factory=ObjectId)
    """The `rev` of the jobs that are resolved, but keep their mark until a worker reports them."""


async def resolve(store: Store, resolver: Resolver, only: Sequence[ObjectId] | None = None) -> bool:
    """Resolve all marked jobs, or `only` those with these ids. Return whether any was marked."""
    this = _Round(store, resolver, store.clock.now())
    found, tries_without_change, order = False, 0, 1
    while tries_without_change < 3:  # Another process may be winning every write.
        ids = {"$nin": list(store.skip_locked.skipped)} | ({"$in": only} if only else {})
        which = {"tendAt": {"$lte": this.now}, "_id": ids, "rev": {"$ne": this.left_to_workers}}
        how: Document = {"hint": "_id_"} if only else {"hint": "tend", "sort": {"tendAt": order}}
        if not (page := await store.jobs.find(which, _FIELDS, limit=_PAGE_SIZE, **how)):
            break
        found = True
        tries_without_change = 0 if await _resolve_page(this, page) else tries_without_change + 1
        if len(page) == _PAGE_SIZE:
            # The oldest and the newest marks take turns, so that a backlog holds up no other job.
            this.now, order = store.clock.now(), -order
    return found


async def next_mark(store: Store, after: datetime) -> datetime | None:
    """The first time after this one at which a job has to be resolved."""
    rows = await store.jobs.find(
        {"tendAt": {"$gt": after}}, {"tendAt": 1}, sort={"tendAt": 1}, limit=1, hint="tend"
    )
    return rows[0]["tendAt"] if rows and isinstance(rows[0]["tendAt"], datetime) else None


def is_sole_parent(job: LockedJob) -> bool:
    """Whether `queue_children` may find a child of this job."""
    return "soleParent" in job.document


async def queue_children(store: Store, succeeded: Sequence[ObjectId]) -> list[Candidate]:
    """Queue, in one round trip, each waiting job whose only parent is one of these.

    It returns the jobs that are probably queued now. It needs an event loop.
    """
    now = store.clock.now()
    children = {"parents": {"$in": succeeded, "$size": 1}, "runIf": {"$ne": "failed"}, "wait": None}
    waiting = children | {"state": "waiting", "awaits": {"$exists": True}}
    queued = {"state": "queued", "nextRunAt": {"$max": ["$nextRunAt", now]}, "rev": ObjectId()}

    async def write() -> None:
        # If a transaction holds a child, or there are very many, `resolve` does the rest.
        with suppress(Slow), store.driver.within(store.driver.latency.write_timeout):
            change = [{"$set": queued}, {"$unset": "awaits"}]
            await store.jobs.update_many(waiting, change, hint="parents")

    # The read may come before or after the write.
    either = children | {"state": {"$in": ["waiting", "queued"]}, "nextRunAt": {"$type": "date"}}
    rows, _ = await asyncio.gather(store.jobs.find(either, ORDER_FIELDS, hint="parents"), write())
    return [candidate(row | {"nextRunAt": max(row["nextRunAt"], now)}) for row in rows]


async def with_descendants(store: Store, ids: Sequence[ObjectId]) -> list[ObjectId]:
    """These jobs and the descendants that wait for them or failed with them, nearest first.

    The list is bounded in length and in generations, because a caller waits while it is resolved.
    It follows `parents` and not the marks, which a worker may be removing at the same time.
    """
    found, generation = dict.fromkeys(ids), list(ids)
    for _ in range(_MAX_GENERATIONS):
        if not generation or len(found) >= MAX_RESOLVED_BY_CALL:
            break
        which = {"parents": {"$in": generation}, "awaits": {"$exists": True}}
        children = await store.jobs.find(
            which, {"_id": 1}, limit=MAX_RESOLVED_BY_CALL, hint="parents"
        )
        generation = [child["_id"] for child in children if child["_id"] not in found]
        found |= dict.fromkeys(generation)
    return list(found)[:MAX_RESOLVED_BY_CALL]


async def _resolve_page(this: _Round, page: list[Document]) -> int:
    """Resolve marked jobs, and report those that it takes. Return how many changed."""
    store, token, changed = this.store, ObjectId(), 0

    async def write(jobs: list[Document], _limit: float) -> None:
        nonlocal changed
        changed += await _resolve_jobs(this, jobs, token)

    await store.skip_locked.write(page, itemgetter("_id"), write)
    if report := this.resolver.report:
        # Several workers may resolve the same job. The token shows whose write took effect.
        for some in query.chunks([job["_id"] for job in page if "unreported" in job]):
            for job in await store.jobs.find({"_id": {"$in": some}, "reportedIn": token}):
                report(job)
    return changed


async def _resolve_jobs(this: _Round, jobs: list[Document], token: ObjectId) -> int:
    """Resolve them first as children, and then as parents. Return how many changed."""
    store, now = this.store, this.now
    changes = await _child_changes(this, [job for job in jobs if follows_parents(job)])
    done = (
        job for job in jobs if job["_id"] not in changes or "tendAt" in changes[job["_id"]].fields
    )
    needed = await _resolve_parents(store, [job for job in done if job.get("awaited")], now)
    for_workers = []
    for job in jobs:
        if (id := job["_id"]) in changes:
            continue
        if "unreported" not in job or job.get("removing"):
            changes[id] = final_change(job, id in needed, now)
        elif this.resolver.report:
            changes[id] = final_change(job, id in needed, now)
            changes[id].fields |= {"unreported": None, "reportedIn": token}
        else:
            for_workers.append(job)
    with store.driver.within(store.driver.latency.write_timeout):
        changed, _ = await try_edits(store, jobs, lambda job: changes.get(job["_id"]), ObjectId())
        left, _ = await try_edits(store, for_workers, lambda _: Change(), this.left_to_workers)
    names = {job["_id"]: job.get("name", "") for job in jobs}
    queued = {id: one.fields for id, one in changes.items() if one.fields.get("state") == "queued"}
    for name, at in {(names[id], fields["nextRunAt"]) for id, fields in queued.items()}:
        this.resolver.wake(name, at)
    return changed + left


async def _child_changes(this: _Round, jobs: list[Document]) -> dict[ObjectId, Change]:
    """The change for each job that does not agree with what it waits for.

    A child that waits or fails keeps its mark, because a parent may change before this write.
    """
    parents = await _watch_parents(this.store, jobs)
    may_cancel = any(job.get("runIf") == "failed" for job in jobs)
    keep: KeepOf = await this.resolver.keep() if may_cancel else lambda _: None
    return {
        job["_id"]: Change(fields)
        for job in await with_free_keys(this.store, jobs)
        if (fields := child_fields(job, parents, this.now, keep))
    }


async def _watch_parents(store: Store, jobs: list[Document]) -> dict[ObjectId, Document]:
    """Read the jobs that these wait for, once it is certain that their ends will mark them."""
    awaited = [awaited_by(job) for job in jobs]
    parents = await read_parents(store, list(set().union(*awaited)))
    sole = {ids[0] for ids in awaited if len(ids) == 1}
    new = [
        id
        for id, job in parents.items()
        if not (job.get("awaited") and job.get("soleParent" if id in sole else "hasChildren"))
    ]
    await _update(store, [parents[id] for id in new if id in sole], make_parent(sole=True))
    await _update(store, [parents[id] for id in new if id not in sole], make_parent())
    for id in new:
        del parents[id]
    return parents | await read_parents(store, new)


async def _resolve_parents(store: Store, parents: list[Document], now: datetime) -> set[ObjectId]:
    """Mark their children, and delete removed jobs' records. Return those kept past `keep`."""
    expired = {job["_id"] for job in parents if has_expired(job, now)}
    needed = await _still_needed(store, expired)
    removed = [job for job in parents if job.get("removing")]
    await _mark_children(store, parents, expired - needed | {job["_id"] for job in removed}, now)
    await steps.delete_records(store, [job["_id"] for job in removed if "passes" in job])
    return needed


async def _mark_children(
    store: Store, parents: list[Document], leaving: set[ObjectId], now: datetime
) -> None:
    """Mark the children that these parents affect. `leaving` has those about to be deleted."""

    def ids_in(*states: State) -> Document:
        return {"$in": [job["_id"] for job in parents if job.get("state") in states]}

    if not parents:
        return
    gone = {"$in": [one for one in ids_in(State.SUCCEEDED)["$in"] if one in leaving]}
    affected = [
        {"awaits": ids_in(State.SUCCEEDED)},
        {"awaits": ids_in(*UNFINISHED), "state": "failed"},
        {"awaits": ids_in(*UNSUCCESSFUL), "state": "waiting"},
        # One failure decides only these. Any other child would read all its parents for nothing.
        {"parents": ids_in(*UNSUCCESSFUL), "state": "waiting", "runIf": None, "wait": None},
        {"parents": gone},
    ]
    which = {"parents": ids_in(*State), "awaits": {"$exists": True}, "$or": affected}
    children = await store.jobs.find(which, {"name": 1}, hint="parents")
    change: Document = {"$set": {"rev": ObjectId()}, "$min": {"tendAt": now}}
    if gone["$in"]:  # These parents succeeded, so their deletion must not fail a child.
        change["$pull"] = {"parents": gone}
    await _update(store, children, change)


async def _still_needed(store: Store, ids: Collection[ObjectId]) -> set[ObjectId]:
    """The parents among `ids` with a child that may still run and read their results."""
    left = set(ids)
    while left:
        which = {"parents": {"$in": list(left)}, "state": {"$in": [*UNFINISHED, State.FAILED]}}
        child = await store.jobs.find_one(which, {"parents": 1}, hint="parents")
        if not child or left.isdisjoint(parents_of(child)):
            break
        left.difference_update(parents_of(child))
    return set(ids) - left


async def _update(store: Store, jobs: Sequence[Document], change: object) -> None:
    for some in query.chunks(jobs, JOBS_PER_WRITE):
        with store.driver.within(store.driver.latency.write_timeout):
            await update_by_name(store, some, change)
