"""The records of workflows, and what a job's own document says about its passes.

A record's id begins with its job and its pass. So the `_id` index alone makes the first writer win,
reads a pass in one query, and finds all records of a job.

A pass is known by the time that its runs stand for. Before its first record, the pass is added to
the job's `passes`, and the job gets `awaited`. MongoDB does not expire such a job. It is deleted
only when it is resolved (see dependencies.py), and its records go first.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta

from bson import ObjectId
from pymongo import DeleteMany, IndexModel, ReplaceOne

from scheduler.errors import InvalidArguments
from scheduler.model.clock import EPOCH
from scheduler.model.job import Step
from scheduler.model.locked_job import LockedJob
from scheduler.model.options import MAX_PARENTS
from scheduler.model.workflow.records import MAX_PASSES, Key, Record
from scheduler.store.change import Change, present
from scheduler.store.documents import (
    STEPS_FORMAT,
    has_been_tried,
    passes_of,
    unused_signals,
    validated,
)
from scheduler.store.edit import LIGHT, edit_documents
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

HELPER = "steps"

_OWN_FIELDS = {field: 0 for field in LIGHT if field not in ("parents", "after", "signals")}
_MILLISECOND = timedelta(milliseconds=1)


def prefix_of(job: ObjectId, scheduled_at: datetime) -> str:
    """What the ids of one pass's records begin with."""
    return f"{job}:{(scheduled_at - EPOCH) // _MILLISECOND}:"


async def create_collection(store: Store) -> None:
    """A transaction cannot always create a collection."""
    await store.helper(HELPER).create_indexes([IndexModel("_id")])


async def edit_own(
    store: Store,
    job: LockedJob,
    decide: Callable[[Document], Change | None],
    *,
    fresh: bool = False,
) -> bool:
    """Edit the job whose lock the caller holds. Return False if the lock is lost.

    With `fresh`, the document is read first. If nobody else has edited the job, `job` is brought up
    to date, so that its release need not read it again.
    """
    mine, known = {"_id": job.id, "lockToken": job.token}, job.document
    decided: list[tuple[Document, Change | None]] = []

    def decide_and_note(document: Document) -> Change | None:
        decided.append((document, decide(document)))
        return decided[-1][1]

    documents = await store.jobs.find(mine, _OWN_FIELDS) if fresh else [known]
    written = await edit_documents(store, documents, decide_and_note, mine, _OWN_FIELDS)
    if not decided:
        return False
    before, change = decided[-1]
    if written and change and before.get("rev") == known.get("rev") and job.document is known:
        job.document = change.applied_to(known)
        job.signals = unused_signals(job.document)
    return bool(written) or change is None


async def begin_pass(store: Store, job: LockedJob) -> bool:
    """Add the run's pass to the job, and delete the records of passes that are too old.

    Return False if the run may not record: its lock is lost, or `update` has changed its data.
    """
    at, dropped = job.scheduled_at, len(passes_of(job.document)) >= MAX_PASSES
    kept = [*passes_of(job.document)[1 - MAX_PASSES :], at]
    fields = {"passes": kept, "scheduledAt": at, "awaited": True}
    if dropped:
        oldest = prefix_of(job.id, passes_of(job.document)[-MAX_PASSES])
        await store.helper(HELPER).delete(beginning_with(oldest))
    outdated = False

    def decide(document: Document) -> Change | None:
        nonlocal outdated
        outdated = document.get("outdatedRun") == job.token
        version = max(validated(document)[0].get("v", 1), STEPS_FORMAT)
        return None if outdated else Change(fields | {"v": version})

    return await edit_own(store, job, decide) and not outdated


async def start_afresh(store: Store, job: LockedJob) -> bool:
    return await edit_own(store, job, lambda _: Change({"attempts": None, "losses": None}))


async def keep_joined(store: Store, job: LockedJob, ids: Sequence[ObjectId]) -> bool:
    """Add jobs to `parents`, which keeps them. The jobs of the option move to `after`."""

    def decide(document: Document) -> Change:
        parents = document.get("parents", [])
        after = document.get("after", parents)
        if len(parents := list(dict.fromkeys([*parents, *ids]))) > MAX_PARENTS:
            raise InvalidArguments(
                f"A pass joins at most {MAX_PARENTS:,} jobs, counting those in its after. "
                "Gather them in groups, with a job for each."
            )
        return Change({"after": after, "parents": parents})

    return await edit_own(store, job, decide)


async def lock_expiry(store: Store, job: LockedJob) -> datetime | None:
    """When the job's lock expires, or None if it is lost."""
    row = await store.jobs.find_one({"_id": job.id, "lockToken": job.token}, {"lockExpiresAt": 1})
    return row.get("lockExpiresAt") if row else None


