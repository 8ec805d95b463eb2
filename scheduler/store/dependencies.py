"""Resolves dependencies: queues or fails a child when its parents have ended.

A child lists its `parents`, and `awaits` is the one that it waits for or that failed it. A parent
has `awaited`. A job that must be resolved is *marked* with `tendAt`. The write that causes the need
also sets the mark, and the mark is removed last. So any process may do the work or repeat it, and a
crash loses nothing.

For example, B is `after` A. The write that ends A also marks A. Resolving A marks B, and then
removes A's mark. Resolving B reads B's parents, queues or fails B, and removes B's mark.

That takes many round trips, so a child with one parent has a shortcut: `queue_children`. It leaves
the marks alone, so nothing depends on it.

A parent also stays past its `keep` while a child may still read its result. For that, its `tendAt`
is set to the time at which it would expire.
"""

import asyncio
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from operator import itemgetter

from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.clock import later
from scheduler.model.job import UNFINISHED, Job, State, Wait
from scheduler.model.outcome import MAX_ERROR, clip
from scheduler.store import query, steps
from scheduler.store.change import Change, end_fields, scope_to_retake, wake_fields
from scheduler.store.documents import read_job, wait_of
from scheduler.store.edit import LIGHT, try_edits
from scheduler.store.fetch import ORDER_FIELDS, Candidate, candidate
from scheduler.store.manage import MAX_RESOLVED_BY_CALL, with_free_keys
from scheduler.store.mongo.driver import Document, Slow
from scheduler.store.store import Store

_PARENT_FIELDS = dict.fromkeys(
    ("name", "type", "state", "failReason", "awaits", "awaited", "removing"), 1
)
_FAILS_CHILDREN = (State.FAILED, State.CANCELLED)
_FIELDS = {field: 0 for field in LIGHT if field != "parents"}
_PAGE_SIZE = 1000
_IDS_PER_READ = 5000
_MAX_GENERATIONS = 20

Wake = Callable[[str, datetime], None]


def parents_of(job: Document) -> list[ObjectId]:
    listed = job.get("parents")
    return [one for one in listed if isinstance(one, ObjectId)] if type(listed) is list else []


async def check_parents(store: Store, ids: Sequence[ObjectId], label: str = "after") -> None:
    """Refuse an `after` or a `join` that names a missing job, a schedule or a task."""
    found = await _read_parents(store, ids)
    for one in ids:
        if one not in found or found[one].get("removing"):
            raise InvalidArguments(f"{label} names the job {one}, and there is no such job.")
        if (kind := found[one].get("type")) in ("single", "task"):
            what = "a schedule, which never ends" if kind == "single" else "a task"
            raise InvalidArguments(f"{label} takes one-off jobs, and {one} is {what}.")
    # A parent that has succeeded must not expire before the new child is first resolved. A join
    # that does not wait is never resolved, and also reads the jobs that were cancelled.
    done = [
        one
        for one in found.values()
        if (label == "join" or one.get("state") == State.SUCCEEDED) and "awaited" not in one
    ]
    for some in query.chunks(done, _PAGE_SIZE):
        await _update_by_name(store, some, _make_parent())


async def joined(store: Store, ids: Sequence[ObjectId], whole: bool) -> list[Job]:
    """The jobs of a join, in order. One that was removed counts as cancelled."""
    found: dict[ObjectId, Document] = {}
    for some in query.chunks(ids, _IDS_PER_READ):
        found |= await query.by_ids(store, some, None if whole else {"state": 1})
    removed = {"state": "cancelled", "failReason": "The job was removed."}
    return [read_job(found.get(id) or {"_id": id, **removed}) for id in ids]


async def resolve(store: Store, wake: Wake, only: Sequence[ObjectId] | None = None) -> bool:
    """Resolve all marked jobs, or `only` those with these ids. Return whether any was marked."""
    now, found, tries_without_change = store.clock.now(), False, 0
    changed: list[int] = []

    async def write(jobs: list[Document], _limit: float) -> None:
        changed.append(await _resolve_page(store, now, wake, jobs))

    while tries_without_change < 3:  # Another process may be winning every write.
        ids = {"$nin": list(store.skip_locked.skipped)} | ({"$in": only} if only else {})
        which = {"tendAt": {"$lte": now}, "_id": ids}
        page = await store.jobs.find(
            which, _FIELDS, limit=_PAGE_SIZE, hint="_id_" if only else "tend"
        )
        if not page:
            break
        found = True
        changed.clear()
        await store.skip_locked.write(page, itemgetter("_id"), write)
        tries_without_change = 0 if any(changed) else tries_without_change + 1
    return found


