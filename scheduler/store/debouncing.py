"""Folds a debounced call into the unfinished job that has its key, if there is one.

One document serves a key until it ends, which is what keeps its runs from overlapping.
"""

from datetime import datetime

from bson import ObjectId

from scheduler.debounce import Debounce
from scheduler.model.clock import later
from scheduler.model.job import State
from scheduler.model.selector import Selector
from scheduler.store import query
from scheduler.store.change import RUN_FIELDS, Change
from scheduler.store.edit import try_edits
from scheduler.store.enqueue import add_once
from scheduler.store.ids import same_process
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

_FROM_THE_CALL = (
    "v",
    "data",
    "shapes",
    "meta",
    "priority",
    "priorityPending",
    "retry",
    "timeout",
    "calledAt",
    "call",
)


async def add_debounced(store: Store, new: Document, debounce: Debounce) -> Document:
    now, not_before = new["createdAt"], new["nextRunAt"]
    new = new | {"calledAt": now, "burstAt": now, "call": new["_id"]}
    if not (debounce.leading and await _was_quiet(store, new, debounce)):
        new["nextRunAt"] = max(not_before, debounce.due(now, now))

    def decide(job: Document) -> Change:
        return Change(_absorb(job, new, debounce, not_before))

    while True:
        stored = await add_once(store, new)
        if stored["_id"] == new["_id"] or _overtaken(new, stored):
            return stored
        if (await try_edits(store, [stored], decide, ObjectId()))[0]:
            return await store.jobs.find_one({"_id": stored["_id"]}) or stored


def _overtaken(new: Document, stored: Document) -> bool:
    """Whether a later call has landed first. Only one process's ids are sure to be in order."""
    call = stored.get("call")
    return isinstance(call, ObjectId) and same_process(call, new["_id"]) and call > new["_id"]


async def _was_quiet(store: Store, new: Document, debounce: Debounce) -> bool:
    last = await query.newest(store, Selector(name=new["name"], key=new["key"]))
    called_at = last and last.get("calledAt")
    return not called_at or later(called_at, debounce.wait) <= new["calledAt"]


def _absorb(job: Document, new: Document, debounce: Debounce, not_before: datetime) -> Document:
    now = new["calledAt"]
    fields = {field: new.get(field) for field in _FROM_THE_CALL}
    running = job["state"] == State.RUNNING
    pending = job.get("movedTo" if running else "nextRunAt")
    # A run has taken the earlier calls, unless one has come since it began.
    same_burst = "movedTo" in job if running else "scheduledAt" not in job
    fields["burstAt"] = first_call = (job.get("burstAt") or now) if same_burst else now
    due = max(not_before, debounce.due(first_call, now))
    if debounce.leading and same_burst and pending and pending <= now:
        due = pending  # The leading run has not begun, and must not be put off.
    elif debounce.leading and later(job.get("calledAt") or now, debounce.wait) <= now:
        due = not_before
    if running:
        # This call is newer than a cancel that is still under way.
        stop = True if job.get("ending") or job.get("stop") else None
        return fields | {"movedTo": due, "renewed": True, "ending": None, "stop": stop}
    return fields | RUN_FIELDS | {"nextRunAt": due}