async def prove_lock(store: Store, job: LockedJob, until: datetime) -> bool:
    """Renew the lock in a transaction, which then conflicts with any end of this lock."""
    mine = {"_id": job.id, "name": job.name, "lockToken": job.token}
    # The count makes sure that the write changes the document.
    change = {"$max": {"lockExpiresAt": until}, "$inc": {"commits": 1}}
    return bool(await store.jobs.update_many(mine, change, hint="_id_"))


async def read_pass(store: Store, prefix: str) -> list[Record]:
    return [_read(row) for row in await store.helper(HELPER).find(beginning_with(prefix))]


async def put(store: Store, records: Sequence[tuple[str, Record]]) -> list[Record]:
    """Store each record under its pass's prefix. Return the records that count. Safe to repeat."""
    steps, documents = store.helper(HELPER), [_document(*one) for one in records]
    counting = [record for _, record in records]
    if not (taken := await steps.insert_each(documents)):
        return counting
    replacing = [_replace_open(documents[n]) for n in taken]
    written = await steps.bulk(replacing)
    written.duplicates()
    if written.matched < len(taken):
        rows = await steps.find({"_id": {"$in": [documents[n]["_id"] for n in taken]}})
        stored = {row["_id"]: _read(row) for row in rows}
        for n in taken:
            counting[n] = stored.get(documents[n]["_id"], counting[n])
    return counting


async def put_in_transaction(store: Store, prefix: str, record: Record) -> bool:
    """Return False if the key has a finished record. The transaction is then aborted."""
    operation = _replace_open(_document(prefix, record), upsert=True)
    return not (await store.helper(HELPER).bulk([operation])).duplicates()


async def finished(store: Store, prefix: str, key: Key) -> Record | None:
    """The key's finished record. It is read by a write, so that no failover can undo it."""
    which = {"_id": f"{prefix}{key}", "finishedAt": {"$exists": True}}
    row = await store.helper(HELPER).update(which, {"$unset": {"until": 1}})
    return _read(row) if row else None


async def made_progress(store: Store, job: LockedJob) -> bool:
    """Whether a step has succeeded since the job was locked."""
    if job.scheduled_at not in passes_of(job.document) or not job.locked_at:
        return False
    which = beginning_with(f"{prefix_of(job.id, job.scheduled_at)}step:")
    which |= {"finishedAt": {"$gte": job.locked_at}, "error": None}
    return await store.helper(HELPER).find_one(which, {"_id": 1}) is not None


def current_prefix(job: Document) -> str | None:
    """The prefix of the job's current pass. For a schedule between two runs, that is the last."""
    passes, at = passes_of(job), job.get("scheduledAt")
    if job.get("type") == "single" and not has_been_tried(job) and job.get("state") != "running":
        at = passes[-1] if passes else None
    return prefix_of(job["_id"], at) if isinstance(at, datetime) and at in passes else None


async def steps_of(store: Store, job: Document) -> list[Step]:
    records = await read_pass(store, prefix) if (prefix := current_prefix(job)) else []
    return [as_step(record) for record in sorted(records, key=lambda one: one.position)]


def read_step(row: Document) -> Step:
    return as_step(_read(row))


async def delete_records(store: Store, jobs: Collection[ObjectId]) -> None:
    if jobs:
        deletions = [DeleteMany(beginning_with(f"{job}:")) for job in jobs]
        (await store.helper(HELPER).bulk(deletions)).duplicates()


def beginning_with(prefix: str) -> Document:
    """Each prefix ends in a colon, and a semicolon is the next character."""
    return {"_id": {"$gte": prefix, "$lt": f"{prefix[:-1]};"}}


def _replace_open(document: Document, *, upsert: bool = False) -> ReplaceOne[Document]:
    still_open = {"_id": document["_id"], "finishedAt": {"$exists": False}}
    return ReplaceOne(still_open, document, upsert=upsert)


def _document(prefix: str, record: Record) -> Document:
    return present(
        {
            "_id": f"{prefix}{record.key}",
            "kind": record.kind,
            "position": record.position,
            "startedAt": record.started_at,
            "finishedAt": record.finished_at,
            "value": record.value,
            "error": record.error,
            "until": record.until,
            "attempts": record.attempts or None,
            "signal": record.signal,
            "size": record.size or None,
        }
    )


def _read(row: Document) -> Record:
    _, _, kind, number, name = row["_id"].split(":", 4)
    return Record(
        Key(kind, name, int(number)),
        row["kind"],
        row["position"],
        row["startedAt"],
        row.get("finishedAt"),
        row.get("value"),
        row.get("error"),
        row.get("until"),
        row.get("attempts", 0),
        row.get("signal"),
        row.get("size", 0),
    )


def as_step(record: Record) -> Step:
    return Step(
        name=record.key.name,
        kind=record.kind,
        result=record.value.get("result") if record.value else None,
        error=record.error["text"] if record.error else None,
        started_at=record.started_at,
        finished_at=record.finished_at,
    )
