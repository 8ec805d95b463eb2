"""What each managing call does to a job. A locked job only records the wish, for its holder."""

from datetime import datetime

from pymongo import UpdateOne

from scheduler.model.clock import later
from scheduler.model.job import UNFINISHED, State
from scheduler.model.locked_job import LockedJob
from scheduler.model.selector import Selector
from scheduler.store import definitions
from scheduler.store.change import RUN_FIELDS, Change, end_fields, removal, scope_to_retake
from scheduler.store.documents import read_locked
from scheduler.store.edit import edit
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store


async def cancel(store: Store, selector: Selector, keep: definitions.KeepOf) -> int:
    def decide(job: Document) -> Change | None:
        if job["state"] == State.RUNNING:
            if job.get("ending") in ("cancel", "remove"):
                return None
            return Change({"ending": "cancel", "retired": None})
        return Change(
            end_fields(job, State.CANCELLED, store.clock.now(), keep(str(job.get("name"))))
        )

    return await edit(store, selector, UNFINISHED, decide)


async def remove(store: Store, selector: Selector) -> int:
    def decide(job: Document) -> Change | None:
        if job["state"] == State.RUNNING:
            return (
                None
                if job.get("ending") == "remove"
                else Change({"ending": "remove", "retired": None})
            )
        return None if job.get("removing") else removal(job, store.clock.now())

    return await edit(store, selector, tuple(State), decide)


async def set_disabled(store: Store, selector: Selector, disabled: bool) -> int:
    def decide(job: Document) -> Change | None:
        if (job.get("disabled") is not None) == disabled:
            return None
        return Change({"disabled": disabled or None})

    return await edit(store, selector, UNFINISHED, decide)


async def reschedule(store: Store, selector: Selector, at: datetime) -> int:
    def decide(job: Document) -> Change | None:
        if job.get("ending"):
            return None
        return Change({"movedTo" if job["state"] == State.RUNNING else "nextRunAt": at})

    return await edit(store, selector, UNFINISHED, decide)


async def settle_priority(store: Store, name: str, priority: int) -> None:
    """Give its priority to the jobs that were scheduled before any worker had defined `name`."""
    fields = {"priority": priority, "priorityPending": None}
    only = {"priorityPending": True}
    await edit(store, Selector(name=name), UNFINISHED, lambda _: Change(dict(fields)), only)


_FRESH = dict.fromkeys(("attempts", "losses", "expiresAt", "failReason", "failedTickAt"))


async def trigger(store: Store, selector: Selector) -> int:
    def decide(job: Document) -> Change | None:
        now = store.clock.now()
        fields = None if job.get("ending") else _extra_run(read_locked(job), now, now)
        return Change(fields) if fields else None

    return await edit(store, selector, UNFINISHED, decide, {"type": "single"})


async def retry(store: Store, selector: Selector) -> int:
    def decide(job: Document) -> Change | None:
        if job.get("removing"):
            return None
        current, now = read_locked(job), store.clock.now()
        fields = _retry_schedule(current, now) if current.repeat else _retry_job(job, now)
        return Change(_FRESH | fields) if fields else None

    ended = {"state": {"$in": ["failed", "cancelled"]}}
    only = {"$or": [ended, {"type": "single", "failReason": {"$ne": None}}]}
    states = [state for state in State if state is not State.RUNNING]
    return await edit(store, selector, states, decide, only, with_free_keys)


def _retry_job(job: Document, now: datetime) -> Document:
    fields: Document = {"state": "queued", "nextRunAt": now}
    if scope := scope_to_retake(job):
        fields["keyScope"] = scope
    if "awaits" in job:  # Its parents decide.
        fields |= {"state": "waiting", "nextRunAt": job.get("nextRunAt")}
    if "awaits" in job or job.get("awaited"):
        fields["tendAt"] = now
    if "scheduledAt" not in job and "lastRunAt" in job:
        # It stands for the same time as the run that failed, and so has the same idempotency key.
        fields["scheduledAt"] = job.get("nextRunAt")
    return fields


def _retry_schedule(current: LockedJob, now: datetime) -> Document | None:
    job, repeat = current.document, current.repeat
    if repeat and job["state"] in (State.CANCELLED, State.FAILED):
        tick = repeat.after(max(now, job.get("lastTickAt", now)), current.run_count)
        resumed = {**RUN_FIELDS, "state": "queued", "tickAt": tick, "retired": None}
        return resumed | {"nextRunAt": later(tick, repeat.offset)} if tick else None
    if job["state"] == State.QUEUED and job.get("attempts"):  # It is waiting to try again.
        return {"nextRunAt": now}
    if (failed := job.get("failedTickAt")) is None:
        return None
    if job["state"] == State.SUCCEEDED:
        return {**RUN_FIELDS, "state": "queued", "tickAt": None, **_at_once(failed, now)}
    return _extra_run(current, failed, now)


def _extra_run(current: LockedJob, stands_for: datetime, now: datetime) -> Document | None:
    job = current.document
    if "triggeredAt" in job:
        return None
    if job["state"] == State.RUNNING:
        return {"triggeredAt": stands_for}
    if "scheduledAt" in job or current.due_at <= now:  # It follows the run that is owed.
        return {"triggeredAt": stands_for, "nextRunAt": min(current.due_at, now)}
    usual = current.tick and current.repeat and later(current.tick, current.repeat.offset)
    moved_to = None if current.due_at == usual else current.due_at
    return {**_at_once(stands_for, now), "tickDueAt": moved_to}


def _at_once(stands_for: datetime, now: datetime) -> Document:
    return {"nextRunAt": now, "scheduledAt": stands_for, "extra": True}


async def with_free_keys(store: Store, jobs: list[Document]) -> list[Document]:
    """The unique index decides, but its refusal would abort a caller's transaction."""
    wanted = [(job["name"], job["key"], s) if (s := scope_to_retake(job)) else None for job in jobs]
    fields = ("name", "key", "keyScope")
    either = [dict(zip(fields, key, strict=True)) for key in wanted if key]
    rows = await store.jobs.find({"$or": either}, dict.fromkeys(fields, 1)) if either else []
    taken = {tuple(row[field] for field in fields) for row in rows}
    free = []
    for job, key in reversed(list(zip(jobs, wanted, strict=True))):  # The newest gets the key.
        if key not in taken:
            free.append(job)
        if key:
            taken.add(key)
    return free


HELPER = "pauses"


async def pause(store: Store, name: str) -> int:
    change = {"$setOnInsert": {"pausedAt": store.clock.now()}}
    written = await store.helper(HELPER).bulk([UpdateOne({"_id": name}, change, upsert=True)])
    written.duplicates()
    return len(written.upserted)


async def resume(store: Store, name: str) -> int:
    return await store.helper(HELPER).delete({"_id": name})


async def paused(store: Store) -> list[str]:
    return await store.helper(HELPER).distinct("_id", {})
