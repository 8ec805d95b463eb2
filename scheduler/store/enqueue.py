"""Adds one-off jobs: plain ones, and those with a key, which may change an existing job."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from bson import ObjectId

from scheduler.model.arguments import Payload
from scheduler.model.clock import later
from scheduler.model.codec import as_read
from scheduler.model.job import UNFINISHED, State
from scheduler.model.options import Debounce, Options
from scheduler.model.retry import Retry
from scheduler.model.selector import Selector
from scheduler.store import definitions, expire, query
from scheduler.store.change import Change, new_pass_fields, present, revive_fields, wake_fields
from scheduler.store.documents import (
    LOWEST_ID,
    has_been_tried,
    new_ids,
    same_process,
    validated,
    wait_of,
)
from scheduler.store.edit import try_edits
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.errors import Duplicate
from scheduler.store.store import Store

# The fields in which a debounced or replacing call replaces the earlier calls.
_FROM_THE_CALL = (
    *("v", "data", "shapes", "meta", "priority", "priorityPending", "retry", "timeout"),
    *("expires", "calledAt", "call"),
)


def option_fields(options: Options, default_priority: int | None) -> Document:
    """The options that the caller passed. The worker takes the others from the definition.

    The priority is always stored, because the lock index sorts by it.
    """
    priority = default_priority if options.priority is None else options.priority
    return {
        "priority": priority or 0,
        # No worker has defined this name yet. definitions.py says who sets the priority.
        "priorityPending": True if priority is None else None,
        "meta": options.meta,
        "retry": options.retry and _retry_fields(options.retry),
        "timeout": options.timeout and options.timeout.total_seconds(),
        "expires": options.expires and options.expires.total_seconds(),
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
    """The fields that all the jobs of one call share."""
    return {
        "v": 1,
        "name": name,
        "type": "normal",
        "state": "queued",
        "createdAt": now,
        "nextRunAt": at,
        **present(option_fields(options, default_priority)),
        **({"key": options.key, "keyScope": options.key_scope} if options.key else {}),
        **(_dependency_fields(options, now) if options.has_dependencies else {}),
    }


def _dependency_fields(options: Options, now: datetime) -> Document:
    parents = options.after or []
    awaits = parents[-1] if parents else LOWEST_ID
    fields = {"state": "waiting", "parents": parents, "awaits": awaits, "tendAt": now}
    return fields if options.run_if == "succeeded" else fields | {"runIf": options.run_if}


def payload_fields(payload: Payload) -> Document:
    fields = {"v": payload.format, "data": payload.data}
    return fields | {"shapes": payload.shapes} if payload.shapes else fields


def new_jobs(
    store: Store, common: Document, payloads: Sequence[Payload], ids: Sequence[ObjectId] = ()
) -> list[Document]:
    pairs = zip(ids or new_ids(store.clock, len(payloads)), payloads, strict=True)
    return [{"_id": id, **common, **payload_fields(payload)} for id, payload in pairs]


def as_stored(document: Document) -> Document:
    """The new job as a read would return it. Storing converts only `data` and `meta`."""
    return document | {key: as_read(document[key]) for key in ("data", "meta") if key in document}


async def add(store: Store, document: Document) -> None:
    await store.jobs.insert(document)


async def add_once(store: Store, document: Document) -> Document:
    """Add the job unless its key is taken, and return the job that has the key.

    This is an upsert, because a duplicate-key error would abort the caller's transaction.
    """
    identity = {field: document[field] for field in ("name", "key", "keyScope")}
    while True:
        with suppress(Duplicate):  # A concurrent upsert won. The next try finds its job.
            if stored := await store.jobs.update(identity, {"$setOnInsert": document}, upsert=True):
                return stored


async def add_unique(store: Store, document: Document, defaults: expire.Defaults) -> Document:
    """As `add_once`, but an expired job gives up its key, though no worker has cancelled it yet.

    Otherwise this call would be cancelled with that job.
    """
    while True:
        stored = await add_once(store, document)
        is_new = stored["_id"] == document["_id"]
        if is_new or not await expire.cancel_if_expired(store, stored, defaults):
            return stored


async def add_many(store: Store, documents: Sequence[Document]) -> None:
    await store.jobs.insert_many(documents)


async def add_debounced(
    store: Store, new: Document, debounce: Debounce, defaults: expire.Defaults
) -> Document:
    """Add the job, or merge the call into the unfinished job that has its key. Return that job.

    One document serves a key until the job ends, so the runs of one key never overlap.
    """
    now, not_before = new["createdAt"], new["nextRunAt"]
    new = new | {"calledAt": now, "burstAt": now, "call": new["_id"]}
    if not (debounce.leading and await _was_quiet(store, new, debounce)):
        new["nextRunAt"] = max(not_before, debounce.due(now, now))

    add = partial(add_unique, defaults=defaults)
    return await _add_or_edit(
        store, new, add, lambda job: _merge_call(job, new, debounce, not_before)
    )


async def add_or_replace(store: Store, new: Document) -> Document:
    """Add the job, or give its data, time and options to the job that has its key."""
    new = new | {"call": new["_id"]}
    return await _add_or_edit(store, new, add_once, lambda job: _replace(job, new))


async def _add_or_edit(
    store: Store,
    new: Document,
    add: Callable[[Store, Document], Awaitable[Document]],
    fields_for: Callable[[Document], Document],
) -> Document:
    def decide(job: Document) -> Change:
        from_the_call = {field: new.get(field) for field in _FROM_THE_CALL}
        if "passes" in job:  # Its records need this format.
            del from_the_call["v"]
        return Change(from_the_call | fields_for(validated(job)[0]))

    while True:
        stored = await add(store, new)
        if stored["_id"] == new["_id"] or _has_call(stored, new):
            return stored
        if (await try_edits(store, [stored], decide, ObjectId()))[0]:
            if "priorityPending" in new:
                await definitions.recheck_priority(store, new["name"], [stored])
            return await store.jobs.find_one({"_id": stored["_id"]}) or stored


def _has_call(stored: Document, new: Document) -> bool:
    """Whether this call or a later one is stored. Only ids from the same process show the order."""
    call = stored.get("call")
    return isinstance(call, ObjectId) and same_process(call, new["_id"]) and call >= new["_id"]


async def _was_quiet(store: Store, new: Document, debounce: Debounce) -> bool:
    """Whether no call with this key came during the last `debounce.wait`."""
    last = await query.newest(store, Selector(name=new["name"], key=new["key"]))
    called_at = last and validated(last)[0].get("calledAt")
    return not called_at or later(called_at, debounce.wait) <= new["calledAt"]


def _merge_call(job: Document, new: Document, debounce: Debounce, not_before: datetime) -> Document:
    """The fields that a debounced call changes in the job that has its key.

    A burst is the calls that one run serves, and `max_wait` counts from its first call. A running
    job keeps the time of its next run in `movedTo`.
    """
    now = new["calledAt"]
    running = job["state"] == State.RUNNING
    pending = job.get("movedTo" if running else "nextRunAt")
    # The start of a run ends a burst. The first call after that begins the next burst.
    same_burst = "movedTo" in job if running else not has_been_tried(job)
    first_call = (job.get("burstAt") or now) if same_burst else now
    due = max(not_before, debounce.due(first_call, now))
    if same_burst and pending and pending <= now and (debounce.leading or due <= now):
        # A leading run, or a run whose `max_wait` is over, only waits for a worker. A later time
        # would move the job behind other due jobs at each call.
        due = pending
    elif debounce.leading and later(job.get("calledAt") or now, debounce.wait) <= now:
        due = not_before
    return {"burstAt": first_call} | run_again_fields(job, due)


def _replace(job: Document, new: Document) -> Document:
    now, due = new["createdAt"], new["nextRunAt"]
    if "lastRunAt" in job:
        # A run stands for its due time. An earlier run's time would give its idempotency key too.
        due = max(due, now)
    if job.get("state") in UNFINISHED:
        return run_again_fields(job, due)
    revived = revive_fields(job, now) | {"removing": None}
    return revived | new_pass_fields(job) | {"nextRunAt": due}


def run_again_fields(job: Document, due: datetime) -> Document:
    """The fields that give an unfinished one-off job a new pass, after any run in progress."""
    if job["state"] == State.RUNNING:
        # If the job is being cancelled, its run still stops, but this newer call gets a run.
        stop = True if job.get("ending") or job.get("stop") else None
        return {"movedTo": due, "renewed": True, "ending": None, "stop": stop}
    woken = wake_fields(job, due) if wait_of(job) else {}
    return new_pass_fields(job) | woken | {"nextRunAt": due}
