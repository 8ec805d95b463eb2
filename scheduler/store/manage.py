"""What each managing call does to a job. A locked job only records the wish, for its holder."""

from datetime import datetime

from scheduler.clock import later
from scheduler.job import UNFINISHED, State
from scheduler.selector import Selector
from scheduler.store import catalog
from scheduler.store.change import RUN_FIELDS, Change, end_fields, scope_to_retake
from scheduler.store.documents import read_locked
from scheduler.store.driver import Document
from scheduler.store.edit import edit
from scheduler.store.store import Store


async def cancel(store: Store, selector: Selector, keep: catalog.KeepOf) -> int:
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
        return Change(delete=True)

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


async def retry(store: Store, selector: Selector) -> int:
    states = (State.FAILED, State.CANCELLED, State.QUEUED)
    only = {"$or": [{"state": {"$ne": "queued"}}, {"type": "single", "failReason": {"$ne": None}}]}
    return await edit(
        store, selector, states, lambda job: _retry(job, store.clock.now()), only, _with_free_keys
    )


async def _with_free_keys(store: Store, jobs: list[Document]) -> list[Document]:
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


def _retry(job: Document, now: datetime) -> Change | None:
    fields: Document = dict.fromkeys(("attempts", "losses", "expiresAt", "failReason"))
    fields |= {"state": "queued", "nextRunAt": now}
    if scope := scope_to_retake(job):
        fields["keyScope"] = scope
    current = read_locked(job)
    repeat = current.repeat
    if repeat and job["state"] != State.QUEUED:
        if (tick := repeat.after(now, current.run_count)) is None:
            return None
        resumed = {"nextRunAt": later(tick, repeat.offset), "tickAt": tick, "retired": None}
        return Change(fields | RUN_FIELDS | resumed)
    if "scheduledAt" not in job and "lastRunAt" in job:
        # It stands for the same time as the run that failed, and so has the same idempotency key.
        failed = job.get("lastScheduledAt") if repeat else job.get("nextRunAt")
        fields |= {"scheduledAt": failed, "extra": True if repeat else None}
    return Change(fields)


async def trigger(store: Store, selector: Selector) -> int:
    def decide(job: Document) -> Change | None:
        now, due_at = store.clock.now(), read_locked(job).due_at
        if job.get("ending") or "triggeredAt" in job:
            return None
        if job["state"] == State.RUNNING:
            return Change({"triggeredAt": now})
        if "scheduledAt" in job or due_at <= now:  # It follows the run that is owed.
            return Change({"triggeredAt": now, "nextRunAt": min(due_at, now)})
        return Change({"nextRunAt": now, "scheduledAt": now, "extra": True})

    return await edit(store, selector, UNFINISHED, decide, {"type": "single"})


async def settle_priority(store: Store, name: str, priority: int) -> None:
    """Give its priority to the jobs that were scheduled before any worker had defined `name`."""
    fields = {"priority": priority, "priorityPending": None}
    only = {"priorityPending": True}
    await edit(store, Selector(name=name), UNFINISHED, lambda _: Change(dict(fields)), only)
