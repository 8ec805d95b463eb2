"""The write that ends a lock: running → any other state.

Every lock ends here, whether its run has finished, its job is given back, or it is rescued.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from bson import ObjectId
from pymongo import DeleteMany, UpdateMany

from scheduler.logs import log
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import FAILURES, Failed, Lost, Report, Succeeded
from scheduler.model.transitions import (
    Delete,
    End,
    NextRun,
    Requeue,
    Suspend,
    Transition,
    is_deleted,
    settle,
)
from scheduler.store import query
from scheduler.store.alike import Alike, find_alike
from scheduler.store.change import (
    Change,
    end_fields,
    new_pass_fields,
    present,
    removal,
    suspend_fields,
)
from scheduler.store.combine import combine
from scheduler.store.documents import STOPPING, read_locked, validated
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.errors import DOCUMENT_CODES
from scheduler.store.mongo.latency import SMALL
from scheduler.store.store import Store

_UNLOCK = dict.fromkeys(
    ("lockedAt", "lockExpiresAt", "lockToken", "lockedBy", "slot", "logs", STOPPING)
)
_EDITS = ("ending", "movedTo", "renewed", "stop", "outdatedRun")
WITHOUT_DATA = {"data": 0, "shapes": 0, "result": 0}
_MAX_REFUSALS = 8
"""One refusal with an unknown code proves nothing, because a server may fail writes at random."""


@dataclass(slots=True)
class Completion:
    """A finished run that waits to be stored."""

    job: LockedJob
    report: Report
    keep: timedelta | None
    """How long the job is kept, if it ends with this run."""
    bare: bool = False
    """Write only the new state, because the server refused the run's details."""
    refusals: int = 0
    """How often in a row the server has refused this write, but taken another write to the job."""
    in_doubt: bool = False
    """Whether the lock may have expired before the run ended."""
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = self.report.size()


@dataclass(slots=True, eq=False)
class Released:
    """What a release does to its job. `job` is as it was before the write."""

    job: LockedJob
    report: Report
    transition: Transition
    change: Change

    @property
    def before(self) -> Document:
        return self.job.document

    @property
    def may_be_refused(self) -> bool:
        return self.job.fault is not None or "name" not in self.job.document

    @property
    def document(self) -> Document:
        """The job's document after the write."""
        return self.change.applied_to(validated(self.job.document)[0])

    @property
    def error(self) -> str | None:
        """The reason for a failure, if this release stores one."""
        return self.change.fields.get("failReason")

    @property
    def affects_children(self) -> bool:
        """Whether a parent has ended, so that its children must be resolved."""
        return "tendAt" in self.change.fields


async def release(
    store: Store, completions: Sequence[Completion], *, expired_by: datetime | None = None
) -> list[Released]:
    """Store each completion whose lock still holds, and return those. Safe to repeat.

    A write matches only if the job's token and `rev` are unchanged. If some writes match nothing,
    the documents are read to find the reason for each. For example, a job that was cancelled
    during its run has a new `rev`. Its transition is then decided again from the new document.

    A rescue passes `expired_by`, and then ends only locks that had expired by that time. It leaves
    an edited job for the next rescue.
    """
    done: list[Released] = []
    link = store.driver.latency.upload
    while count := link.fit(one.size for one in completions):
        some, completions = completions[:count], completions[count:]
        with link.carrying(sum(one.size for one in some)):
            done += await _release(store, some, expired_by)
    return done


async def _release(
    store: Store, completions: Sequence[Completion], expired_by: datetime | None
) -> list[Released]:
    done: list[Released] = []
    together = expired_by is None
    while completions:
        now = store.clock.now()
        groups, completions = find_alike(completions) if together else ([], completions)
        plans = [plan_for(completion, now) for completion in completions]
        combined, alone = combine_releases(plans) if together else ([], plans)
        operations = [_operation(one.change, _guard(one.job, expired_by)) for one in alone]
        operations += combined
        for group in groups:
            shared = _shared_plans(group, now)
            operations.append(_shared_operation(shared))
            plans, completions = plans + shared, [*completions, *group.runs]
        written = await store.jobs.bulk(operations)
        if written.matched == len(plans):
            return done + plans
        ids = [plan.job.id for plan in plans]
        stored = await query.by_ids(store, ids, WITHOUT_DATA if expired_by else None)
        faults = {plan: written.refused.get(n) for n, plan in enumerate(alone)}
        missed, completions, together = completions, [], False
        for completion, plan in zip(missed, plans, strict=True):
            document = stored.get(plan.job.id)
            if document is None or document.get("lockToken") != plan.job.token:
                # Another worker may have run a job whose lock expired, and deleted it.
                if _was_written(document, plan) and (document or not completion.in_doubt):
                    done.append(plan)
            elif plan not in faults:  # It was combined. Write it alone, to learn why it missed.
                completions.append(replace(completion, job=read_locked(document)))
            elif fault := faults[plan]:
                completions += await _after_refusal(store, completion, fault)
            elif not expired_by and document.get("rev") != plan.job.document.get("rev"):
                completions.append(replace(completion, job=read_locked(document)))
    return done


