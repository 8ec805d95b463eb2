"""Adds one-off jobs."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from bson import ObjectId

from scheduler.model.arguments import Payload
from scheduler.model.clock import later
from scheduler.model.codec import as_read
from scheduler.model.job import State
from scheduler.model.options import Debounce, Options
from scheduler.model.retry import Retry
from scheduler.model.selector import Selector
from scheduler.store import query
from scheduler.store.change import RUN_FIELDS, Change, present
from scheduler.store.documents import new_ids, same_process
from scheduler.store.edit import try_edits
from scheduler.store.mongo.driver import Document, Duplicate
from scheduler.store.store import Store


def option_fields(options: Options, default_priority: int | None) -> Document:
    """A job stores only its caller's own options, and a priority, which the lock sorts by."""
    priority = default_priority if options.priority is None else options.priority
    return {
        "priority": priority or 0,
        # No worker has defined this name yet. The first one that does sets the priority.
        "priorityPending": True if priority is None else None,
        "meta": options.meta,
        "retry": options.retry and _retry_fields(options.retry),
        "timeout": options.timeout and options.timeout.total_seconds(),
    }


def _retry_fields(retry: Retry) -> Document:
    return {
        "attempts": retry.attempts,
        "backoff": retry.backoff,
        "delay": retry.delay.total_seconds(),
        "max_delay": retry.max_delay.total_seconds(),
        "jitter": retry.jitter,
    }


def template(
    name: str, options: Options, default_priority: int | None, now: datetime, at: datetime
) -> Document:
    """What the jobs of one call have in common."""
    return {
        "v": 1,
        "name": name,
        "type": "normal",
        "state": "queued",
        "createdAt": now,
        "nextRunAt": at,
        **present(option_fields(options, default_priority)),
        **({"key": options.key, "keyScope": options.key_scope} if options.key else {}),
        **(_awaiting(options.after, now) if options.after else {}),
    }


def _awaiting(parents: list[ObjectId], now: datetime) -> Document:
    return {"state": "waiting", "parents": parents, "awaits": parents[-1], "tendAt": now}


def payload_fields(payload: Payload) -> Document:
    fields = {"v": payload.format, "data": payload.data}
    return fields | {"shapes": payload.shapes} if payload.shapes else fields


def new_jobs(store: Store, common: Document, payloads: Sequence[Payload]) -> list[Document]:
    pairs = zip(new_ids(store.clock, len(payloads)), payloads, strict=True)
    return [{"_id": id, **common, **payload_fields(payload)} for id, payload in pairs]


def as_stored(document: Document) -> Document:
    """What a read of a new job would give. Only users' values change on the way."""
    return document | {key: as_read(document[key]) for key in ("data", "meta") if key in document}


async def add(store: Store, document: Document) -> None:
    await store.jobs.insert(document)


async def add_once(store: Store, document: Document) -> Document:
    """Add the job unless its key is taken, and return the job that has the key.

    By an upsert, because a duplicate-key error would abort the caller's transaction.
    """
    identity = {field: document[field] for field in ("name", "key", "keyScope")}
    while True:
        with suppress(Duplicate):  # Two upserts raced.
            if stored := await store.jobs.update(identity, {"$setOnInsert": document}, upsert=True):
                return stored


async def add_many(store: Store, documents: Sequence[Document]) -> None:
    await store.jobs.insert_many(documents)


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
