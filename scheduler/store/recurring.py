"""Writes and reads schedules. Each has one document, however many processes declare it.

What each write changes is decided in recurring_rules.py.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pymongo import InsertOne

from scheduler.model.job import UNFINISHED, Job
from scheduler.model.outcome import Report, Skipped, Succeeded
from scheduler.model.recurring import Declaration
from scheduler.model.selector import Selector
from scheduler.store import definitions
from scheduler.store import recurring_rules as rules
from scheduler.store.change import Change
from scheduler.store.documents import new_ids, read_job, read_locked, validated
from scheduler.store.edit import edit, edit_documents
from scheduler.store.enqueue import add_once
from scheduler.store.mongo.driver import Document
from scheduler.store.release import Completion, plan_for
from scheduler.store.store import Store

_WITHOUT_HISTORY = dict.fromkeys(("runs", "result", "checkpoint", "logs"), 0)


class Declared(NamedTuple):
    """A schedule's document after `declare`, and what the call did to it."""

    document: Document
    created: bool = False
    edited: bool = False
    replaced_data: bool = False


class StoredSchedule(NamedTuple):
    """What a worker compares with the `every=` of a definition."""

    version: str | None
    """The version of the code that declared the schedule. None if a call of `every` did."""
    retired: bool
    unfinished: bool
    document: Document
    """Only for `retire`, which must notice a change since this read."""


async def declare(
    store: Store,
    schedule: Declaration,
    priority: int | None,
    *,
    in_code: bool = False,
    check: Callable[[Job], None] | None = None,
) -> Declared:
    """Create the schedule, or update it. `in_code` means that a definition declares it.

    `check` gets an existing schedule exactly as it would be edited, and may raise to leave it.
    """
    identity = {"name": schedule.name, "key": schedule.key, "keyScope": rules.SCOPE}

    def decide(job: Document) -> Change | None:
        if check:
            check(read_job(job))
        return rules.redeclare(job, schedule, priority, store.clock.now(), in_code=in_code)

    while True:
        if new := rules.new_schedule(schedule, priority, store.clock.now()):
            new["_id"] = next(new_ids(store.clock, 1))
            if in_code:
                new["inCode"] = rules.code_version(schedule, priority)
            stored = await add_once(store, new)
            if stored["_id"] == new["_id"]:
                return Declared(stored, created=True)
        elif existing := await store.jobs.find_one(identity):
            stored = existing
        else:
            raise rules.no_run_left(schedule)
        if not await edit_documents(store, [stored], decide):
            return Declared(stored)
        if priority is None:
            await definitions.recheck_priority(store, schedule.name, [stored])
        # If the job was removed in the meantime, the loop creates it again.
        if edited := await store.jobs.find_one(identity):
            replaced_data = edited.get("data") != stored.get("data")
            return Declared(edited, edited=True, replaced_data=replaced_data)


async def declare_many(store: Store, schedules: Sequence[Declaration], priority: int | None) -> int:
    """Declare schedules of one name, and return how many are new."""
    by_key = {schedule.key: schedule for schedule in schedules}
    created = 0

    def decide(job: Document) -> Change | None:
        return rules.redeclare(job, by_key[job["key"]], priority, now, in_code=False)

    while by_key:
        now = store.clock.now()
        which = {"name": schedules[0].name, "key": {"$in": list(by_key)}, "keyScope": rules.SCOPE}
        stored = await store.jobs.find(which, _WITHOUT_HISTORY)
        found = {job["key"] for job in stored}
        missing = [one for key, one in by_key.items() if key not in found]
        new: list[Document] = []
        for id, one in zip(new_ids(store.clock, len(missing)), missing, strict=True):
            if not (document := rules.new_schedule(one, priority, now)):
                raise rules.no_run_left(one)
            new.append({"_id": id} | document)
        edited = await edit_documents(store, stored, decide, fields=_WITHOUT_HISTORY)
        if edited and priority is None:
            await definitions.recheck_priority(store, schedules[0].name, stored)
        # Another process may insert some of these keys first. The next round edits those.
        raced = (await store.jobs.bulk([InsertOne(job) for job in new])).duplicates() if new else []
        created += len(new) - len(raced)
        by_key = {key: by_key[key] for key in (new[index]["key"] for index in raced)}
    return created


async def trigger(store: Store, selector: Selector) -> int:
    """Give each selected schedule one extra run, and return how many schedules got one."""

    def decide(job: Document) -> Change | None:
        now = store.clock.now()
        fields = None if job.get("ending") else rules.extra_run(job, now, now)
        return Change(fields) if fields else None

    return await edit(store, selector, UNFINISHED, decide, {"type": "single"})


async def retire(store: Store, schedule: StoredSchedule, keep: timedelta | None) -> None:
    now = store.clock.now()
    await edit_documents(store, [schedule.document], lambda job: rules.retire(job, now, keep))


async def keyless(store: Store, names: Sequence[str]) -> dict[str, StoredSchedule]:
    """The schedules without a key, by name. A definition can only declare such a schedule."""
    which = {"name": {"$in": names}, "key": "", "keyScope": rules.SCOPE}
    return {
        str(job["name"]): StoredSchedule(
            version=str(job["inCode"]) if "inCode" in job else None,
            retired=bool(job.get("retired")),
            unfinished=job.get("state") in UNFINISHED,
            document=job,
        )
        for job in await store.jobs.find(which, _WITHOUT_HISTORY | {"data": 0})
    }


def later_runs(document: Document, at: datetime) -> Iterator[datetime]:
    """The start times of the runs after the next or current one, if each run succeeds at once.

    This applies the real release rules to a copy of the document, so it always agrees with them.
    """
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
