"""Adds one-off jobs."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from bson import ObjectId

from scheduler.model.arguments import Payload
from scheduler.model.codec import as_read
from scheduler.model.options import Options
from scheduler.model.retry import Retry
from scheduler.store.change import present
from scheduler.store.ids import new_ids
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
