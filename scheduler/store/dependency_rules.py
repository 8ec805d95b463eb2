"""The rules about children and waiting workflows. They decide which fields change, and do no I/O.

dependencies.py reads the jobs, and writes the changes.
"""

import random
from collections.abc import Mapping
from datetime import datetime, timedelta

from bson import ObjectId

from scheduler.model.clock import later
from scheduler.model.job import UNFINISHED, State, Wait
from scheduler.model.outcome import MAX_ERROR, clip
from scheduler.store.change import Change, end_fields, scope_to_retake, wake_fields
from scheduler.store.definitions import KeepOf
from scheduler.store.documents import wait_of
from scheduler.store.mongo.driver import Document

Parents = Mapping[ObjectId, Document]

UNSUCCESSFUL = (State.FAILED, State.CANCELLED)
_CLEARED_WITH_FAILURE = dict.fromkeys(("failReason", "failedAt", "lastFinishedAt", "unreported"))


def parents_of(job: Document, field: str = "parents") -> list[ObjectId]:
    listed = job.get(field)
    return [one for one in listed if isinstance(one, ObjectId)] if type(listed) is list else []


def follows_parents(job: Document) -> bool:
    """Whether resolving decides its state: it waits, or has failed because of a parent."""
    return "awaits" in job and job.get("state") in (State.WAITING, State.FAILED)


def awaited_by(job: Document) -> list[ObjectId]:
    """The jobs that decide its state: those of its workflow's wait, or else its parents."""
    return parents_of(job["wait"], "jobs") if wait_of(job) else parents_of(job)


def child_fields(job: Document, parents: Parents, now: datetime, keep: KeepOf) -> Document | None:
    """The fields to change so that a job agrees with what it waits for. None if it does."""
    states = {one: parents.get(one, {}).get("state", State.CANCELLED) for one in awaited_by(job)}
    unsuccessful = [one for one, state in states.items() if state in UNSUCCESSFUL]
    unfinished = [one for one, state in states.items() if state in UNFINISHED]
    if wait := wait_of(job):
        return _workflow_fields(job, wait, unfinished, now)
    if unsuccessful and "runIf" not in job:
        return _failure_fields(job, unsuccessful, parents, now)
    failed = job["state"] == State.FAILED
    fields = dict(_CLEARED_WITH_FAILURE) if failed else {}
    if job.get("runIf") == "failed" and not (unfinished or unsuccessful):
        ended = end_fields(job, State.CANCELLED, now, keep(str(job.get("name"))))
        return fields | ended | {"unreported": True}
    if failed and (scope := scope_to_retake(job)):
        fields["keyScope"] = scope
    if unfinished:
        if not failed and job["awaits"] in unfinished:
            return None
        return fields | {"state": "waiting", "awaits": _next_awaited(unfinished)}
    at = job.get("nextRunAt")
    at = max(at, now) if isinstance(at, datetime) else now
    fields |= {"state": "queued", "awaits": None, "nextRunAt": at}
    # A job that had failed keeps its mark, for the descendants that failed with it.
    return fields if failed else fields | {"tendAt": None}


def _next_awaited(unfinished: list[ObjectId]) -> ObjectId:
    """The job is resolved again when this one ends.

    With a random choice that happens about log n times for n jobs, in whatever order they end.
    """
    return random.choice(unfinished)


def _workflow_fields(
    job: Document, wait: Wait, unfinished: list[ObjectId], now: datetime
) -> Document | None:
    if wait.kind != "join":
        return wake_fields(job, wait.until) if wait.until and wait.until <= now else None
    if not unfinished:
        return wake_fields(job, now)
    # A job's end reaches only those that list it. A replay may join other jobs than the first run.
    listed = parents_of(job)
    if missing := set(unfinished).difference(listed):
        return {"after": job.get("after", listed), "parents": [*listed, *missing]}
    return None if job["awaits"] in unfinished else {"awaits": _next_awaited(unfinished)}


def _failure_fields(
    job: Document, causes: list[ObjectId], parents: Parents, now: datetime
) -> Document | None:
    reason = _fail_reason(causes[-1], parents.get(causes[-1]))
    fields = {"awaits": causes[-1], "failReason": reason, "failedAt": now}
    if job["state"] == State.FAILED:
        return None if job["awaits"] in causes else fields
    return end_fields(job, State.FAILED, now, None) | fields | {"unreported": True}


def _fail_reason(parent_id: ObjectId, parent: Document | None) -> str:
    if parent is None or parent.get("removing"):
        return f"It depends on job {parent_id}, which was removed."
    which = f'It depends on job {parent_id} ("{parent.get("name")}"), which'
    if parent["state"] == State.CANCELLED:
        return f"{which} was cancelled."
    cause = str(parent.get("failReason"))
    return cause if "awaits" in parent else clip(f"{which} failed: {cause}", MAX_ERROR)


def final_change(job: Document, needed: bool, now: datetime) -> Change:
    """Delete a resolved job that was removed. Otherwise clear its mark, or postpone it."""
    if job.get("removing"):
        return Change(delete=True)
    if wait := wait_of(job):
        return Change({"tendAt": wait.until})
    if needed:
        overdue = now - job["expiresAt"]
        return Change({"tendAt": later(now, min(overdue, timedelta(days=1)) + timedelta(0, 1))})
    if not has_expired(job, now):
        return Change({"tendAt": job.get("expiresAt") if job.get("awaited") else None})
    if "passes" in job:  # From here on `retry` refuses it, so it never runs without its records.
        return Change({"removing": True})
    return Change({"tendAt": None, "awaited": None})  # The TTL index may delete it.


def has_expired(job: Document, now: datetime) -> bool:
    return isinstance(at := job.get("expiresAt"), datetime) and at <= now
