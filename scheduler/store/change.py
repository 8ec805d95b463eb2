"""Describes a change to one job's document, so that it can be decided without I/O."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from bson import ObjectId
from pymongo import DeleteOne, UpdateOne

from scheduler.model.clock import later
from scheduler.model.codec import as_bytes
from scheduler.model.job import UNFINISHED, State, Wait
from scheduler.store.mongo.driver import Document, Filter

MAX_RUNS = 10

# Removes the fields that belong to one run and its retries, before the job's next run.
RUN_FIELDS = dict.fromkeys(
    ("attempts", "losses", "scheduledAt", "extra", "checkpoint", "progress", "progressMessage")
)
# Removes what a failure or an end has left, when a user starts the job again.
END_FIELDS = dict.fromkeys(
    ("attempts", "losses", "expiresAt", "failReason", "cancelReason", "failedTickAt", "unreported")
)


@dataclass(slots=True)
class Change:
    """An update or a deletion of one job."""

    fields: dict[str, Any] = field(default_factory=dict)
    """New values; None removes a field."""
    run: Document | None = None
    """An entry for the job's list of runs."""
    delete: bool = False

    def operation(self, guard: Filter) -> UpdateOne | DeleteOne:
        """The write, which takes effect only if the document matches `guard`."""
        if self.delete:
            return DeleteOne(guard)
        return UpdateOne(guard, self.update(), hint="_id_")

    def split(self) -> tuple[Document, list[str]]:
        """The values to set, and the fields to remove."""
        return present(self.fields), [key for key, value in self.fields.items() if value is None]

    def update(self) -> Document:
        values, removed = self.split()
        update: Document = {"$set": values, "$unset": dict.fromkeys(removed)}
        if self.run:
            update["$push"] = {"runs": {"$each": [self.run], "$slice": -MAX_RUNS}}
        return update

    def applied_to(self, document: Document) -> Document:
        """The document as it is after the update, without reading it again."""
        after = present(document | self.fields)
        if self.run:
            after["runs"] = [*after.get("runs", ()), self.run][-MAX_RUNS:]
        return after


def present(fields: Document) -> Document:
    """The fields that are not None. A document leaves out the others."""
    return {key: value for key, value in fields.items() if value is not None}


def differing(fields: Document, job: Document) -> Document:
    """The fields that would change the job."""
    return {
        key: value for key, value in fields.items() if as_bytes(job.get(key)) != as_bytes(value)
    }


def end_fields(job: Document, state: State, now: datetime, keep: timedelta | None) -> Document:
    """The fields that end a job. All code that ends a job uses these."""
    fields: Document = {"state": state.value, "lastFinishedAt": now}
    if keep is not None and state is not State.FAILED and not _must_never_expire(job, state):
        fields["expiresAt"] = later(now, keep)
    if job.get("awaited"):
        fields["tendAt"] = now
    if "wait" in job:
        fields |= {"wait": None, "awaits": None}
    if job.get("type") == "single":
        fields |= {"triggeredAt": None, "tickDueAt": None}
    if job.get("keyScope") in ("unique", "debounce"):
        # A scope that no other job has frees the key in the unique index. The "-" sorts it before
        # the scopes in use, and the id sorts it by age, which `query.newest` relies on.
        fields["keyScope"] = f"-{job['_id']}-{job['keyScope']}"
    return fields


def revive_fields(job: Document, now: datetime) -> Document:
    """The fields that make an ended one-off job due again."""
    fields: Document = END_FIELDS | {"state": "queued", "nextRunAt": now}
    if scope := scope_to_retake(job):
        fields["keyScope"] = scope
    if "awaits" in job:  # Its parents' states decide when it is queued.
        fields |= {"state": "waiting", "nextRunAt": job.get("nextRunAt")}
    if "awaits" in job or job.get("awaited"):
        fields["tendAt"] = now
    return fields


def suspend_fields(job: ObjectId, wait: Wait, now: datetime) -> Document:
    """The fields that make a workflow wait. dependencies.py ends a join, and a wait at its time.

    `awaits` tells it from a blocked job. If it waits for no other job, that is its own id.
    """
    jobs = [ObjectId(one) for one in wait.jobs]
    stored = {"kind": wait.kind, "name": wait.name, "key": wait.key, "until": wait.until}
    return {
        "state": "waiting",
        "wait": present(stored | {"jobs": jobs or None}),
        "awaits": jobs[-1] if jobs else job,
        "tendAt": now if jobs else wait.until,
        "nextRunAt": wait.until or now,
        "woken": None,
    }


def wake_fields(job: Document, at: datetime) -> Document:
    """The fields that end a workflow's wait. `woken` tells the workers' change streams of it."""
    woken = {"name": job.get("name"), "priority": job.get("priority"), "nextRunAt": at}
    return {"state": "queued", "nextRunAt": at, "awaits": None, "tendAt": None, "woken": woken}


def new_pass_fields(job: Document) -> Document:
    """The fields to clear when the job's next run begins a new pass."""
    if "passes" not in job:
        return RUN_FIELDS
    joined = {"parents": job["after"] or None, "after": None} if "after" in job else {}
    return RUN_FIELDS | joined | ({"wait": None, "awaits": None} if "wait" in job else {})


def removal(job: Document, now: datetime) -> Change:
    """Delete the job. A parent is only marked, and deleted after its children are resolved."""
    if not job.get("awaited"):
        return Change(delete=True)
    ended = end_fields(job, State.CANCELLED, now, None) if job["state"] in UNFINISHED else {}
    return Change(ended | {"removing": True, "tendAt": now})


def scope_to_retake(job: Document) -> str | None:
    """The scope of the key that a job freed when it ended, if it freed one."""
    scope = str(job.get("keyScope"))
    return scope.rpartition("-")[2] if scope.startswith("-") else None


def _must_never_expire(job: Document, state: State) -> bool:
    """Whether this is a task or schedule that a repeated call would start again if it were gone."""
    if job.get("type") == "task":
        return True
    if job.get("retired"):
        return bool(job.get("disabled"))
    return "inCode" in job or (job.get("type") == "single" and state is State.SUCCEEDED)
