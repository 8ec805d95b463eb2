"""Keeps one document for each schedule, however many processes declare it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pymongo import InsertOne

from scheduler.model.job import UNFINISHED, State
from scheduler.model.outcome import Report, Skipped, Succeeded
from scheduler.model.recurring import Declaration
from scheduler.store.change import Change, end_fields
from scheduler.store.documents import new_id, read_locked, validated
from scheduler.store.edit import edit_documents
from scheduler.store.enqueue import add_once
from scheduler.store.mongo.driver import Document
from scheduler.store.recurring_rules import SCOPE, code_print, new_schedule, no_run_left, redeclare
from scheduler.store.release import Completion, plan_for
from scheduler.store.store import Store

_HISTORY = dict.fromkeys(("runs", "result", "checkpoint", "logs"), 0)


class Declared(NamedTuple):
    document: Document
    created: bool = False
    replaced_data: bool = False


async def declare(
    store: Store, schedule: Declaration, priority: int | None, *, in_code: bool = False
) -> Declared:
    identity = {"name": schedule.name, "key": schedule.key, "keyScope": SCOPE}

    def decide(job: Document) -> Change | None:
        return redeclare(job, schedule, priority, store.clock.now(), in_code=in_code)

    while True:
        if new := new_schedule(schedule, priority, store.clock.now()):
            new["_id"] = new_id(store.clock)
            if in_code:
                new["inCode"] = code_print(schedule, priority)
            stored = await add_once(store, new)
            if stored["_id"] == new["_id"]:
                return Declared(stored, created=True)
        else:
            stored = await store.jobs.find_one(identity) or _refuse_as_over(schedule)
        if not await edit_documents(store, [stored], decide):
            return Declared(stored)
        if edited := await store.jobs.find_one(identity):
            return Declared(edited, replaced_data=edited.get("data") != stored.get("data"))


async def declare_many(store: Store, schedules: Sequence[Declaration], priority: int | None) -> int:
    """Declare schedules of one name, and return how many are new."""
    by_key = {schedule.key: schedule for schedule in schedules}
    created = 0

    def decide(job: Document) -> Change | None:
        return redeclare(job, by_key[job["key"]], priority, now, in_code=False)

    while by_key:
        now = store.clock.now()
        which = {"name": schedules[0].name, "key": {"$in": list(by_key)}, "keyScope": SCOPE}
        stored = await store.jobs.find(which, _HISTORY)
        found = {job["key"] for job in stored}
        new: list[Document] = [
            {"_id": new_id(store.clock)}
            | (new_schedule(one, priority, now) or _refuse_as_over(one))
            for key, one in by_key.items()
            if key not in found
        ]
        await edit_documents(store, stored, decide, fields=_HISTORY)
        raced = (await store.jobs.bulk([InsertOne(job) for job in new])).duplicates() if new else []
        created += len(new) - len(raced)
        by_key = {key: by_key[key] for key in (new[index]["key"] for index in raced)}
    return created


async def keyless(store: Store, names: Sequence[str]) -> dict[str, Document]:
    """The schedules without a key, which are the ones that code can declare."""
    which = {"name": {"$in": names}, "key": "", "keyScope": SCOPE}
    return {job["name"]: job for job in await store.jobs.find(which, _HISTORY | {"data": 0})}


async def retire(store: Store, job: Document, keep: timedelta | None) -> None:
    """End a schedule that the code no longer declares. A run in progress finishes first."""

    def decide(job: Document) -> Change | None:
        if not job.get("inCode") or job.get("ending") or State(job["state"]).ended:
            return None
        if job["state"] == State.RUNNING:
            return Change({"retired": True, "ending": "retire"})
        ended = end_fields(job | {"retired": True}, State.CANCELLED, store.clock.now(), keep)
        return Change({"retired": True, **ended})

    await edit_documents(store, [job], decide)


def _refuse_as_over(schedule: Declaration) -> Document:
    raise no_run_left(schedule)


def later_runs(document: Document, at: datetime) -> Iterator[datetime]:
    """When the runs after the next or running one start, if all succeed at once."""
    document, first = validated(document)[0], True
    while document.get("state") in UNFINISHED:
        at = max(at, document.get("nextRunAt", at))
        job = read_locked({"lockedAt": at} | document)
        if not job.repeat or job.ending:
            return
        if not (first or job.skipped):
            yield at
        first = False
        report = Report(Skipped(), None, at) if job.skipped else Report(Succeeded(), at, at)
        document = plan_for(Completion(job, report, None), at).document
