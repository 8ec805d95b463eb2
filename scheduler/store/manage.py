"""The calls that manage jobs: cancel, remove, disable, reschedule and retry.

None of them ends a lock. On a running job they only record the request, and the worker that holds
the lock applies the request when it releases the job.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from bson import ObjectId

from scheduler.model.job import UNFINISHED, State
from scheduler.model.selector import Selector
from scheduler.store import definitions
from scheduler.store.change import (
    END_FIELDS,
    RUN_FIELDS,
    Change,
    end_fields,
    new_pass_fields,
    removal,
    revive_fields,
    scope_to_retake,
    wake_fields,
)
from scheduler.store.documents import has_been_tried, new_pass_at, read_locked, wait_of
from scheduler.store.edit import LIGHT, Decide, edit
from scheduler.store.mongo.driver import Document
from scheduler.store.recurring_rules import extra_run, last_run, retry_schedule
from scheduler.store.store import Store

MAX_RESOLVED_BY_CALL = 5000
"""The most jobs whose dependencies one call resolves. Workers resolve the rest."""


class Changed(NamedTuple):
    total: int
    unresolved: list[ObjectId]
    """The first of the changed jobs whose dependencies must be resolved again."""


async def cancel(store: Store, selector: Selector, keep: definitions.KeepOf) -> Changed:
    def decide(job: Document) -> Change | None:
        if job["state"] == State.RUNNING:
            if job.get("ending") in ("cancel", "remove"):
                return None
            return Change({"ending": "cancel", "retired": None})
        return Change(
            end_fields(job, State.CANCELLED, store.clock.now(), keep(str(job.get("name"))))
        )

    return await _edit_states(store, selector, UNFINISHED, decide)


async def remove(store: Store, selector: Selector) -> Changed:
    def decide(job: Document) -> Change | None:
        if job["state"] == State.RUNNING:
            if job.get("ending") == "remove":
                return None
            return Change({"ending": "remove", "retired": None})
        return None if job.get("removing") else removal(job, store.clock.now())

    return await _edit_states(store, selector, tuple(State), decide)


async def set_disabled(store: Store, selector: Selector, disabled: bool) -> int:
    def decide(job: Document) -> Change | None:
        if (job.get("disabled") is not None) == disabled:
            return None
        return Change({"disabled": disabled or None})

    return await edit(store, selector, UNFINISHED, decide)


async def reschedule(store: Store, selector: Selector, at: datetime) -> int:
    return await edit(store, selector, UNFINISHED, lambda job: _move(job, at, store.clock.now()))


async def run_now(store: Store, selector: Selector) -> int:
    def decide(job: Document) -> Change | None:
        now, running = store.clock.now(), job["state"] == State.RUNNING
        if job.get("disabled") is not None or job.get("ending"):
            return None
        if wait_of(job):
            return _move(job, now, now)
        if not running and ("awaits" in job or read_locked(job).due_at <= now):
            return None  # A new time would only move it behind other due jobs.
        if job.get("type") == "single":
            return Change(fields) if (fields := extra_run(job, now, now)) else None
        return None if running else _move(job, now, now)

    return await edit(store, selector, UNFINISHED, decide)


def _move(job: Document, at: datetime, now: datetime) -> Change | None:
    if job.get("ending"):
        return None
    if wait := wait_of(job):  # Only a wait for a time can be moved.
        moved = {"wait": job["wait"] | {"until": at}, "tendAt": at, "nextRunAt": at}
        woken = wake_fields(job, at) if at <= now else {}
        return Change(moved | woken) if wait.kind in ("sleep", "retry") else None
    return Change({"movedTo" if job["state"] == State.RUNNING else "nextRunAt": at})


async def retry(store: Store, selector: Selector, restart: bool = False) -> Changed:
    def decide(job: Document) -> Change | None:
        if job.get("removing"):
            return None
        repeat, now = read_locked(job).repeat, store.clock.now()
        fields = (
            retry_schedule(job, repeat, now, restart) if repeat else _retry_job(job, now, restart)
        )
        return Change(END_FIELDS | fields) if fields else None

    ended = {"state": {"$in": ["failed", "cancelled"]}}
    only = {"$or": [ended, {"type": "single", "failReason": {"$ne": None}}]}
    states = [state for state in State if state is not State.RUNNING]
    return await _edit_states(store, selector, states, decide, only, with_free_keys)


async def rerun(store: Store, selector: Selector) -> int:
    def decide(job: Document) -> Change | None:
        if job.get("removing"):
            return None
        now = store.clock.now()
        if job.get("type") == "single":
            return Change(END_FIELDS | last_run(job, now, now))
        return Change(revive_fields(job, now) | new_pass_fields(job))

    # `new_pass_fields` needs the parents of a workflow that has joined other jobs.
    fields = {field: 0 for field in LIGHT if field != "after"}
    return await edit(store, selector, [State.SUCCEEDED], decide, None, with_free_keys, fields)


async def _edit_states(
    store: Store, selector: Selector, states: Sequence[State], decide: Decide, *filters: Any
) -> Changed:
    """Call `edit`, and note the jobs whose change matters to their parents or children."""
    unresolved: list[ObjectId] = []

    def decide_and_note(job: Document) -> Change | None:
        change = decide(job)
        if change and change.fields.get("tendAt") and len(unresolved) < MAX_RESOLVED_BY_CALL:
            unresolved.append(job["_id"])
        return change

    return Changed(await edit(store, selector, states, decide_and_note, *filters), unresolved)


def _retry_job(job: Document, now: datetime, restart: bool) -> Document:
    fields = revive_fields(job, now)
    if "cancelReason" in job and not has_been_tried(job):
        # It expired. With this field it counts as tried, so it cannot expire again.
        return fields | {"scheduledAt": new_pass_at(job, read_locked(job).due_at)}
    if restart:
        return fields | RUN_FIELDS
    if not has_been_tried(job) and "lastRunAt" in job:
        # The new run stands for the same time as the failed run, so its idempotency key is equal.
        fields["scheduledAt"] = job.get("nextRunAt")
    return fields


async def with_free_keys(store: Store, jobs: list[Document]) -> list[Document]:
    """Those of these ended jobs that can be queued again, because no other job has their key.

    The unique index would refuse the others anyway, but that would abort a caller's transaction.
    """
    wanted = [(job["name"], job["key"], s) if (s := scope_to_retake(job)) else None for job in jobs]
    fields = ("name", "key", "keyScope")
    either = [dict(zip(fields, key, strict=True)) for key in wanted if key]
    rows = await store.jobs.find({"$or": either}, dict.fromkeys(fields, 1)) if either else []
    taken = {tuple(row[field] for field in fields) for row in rows}
    free = []
    for job, key in reversed(list(zip(jobs, wanted, strict=True))):  # The newest job wins a key.
        if key not in taken:
            free.append(job)
        if key:
            taken.add(key)
    return free