async def _after_refusal(store: Store, completion: Completion, fault: Document) -> list[Completion]:
    """What to write next. A run's details are given up only if they are shown to be the cause.

    Raises:
        SchedulerError: The server takes no write to the job now. The caller keeps the outcome.
    """
    job = completion.job
    if fault["code"] not in DOCUMENT_CODES and completion.refusals < _MAX_REFUSALS:
        # This adds a millisecond, because a write that changes nothing passes even a write block.
        probe = [{"$set": {"lockExpiresAt": {"$add": ["$lockExpiresAt", 1]}}}]
        await store.jobs.update_many(_guard(job, None), probe, hint="_id_")
        return [replace(completion, refusals=completion.refusals + 1)]
    log.error("MongoDB refused the outcome of job %s: %s", job.id, fault["errmsg"])
    return [] if completion.bare else [replace(completion, bare=True, refusals=0)]


async def release_past_held(
    store: Store,
    completions: Sequence[Completion],
    release_some: Callable[[list[Completion]], Awaitable[list[Released]]],
) -> tuple[list[Released], list[Completion]]:
    """Release the jobs that no open transaction holds. Also return the completions left out."""
    released: list[Released] = []

    async def write(some: list[Completion], limit: float) -> None:
        large = sum(one.size for one in some) > SMALL
        with nullcontext() if large else store.driver.within(limit):
            released.extend(await release_some(some))

    left = await store.skip_locked.write(completions, lambda one: one.job.id, write)
    return released, left


def combine_releases(
    plans: Sequence[Released],
) -> tuple[list[UpdateMany | DeleteMany], list[Released]]:
    return combine(plans, ("lockToken", "rev"), at_least=3)


def _shared_plans(group: Alike[Completion], now: datetime) -> list[Released]:
    """Decide once for the whole group. Listeners still get each run's own report."""
    first = group.runs[0]
    report = Report(first.report.outcome, group.started_at, group.finished_at)
    plan = plan_for(Completion(first.job, report, first.keep), now)
    if plan.change.run and group.due_at is None:
        del plan.change.run["scheduledAt"]
    return [Released(one.job, one.report, plan.transition, plan.change) for one in group.runs]


def _shared_operation(plans: list[Released]) -> UpdateMany | DeleteMany:
    """The jobs have one token and no earlier run. So this names no field that they lack."""
    job, change = plans[0].job, plans[0].change
    fields = {k: v for k, v in change.fields.items() if v is not None or k in job.document}
    plain = Change(fields | {"runs": [change.run]}, delete=change.delete)
    return _operation(plain, _guard(job, None) | {"_id": {"$in": [one.job.id for one in plans]}})


def _operation(change: Change, guard: Document) -> UpdateMany | DeleteMany:
    """Not `UpdateOne`: the driver makes that retryable, which costs a replica set more writes."""
    if change.delete:
        return DeleteMany(guard, hint="_id_")
    return UpdateMany(guard, change.update(), hint="_id_")


def _guard(job: LockedJob, expired_by: datetime | None) -> Document:
    guard = {
        "_id": job.id,
        "name": {"$eq": job.document.get("name")},
        "lockToken": job.token,
        "rev": {"$eq": job.document.get("rev")},
    }
    return guard | {"lockExpiresAt": {"$lt": expired_by}} if expired_by else guard


def _was_written(document: Document | None, plan: Released) -> bool:
    """Whether this release ended the lock, perhaps in an earlier try whose reply was lost."""
    if document is None:
        return plan.change.delete
    if plan.change.run is None:
        return True
    return any(
        isinstance(run, dict)
        and all(run.get(key) == plan.change.run.get(key) for key in ("token", "rescue"))
        for run in validated(document)[0].get("runs", ())
    )


