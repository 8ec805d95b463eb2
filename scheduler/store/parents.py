"""Reads the jobs that another job waits for, and makes them parents."""

from collections.abc import Awaitable, Callable, Sequence

from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.job import UNFINISHED, Job, State
from scheduler.store import query
from scheduler.store.dependency_rules import awaited_by
from scheduler.store.documents import read_job, wait_of
from scheduler.store.mongo.driver import Document, Filter
from scheduler.store.store import Store

_FIELDS = dict.fromkeys(("name", "type", "state", "failReason", "awaits", "removing"), 1)
_FIELDS |= dict.fromkeys(("awaited", "hasChildren", "soleParent"), 1)
_IDS_PER_READ = 5000
JOBS_PER_WRITE = 1000

CheckKept = Callable[[Store, str, str], Awaitable[None]]
"""Takes a name and a use of its job, and raises if the name's definition has `keep=0`."""


async def read_parents(
    store: Store, ids: Sequence[ObjectId], fields: Filter | None = _FIELDS
) -> dict[ObjectId, Document]:
    found: dict[ObjectId, Document] = {}
    for some in query.chunks(ids, _IDS_PER_READ):
        found |= await query.by_ids(store, some, fields)
    return found


async def check_parents(
    store: Store,
    ids: Sequence[ObjectId],
    check_kept: CheckKept,
    label: str = "after",
) -> None:
    """Refuse an `after` or a `join` with a missing job, a schedule, a task or a job not kept."""
    found = await read_parents(store, ids)
    for one in ids:
        if one not in found or found[one].get("removing"):
            raise InvalidArguments(
                f"{label} names the job {one}, and there is no such job. {query.WHY_MISSING}"
            )
        if (kind := found[one].get("type")) in ("single", "task"):
            what = "a schedule, which never ends" if kind == "single" else "a task"
            raise InvalidArguments(f"{label} takes one-off jobs, and {one} is {what}.")
    for name in {str(job.get("name")) for job in found.values()}:
        await check_kept(store, name, label)
    # A parent that has succeeded must not expire before the new child is first resolved. A join
    # that does not wait is never resolved, so all its jobs are kept from here.
    kept = [
        one
        for one in found.values()
        if (label == "join" or one.get("state") == State.SUCCEEDED) and "awaited" not in one
    ]
    for some in query.chunks(kept, JOBS_PER_WRITE):
        await update_by_name(store, some, make_parent())


def make_parent(*, sole: bool = False) -> list[Document]:
    """The update that makes a job a parent, which is resolved when it ends or would expire.

    With `sole`, it is the only parent of a child, so `queue_children` is worth its round trip.
    """
    next_visit = {"$ifNull": ["$tendAt", "$expiresAt"]}
    fields = {"awaited": True, "hasChildren": True, "rev": ObjectId(), "tendAt": next_visit}
    return [{"$set": fields | {"soleParent": True} if sole else fields}]


async def update_by_name(store: Store, jobs: Sequence[Document], change: object) -> None:
    """Filter by name too, because a write with no shard key can miss a migrating job."""
    groups: dict[str, Document] = {}
    for job in jobs:
        name = job.get("name")  # Of any type, in a damaged document.
        which = groups.setdefault(repr(name), {"name": {"$eq": name}, "_id": {"$in": []}})
        which["_id"]["$in"].append(job["_id"])
    await store.jobs.update_each([(which, change) for which in groups.values()])


async def joined(store: Store, ids: Sequence[ObjectId], whole: bool) -> list[Job]:
    """The jobs of a join, in order. One that was removed counts as cancelled."""
    found = await read_parents(store, ids, None if whole else {"state": 1})
    removed = {"state": "cancelled", "failReason": "The job was removed."}
    return [read_job(found.get(id) or {"_id": id, **removed}) for id in ids]


def is_waiting(job: Document) -> bool:
    """Whether it waits for its parents or in a workflow, and not behind a limit's key."""
    return job.get("state") == State.WAITING and "awaits" in job


def _lacks_ids(job: Document) -> bool:
    """Whether it waits for other jobs, but was read without their ids, as in a brief page."""
    wait = wait_of(job)
    return "parents" not in job and (wait is None or wait.kind == "join")


async def snapshots(store: Store, jobs: Sequence[Document], *, created: bool = False) -> list[Job]:
    """The jobs as users see them. If one waits for others, `progress` is the share that has ended.

    The share is counted at each read. To store it, the end of every parent would have to rewrite
    the child, whose size also grows with the number of parents.
    """
    waiting = {job["_id"]: job for job in jobs if is_waiting(job)}
    if brief := [id for id, job in waiting.items() if _lacks_ids(job)]:
        for id, row in (await read_parents(store, brief, {"parents": 1, "wait": 1})).items():
            waiting[id] = waiting[id] | row
    awaited = {id: ids for id, job in waiting.items() if (ids := awaited_by(job))}
    unfinished: set[ObjectId] = set()
    for some in query.chunks(list(set().union(*awaited.values())), _IDS_PER_READ):
        which = {"_id": {"$in": some}, "state": {"$in": UNFINISHED}}
        unfinished.update(row["_id"] for row in await store.jobs.find(which, {"_id": 1}))

    def with_progress(job: Document) -> Document:
        if not (ids := awaited.get(job["_id"])):
            return job
        return job | {"progress": 100 * sum(one not in unfinished for one in ids) / len(ids)}

    return [read_job(with_progress(job), created=created) for job in jobs]
