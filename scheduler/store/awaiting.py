"""What the states of a job's parents mean for it. No I/O."""

import random
from collections.abc import Mapping
from datetime import datetime

from bson import ObjectId

from scheduler.model.job import State
from scheduler.model.outcome import MAX_ERROR, clip
from scheduler.store.change import end_fields, scope_to_retake
from scheduler.store.mongo.driver import Document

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