def plan_for(completion: Completion, now: datetime) -> Released:
    """What a release would do to the job. No I/O."""
    job, report = completion.job, completion.report
    transition = settle(job, report.outcome, now)
    if isinstance(transition, Delete):
        change = removal(job.document, now)
        change.fields |= _UNLOCK
        return Released(job, report, transition, change)
    if report.started_at and not completion.bare:
        change = Change(_outcome_fields(job, report), run_entry(job, report))
    elif isinstance(report.outcome, Succeeded):
        change = Change({"noResult": "The job succeeded, but MongoDB refused its result."})
    else:
        change = Change()
    change.fields |= _UNLOCK
    change.fields |= _transition_fields(completion, transition, now)
    change.fields |= {edit: None for edit in _EDITS if edit in job.document}
    # The resolver deletes an `awaited` job, after its records, and once no child needs it.
    change.delete = is_deleted(job, transition, completion.keep) and "awaited" not in job.document
    return Released(job, report, transition, change)


def _transition_fields(
    completion: Completion, transition: Requeue | Suspend | NextRun | End, now: datetime
) -> Document:
    job, report = completion.job, completion.report
    match transition:
        case Requeue(at, attempts, losses):
            fields: Document = {"state": "queued", "nextRunAt": at, "losses": losses or None}
            if report.started_at:
                fields |= {"attempts": attempts or None, "scheduledAt": job.scheduled_at}
            return fields
        case Suspend(wait, attempts, losses):
            counts = {"attempts": attempts or None, "losses": losses or None}
            return suspend_fields(job.id, wait, now) | counts
        case NextRun(at, tick, runs, extra_at, tick_due_at):
            fields = {
                **new_pass_fields(job.document),
                "state": "queued",
                "nextRunAt": at,
                "tickAt": tick,
            }
            fields |= {
                "runCount": runs or None,
                "tickDueAt": tick_due_at,
                **_tick_fields(completion),
            }
            if extra_at:
                fields |= {"extra": True, "scheduledAt": extra_at, "triggeredAt": None}
            return fields
        case End(state):
            attempts = job.attempt - (report.started_at is None)
            fields = {**end_fields(job.document, state, now, completion.keep), "attempts": attempts}
            if job.repeat:
                ran = report.started_at is not None and not job.extra
                fields |= {"runCount": job.run_count + ran, **_tick_fields(completion)}
            return fields


def _tick_fields(completion: Completion) -> Document:
    """The fields in which a schedule records its last run."""
    job, report = completion.job, completion.report
    if not job.repeat or not report.started_at:
        return {}
    failed = report.outcome.kind in FAILURES
    fields: Document = {"failedTickAt": job.scheduled_at if failed else None}
    return fields if job.extra else fields | {"lastTickAt": job.scheduled_at}


def _outcome_fields(job: LockedJob, report: Report) -> Document:
    fields = {**report.notes, "lastFinishedAt": report.finished_at}
    match report.outcome:
        case Succeeded(result, no_result):
            fields |= {"result": result, "noResult": no_result, "failReason": None}
            fields["checkpoint"] = None
        case Failed(error) | Lost(error, None):
            failures = validated(job.document)[0].get("failCount", 0) + 1
            fields |= {"failReason": error, "failedAt": report.finished_at, "failCount": failures}
            fields |= {"result": None, "noResult": None}
    return fields


def run_entry(job: LockedJob, report: Report) -> Document:
    outcome = report.outcome
    entry = {
        "token": job.token,
        "outcome": outcome.kind,
        "attempt": job.attempt,
        "worker": job.locked_by,
        "scheduledAt": job.scheduled_at,
        "startedAt": report.started_at,
        "finishedAt": report.finished_at,
        "logs": report.notes.get("logs"),
    }
    # `Run.outcome` says how the run ended, and not whether the job runs again.
    if isinstance(outcome, Failed):
        entry |= {"outcome": "failed", "error": outcome.error, "traceback": outcome.traceback}
        entry["errorClass"] = outcome.error_class
    elif isinstance(outcome, Lost):
        entry |= {"outcome": "lost", "error": outcome.error}
        # Several workers may rescue the same lock. By this id, each knows whether it was the one.
        entry["rescue"] = ObjectId() if outcome.expired else None
    return present(entry)
