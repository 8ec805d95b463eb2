"""Carries a parent's end to its children.

Whatever needs attention has a `tendAt`, set by the very write that caused the need and removed
last of all. So any process may do the work, or do it again, and a crash strands nothing.
"""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from operator import itemgetter

from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.clock import later
from scheduler.model.job import UNFINISHED, State
from scheduler.model.outcome import MAX_ERROR, clip
from scheduler.store import query
from scheduler.store.change import Change, end_fields, scope_to_retake
from scheduler.store.edit import LIGHT, try_edits
from scheduler.store.manage import with_free_keys
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.skip_locked import WRITE_TIMEOUT
from scheduler.store.store import Store

PARENT_FIELDS = dict.fromkeys(
    ("name", "type", "state", "failReason", "awaits", "awaited", "removing"), 1
)
LETS_DOWN = (State.FAILED, State.CANCELLED)


def parents_of(job: Document) -> list[ObjectId]:
    listed = job.get("parents")
    return [one for one in listed if isinstance(one, ObjectId)] if type(listed) is list else []


def depends(job: Document) -> bool:
    """Whether its parents decide its state: it waits for one, or has failed because of one."""
    return "awaits" in job and job.get("state") in (State.WAITING, State.FAILED)


def verdict(job: Document, parents: Mapping[ObjectId, Document], now: datetime) -> Document | None:
    """The fields to change, or None if the job is as its parents imply."""
    states = {one: parents.get(one, {}).get("state", State.CANCELLED) for one in parents_of(job)}
    awaits, failed = job["awaits"], job["state"] == State.FAILED
    if causes := [one for one, state in states.items() if state in LETS_DOWN]:
        if failed and awaits in causes:
            return None
        reason = _reason(causes[-1], parents.get(causes[-1]))
        ended = {} if failed else end_fields(job, State.FAILED, now, None)
        return ended | {"awaits": causes[-1], "failReason": reason, "failedAt": now}
    fields: Document = dict.fromkeys(("failReason", "failedAt", "lastFinishedAt")) if failed else {}
    if failed and (scope := scope_to_retake(job)):
        fields["keyScope"] = scope
    if open_ones := [one for one, state in states.items() if state != State.SUCCEEDED]:
        if not failed and awaits in open_ones:
            return None
        # Only this parent's success has the job looked at again. Chosen at random, that happens
        # about log n times for n parents, in whatever order they end.
        return fields | {"state": "waiting", "awaits": random.choice(open_ones)}
    at = job.get("nextRunAt")
    at = max(at, now) if isinstance(at, datetime) else now
    return fields | {"state": "queued", "awaits": None, "nextRunAt": at}


def _reason(parent_id: ObjectId, parent: Document | None) -> str:
    if parent is None or parent.get("removing"):
        return f"It depends on job {parent_id}, which was removed."
    which = f'It depends on job {parent_id} ("{parent.get("name")}"), which'
    if parent["state"] == State.CANCELLED:
        return f"{which} was cancelled."
    cause = str(parent.get("failReason"))
    return cause if "awaits" in parent else clip(f"{which} failed: {cause}", MAX_ERROR)


Wake = Callable[[str, datetime], None]

_PAGE = 1000
_IDS = 5000
_FIELDS = {field: 0 for field in LIGHT if field != "parents"}


async def check_parents(store: Store, ids: Sequence[ObjectId]) -> None:
    found = await _read(store, ids)
    for one in ids:
        if one not in found or found[one].get("removing"):
            raise InvalidArguments(f"after names the job {one}, and there is no such job.")
        if (kind := found[one].get("type")) in ("single", "task"):
            what = "a schedule, which never ends" if kind == "single" else "a task"
            raise InvalidArguments(f"after takes one-off jobs, and {one} is {what}.")
    # Those that have succeeded must not vanish unnoticed before the child is first tended.
    done = [
        one
        for one in found.values()
        if one.get("state") == State.SUCCEEDED and "awaited" not in one
    ]
    for some in query.chunks(done, _PAGE):
        await _update_by_name(store, some, _marking())


async def resolve(store: Store, wake: Wake, only: Sequence[ObjectId] | None = None) -> bool:
    """Attend to the jobs that need it, or `only` to some, and say whether there were any."""
    now, found, fruitless = store.clock.now(), False, 0
    changed: list[int] = []

    async def write(jobs: list[Document]) -> None:
        changed.append(await _resolve_page(store, now, wake, jobs))

    while fruitless < 3:  # Another process may be winning every write.
        ids = {"$nin": list(store.skip_locked.skipped)} | ({"$in": only} if only else {})
        which = {"tendAt": {"$lte": now}, "_id": ids}
        page = await store.jobs.find(which, _FIELDS, limit=_PAGE, hint="_id_" if only else "tend")
        if not page:
            break
        found = True
        changed.clear()
        await store.skip_locked.write(page, itemgetter("_id"), write)
        fruitless = 0 if any(changed) else fruitless + 1
    return found


