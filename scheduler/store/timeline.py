"""Reads a workflow for an operator. A pass may hold 64 MB, so only a part of it is read."""

from collections import Counter
from dataclasses import fields

from bson import ObjectId

from scheduler.model.job import UNFINISHED, Wait
from scheduler.model.timeline import Timeline, TimelineStep, status_of
from scheduler.store import steps
from scheduler.store.documents import unused_signals, wait_of
from scheduler.store.edit import LIGHT
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

FIELDS = {field: 0 for field in LIGHT if field != "signals"} | {"signals.payload": 0}
"""The projection of a job that has its signals, without their payloads."""

_VALUE_BYTES = 1_000_000
"""The steps of one timeline share this room equally. A step that is read alone is always whole."""
_MAX_UNFINISHED = 20
_SMALL_FIELDS = ("kind", "position", "startedAt", "finishedAt", "size", "error.text")


async def read(store: Store, job: Document, limit: int, offset: int | None) -> Timeline:
    """Up to `limit` steps from `offset`, or the latest ones."""
    prefix = steps.current_prefix(job)
    total = await store.helper(steps.HELPER).count(steps.beginning_with(prefix)) if prefix else 0
    offset = max(total - limit, 0) if offset is None else min(offset, total)
    rows = await _rows(store, prefix, limit, offset) if prefix and offset < total else []
    some = tuple(_step(row, job.get("state") not in UNFINISHED) for row in rows)
    wait = wait_of(job)
    unfinished = await unfinished_in(store, wait) if wait else []
    signals = dict(Counter(unused_signals(job)))
    return Timeline(some, offset, total, signals, tuple(unfinished[:_MAX_UNFINISHED]))


async def unfinished_in(store: Store, wait: Wait) -> list[str]:
    """The ids of a join's jobs that have not ended."""
    if not wait.jobs:
        return []
    which = {"_id": {"$in": [ObjectId(id) for id in wait.jobs]}, "state": {"$in": UNFINISHED}}
    return [str(row["_id"]) for row in await store.jobs.find(which, {"_id": 1}, hint="_id_")]


async def _rows(store: Store, prefix: str, limit: int, offset: int) -> list[Document]:
    # No index has the order. Choose the ids first, so that the server sorts no values.
    records = store.helper(steps.HELPER)
    chosen = await records.aggregate(
        [
            {"$match": steps.beginning_with(prefix)},
            {"$project": {"position": 1}},
            {"$sort": {"position": 1, "_id": 1}},
            {"$skip": offset},
            {"$limit": limit},
        ]
    )
    too_large = {"$gt": ["$size", _VALUE_BYTES // limit]} if limit > 1 else False
    shown = dict.fromkeys(_SMALL_FIELDS, 1) | {
        "value": {"$cond": [too_large, "$$REMOVE", "$value"]}
    }
    rows = await records.find({"_id": {"$in": [row["_id"] for row in chosen]}}, shown)
    return sorted(rows, key=lambda row: (row["position"], row["_id"]))


def _step(row: Document, job_ended: bool) -> TimelineStep:
    step = steps.read_step(row)
    return TimelineStep(
        **{field.name: getattr(step, field.name) for field in fields(step)},
        status=status_of(step, job_ended),
        omitted_bytes=0 if "value" in row else row.get("size", 0),
    )