async def next_mark(store: Store) -> datetime | None:
    """When a job next has to be resolved, after now."""
    now = store.clock.now()
    rows = await store.jobs.find(
        {"tendAt": {"$gt": now}}, {"tendAt": 1}, sort={"tendAt": 1}, limit=1, hint="tend"
    )
    return mark_of(rows[0], now) if rows else None


def mark_of(job: Document, now: datetime) -> datetime:
    return at if isinstance(at := job["tendAt"], datetime) else now


async def queue_children(store: Store, succeeded: Sequence[ObjectId]) -> list[Candidate]:
    """Queue, in one round trip, each waiting job whose only parent is one of these.

    It returns the jobs that are probably queued now. It needs an event loop.
    """
    now = store.clock.now()
    children = {"parents": {"$in": succeeded, "$size": 1}}
    waiting = children | {"state": "waiting", "awaits": {"$exists": True}, "wait": None}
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


async def _resolve_page(store: Store, now: datetime, wake: Wake, page: list[Document]) -> int:
    """Resolve marked jobs, first as children and then as parents. Return how many changed."""
    changes = await _child_changes(store, [job for job in page if _follows_parents(job)], now)
    unchanged = [job for job in page if job["_id"] not in changes]
    done = (
        job for job in page if job["_id"] not in changes or "tendAt" in changes[job["_id"]].fields
    )
    parents = [job for job in done if job.get("awaited")]
    expired = {job["_id"] for job in parents if _expired(job, now)}
    needed = await _still_needed(store, expired)
    leaving = expired - needed | {job["_id"] for job in parents if job.get("removing")}
    await _mark_children(store, parents, leaving, now)
    await steps.delete_records(
        store, [j["_id"] for j in parents if j["_id"] in leaving and "passes" in j]
    )
    changes |= {job["_id"]: _final_change(job, job["_id"] in needed, now) for job in unchanged}
    with store.driver.within(store.driver.latency.write_timeout):
        changed, _ = await try_edits(store, page, lambda job: changes[job["_id"]], ObjectId())
    queued = (job for job in page if changes[job["_id"]].fields.get("state") == State.QUEUED)
    for name, at in {(job["name"], changes[job["_id"]].fields["nextRunAt"]) for job in queued}:
        wake(name, at)
    return changed


async def _child_changes(
    store: Store, jobs: list[Document], now: datetime
) -> dict[ObjectId, Change]:
    """The change for each child that does not agree with its parents.

    A child that waits or fails keeps its mark, because a parent may change before this write.
    """
    ids = list({one for job in jobs for one in _awaited_by(job)})
    parents = await _read_parents(store, ids)
    if new_parents := [one for one, parent in parents.items() if not parent.get("awaited")]:
        await _update(store, [parents[one] for one in new_parents], _make_parent())
        for one in new_parents:
            del parents[one]
        parents |= await _read_parents(store, new_parents)
    changes = {}
    for job in await with_free_keys(store, jobs):
        wait = wait_of(job)
        if (
            fields := _fields_from_wait(job, wait, parents, now)
            if wait
            else _fields_from_parents(job, parents, now)
        ):
            if job["state"] == State.WAITING and fields.get("state") == State.QUEUED:
                fields["tendAt"] = None  # A parent's success cannot be undone.
            changes[job["_id"]] = Change(fields)
    return changes


def _follows_parents(job: Document) -> bool:
    """Whether its parents decide its state: it waits for one, or has failed because of one."""
    return "awaits" in job and job.get("state") in (State.WAITING, State.FAILED)


