"""A change to one job's document, decided before it is written."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from pymongo import DeleteOne, UpdateOne

from scheduler.model.clock import later
from scheduler.model.job import UNFINISHED, State
from scheduler.store.mongo.driver import Document, Filter

MAX_RUNS = 10

# What belongs to one run of a schedule and its retries, and not to the next.
RUN_FIELDS = dict.fromkeys(
    ("attempts", "losses", "scheduledAt", "extra", "checkpoint", "progress", "progressMessage")
)


@dataclass(slots=True)
class Change:
    fields: dict[str, Any] = field(default_factory=dict)
    """New values; None removes a field."""
    run: Document | None = None
    """An entry for the job's list of runs."""
    delete: bool = False

    def operation(self, guard: Filter) -> UpdateOne | DeleteOne:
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
        after = present(document | self.fields)
        if self.run:
            after["runs"] = [*after.get("runs", ()), self.run][-MAX_RUNS:]
        return after


def present(fields: Document) -> Document:
    """Unset fields are left out of a document."""
    return {key: value for key, value in fields.items() if value is not None}


def end_fields(job: Document, state: State, now: datetime, keep: timedelta | None) -> Document:
    """What makes a job an ended one, whoever ends it."""
    fields: Document = {"state": state.value, "lastFinishedAt": now}
    if keep is not None and state is not State.FAILED and not _remembered(job, state):
        fields["expiresAt"] = later(now, keep)
    if job.get("awaited"):
        fields["tendAt"] = now
    if job.get("type") == "single":
        fields |= {"triggeredAt": None, "tickDueAt": None}
    if job.get("keyScope") in ("unique", "debounce"):
        # A scope of its own frees the key. It sorts below those in use, and by age.
        fields["keyScope"] = f"-{job['_id']}-{job['keyScope']}"
    return fields


def removal(job: Document, now: datetime) -> Change:
    """A parent is deleted only once its children have been told."""
    if not job.get("awaited"):
        return Change(delete=True)
    ended = end_fields(job, State.CANCELLED, now, None) if job["state"] in UNFINISHED else {}
    return Change(ended | {"removing": True, "tendAt": now})


def scope_to_retake(job: Document) -> str | None:
    """The scope of the key that a job freed when it ended, if it freed one."""
    scope = str(job.get("keyScope"))
    return scope.rpartition("-")[2] if scope.startswith("-") else None


def _remembered(job: Document, state: State) -> bool:
    """Whether it is a task or schedule that the next call to add it would wrongly start again."""
    if job.get("type") == "task":
        return True
    if job.get("retired"):
        return bool(job.get("disabled"))
    return "inCode" in job or (job.get("type") == "single" and state is State.SUCCEEDED)