async def _resolve_page(store: Store, now: datetime, wake: Wake, page: list[Document]) -> int:
    changes = await _as_children(store, [job for job in page if depends(job)], now)
    settled = [job for job in page if job["_id"] not in changes]
    done = (
        job for job in page if job["_id"] not in changes or "tendAt" in changes[job["_id"]].fields
    )
    parents = [job for job in done if job.get("awaited")]
    expired = {job["_id"] for job in parents if _expired(job, now)}
    needed = await _needed(store, expired)
    leaving = expired - needed | {job["_id"] for job in parents if job.get("removing")}
    await _tell_children(store, parents, leaving, now)
    changes |= {job["_id"]: _resolved(job, job["_id"] in needed, now) for job in settled}
    with store.driver.within(WRITE_TIMEOUT):
        changed, _ = await try_edits(store, page, lambda job: changes[job["_id"]], ObjectId())
    freed = (job for job in page if changes[job["_id"]].fields.get("state") == State.QUEUED)
    for name, at in {(job["name"], changes[job["_id"]].fields["nextRunAt"]) for job in freed}:
        wake(name, at)
    return changed


async def _as_children(store: Store, jobs: list[Document], now: datetime) -> dict[ObjectId, Change]:
    """A job that changes keeps its `tendAt`, since a parent may move before the change lands."""
    ids = list({one for job in jobs for one in parents_of(job)})
    parents = await _read(store, ids)
    if unmarked := [one for one, parent in parents.items() if not parent.get("awaited")]:
        await _update(store, [parents[one] for one in unmarked], _marking())
        for one in unmarked:
            del parents[one]
        parents |= await _read(store, unmarked)
    changes = {}
    for job in await with_free_keys(store, jobs):
        if fields := verdict(job, parents, now):
            if job["state"] == State.WAITING and fields.get("state") == State.QUEUED:
                fields["tendAt"] = None  # Success is final.
            changes[job["_id"]] = Change(fields)
    return changes


def _marking() -> list[Document]:
    """Makes a job a parent, to be tended when it ends and when it would expire."""
    visit = {"$ifNull": ["$tendAt", "$expiresAt"]}
    return [{"$set": {"awaited": True, "rev": ObjectId(), "tendAt": visit}}]


async def _tell_children(
    store: Store, parents: list[Document], leaving: set[ObjectId], now: datetime
) -> None:
    def those(*states: State) -> Document:
        return {"$in": [job["_id"] for job in parents if job.get("state") in states]}

    if not parents:
        return
    gone = {"$in": [one for one in those(State.SUCCEEDED)["$in"] if one in leaving]}
    concerned = [
        {"awaits": those(State.SUCCEEDED)},
        {"awaits": those(*UNFINISHED), "state": "failed"},
        {"parents": those(*LETS_DOWN), "state": "waiting"},
        {"parents": gone},
    ]
    which = {"parents": those(*State), "awaits": {"$exists": True}, "$or": concerned}
    children = await store.jobs.find(which, {"name": 1}, hint="parents")
    change: Document = {"$set": {"rev": ObjectId()}, "$min": {"tendAt": now}}
    if gone["$in"]:  # They have done their part, so their absence must not fail a child.
        change["$pull"] = {"parents": gone}
    await _update(store, children, change)


async def _needed(store: Store, ids: Collection[ObjectId]) -> set[ObjectId]:
    """Those of these parents with a child that may yet run, and read their results."""
    left = set(ids)
    while left:
        which = {"parents": {"$in": list(left)}, "state": {"$in": [*UNFINISHED, State.FAILED]}}
        child = await store.jobs.find_one(which, {"parents": 1}, hint="parents")
        if not child or left.isdisjoint(parents_of(child)):
            break
        left.difference_update(parents_of(child))
    return set(ids) - left


def _resolved(job: Document, needed: bool, now: datetime) -> Change:
    if job.get("removing"):
        return Change(delete=True)
    if needed:
        overdue = now - job["expiresAt"]
        return Change({"tendAt": later(now, min(overdue, timedelta(days=1)) + timedelta(0, 1))})
    if _expired(job, now):
        return Change({"tendAt": None, "awaited": None})  # The TTL index can now take it.
    return Change({"tendAt": job.get("expiresAt") if job.get("awaited") else None})


def _expired(job: Document, now: datetime) -> bool:
    return isinstance(at := job.get("expiresAt"), datetime) and at <= now


async def _read(store: Store, ids: Sequence[ObjectId]) -> dict[ObjectId, Document]:
    found: dict[ObjectId, Document] = {}
    for some in query.chunks(ids, _IDS):
        found |= await query.by_ids(store, some, PARENT_FIELDS)
    return found


async def _update(store: Store, jobs: Sequence[Document], change: object) -> None:
    for some in query.chunks(jobs, _PAGE):
        with store.driver.within(WRITE_TIMEOUT):
            await _update_by_name(store, some, change)


async def _update_by_name(store: Store, jobs: Sequence[Document], change: object) -> None:
    """A write that names no shard can miss a job that is moving between two."""
    groups: dict[str, Document] = {}
    for job in jobs:
        name = job.get("name")  # Of any type, in a damaged document.
        which = groups.setdefault(repr(name), {"name": {"$eq": name}, "_id": {"$in": []}})
        which["_id"]["$in"].append(job["_id"])
    await store.jobs.update_each([(which, change) for which in groups.values()])