def _fields_from_parents(
    job: Document, parents: Mapping[ObjectId, Document], now: datetime
) -> Document | None:
    """The fields to change so that a child agrees with its parents. None if it does."""
    states = {one: parents.get(one, {}).get("state", State.CANCELLED) for one in parents_of(job)}
    awaits, failed = job["awaits"], job["state"] == State.FAILED
    if causes := [one for one, state in states.items() if state in _FAILS_CHILDREN]:
        if failed and awaits in causes:
            return None
        reason = _fail_reason(causes[-1], parents.get(causes[-1]))
        ended = {} if failed else end_fields(job, State.FAILED, now, None)
        return ended | {"awaits": causes[-1], "failReason": reason, "failedAt": now}
    fields: Document = dict.fromkeys(("failReason", "failedAt", "lastFinishedAt")) if failed else {}
    if failed and (scope := scope_to_retake(job)):
        fields["keyScope"] = scope
    if unfinished := [one for one, state in states.items() if state != State.SUCCEEDED]:
        if not failed and awaits in unfinished:
            return None
        # The job is resolved again when this one parent succeeds. With a random choice that
        # happens about log n times for n parents, in whatever order they end.
        return fields | {"state": "waiting", "awaits": random.choice(unfinished)}
    at = job.get("nextRunAt")
    at = max(at, now) if isinstance(at, datetime) else now
    return fields | {"state": "queued", "awaits": None, "nextRunAt": at}


def _awaited_by(job: Document) -> list[ObjectId]:
    wait = wait_of(job)
    return [ObjectId(one) for one in wait.jobs] if wait else parents_of(job)


def _fields_from_wait(
    job: Document, wait: Wait, parents: Mapping[ObjectId, Document], now: datetime
) -> Document | None:
    """The fields to change so that a workflow waits for the right thing. None if it does."""
    if wait.kind != "join":
        return wake_fields(job, wait.until) if wait.until and wait.until <= now else None
    states = {one: parents.get(one, {}).get("state") for one in _awaited_by(job)}
    if not (unfinished := [one for one, state in states.items() if state in UNFINISHED]):
        return wake_fields(job, now)
    return None if job["awaits"] in unfinished else {"awaits": random.choice(unfinished)}


def _fail_reason(parent_id: ObjectId, parent: Document | None) -> str:
    if parent is None or parent.get("removing"):
        return f"It depends on job {parent_id}, which was removed."
    which = f'It depends on job {parent_id} ("{parent.get("name")}"), which'
    if parent["state"] == State.CANCELLED:
        return f"{which} was cancelled."
    cause = str(parent.get("failReason"))
    return cause if "awaits" in parent else clip(f"{which} failed: {cause}", MAX_ERROR)


def _make_parent() -> list[Document]:
    """The update that makes a job a parent, which is resolved when it ends or would expire."""
    next_visit = {"$ifNull": ["$tendAt", "$expiresAt"]}
    return [{"$set": {"awaited": True, "rev": ObjectId(), "tendAt": next_visit}}]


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
        {"parents": ids_in(*_FAILS_CHILDREN), "state": "waiting"},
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


def _final_change(job: Document, needed: bool, now: datetime) -> Change:
    """Delete a resolved job that was removed. Otherwise clear its mark, or postpone it."""
    if job.get("removing"):
        return Change(delete=True)
    if wait := wait_of(job):
        return Change({"tendAt": wait.until})
    if needed:
        overdue = now - job["expiresAt"]
        return Change({"tendAt": later(now, min(overdue, timedelta(days=1)) + timedelta(0, 1))})
    if _expired(job, now):
        return Change(
            {"tendAt": None, "awaited": None, "passes": None}
        )  # The TTL index may delete it.
    return Change({"tendAt": job.get("expiresAt") if job.get("awaited") else None})


def _expired(job: Document, now: datetime) -> bool:
    return isinstance(at := job.get("expiresAt"), datetime) and at <= now


async def _read_parents(store: Store, ids: Sequence[ObjectId]) -> dict[ObjectId, Document]:
    found: dict[ObjectId, Document] = {}
    for some in query.chunks(ids, _IDS_PER_READ):
        found |= await query.by_ids(store, some, _PARENT_FIELDS)
    return found


async def _update(store: Store, jobs: Sequence[Document], change: object) -> None:
    for some in query.chunks(jobs, _PAGE_SIZE):
        with store.driver.within(store.driver.latency.write_timeout):
            await _update_by_name(store, some, change)


async def _update_by_name(store: Store, jobs: Sequence[Document], change: object) -> None:
    """Filter by name too, because a write with no shard key can miss a migrating job."""
    groups: dict[str, Document] = {}
    for job in jobs:
        name = job.get("name")  # Of any type, in a damaged document.
        which = groups.setdefault(repr(name), {"name": {"$eq": name}, "_id": {"$in": []}})
        which["_id"]["$in"].append(job["_id"])
    await store.jobs.update_each([(which, change) for which in groups.values()])
