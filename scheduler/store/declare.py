"""Keeps one document for each schedule, however many processes declare it."""

from contextlib import suppress
from datetime import datetime

from scheduler.codec import as_read
from scheduler.declaration import Declaration
from scheduler.errors import InvalidSchedule
from scheduler.job import State
from scheduler.store.change import RUN_FIELDS, Change
from scheduler.store.documents import read_locked
from scheduler.store.driver import Document, Duplicate
from scheduler.store.edit import edit_documents
from scheduler.store.enqueue import new_job, option_fields, template
from scheduler.store.store import Store


async def declare(
    store: Store, schedule: Declaration, priority: int | None, *, in_code: bool = False
) -> tuple[Document, bool]:
    """Return the schedule's document, and whether this call created it."""
    identity = {"name": schedule.name, "key": schedule.key, "keyScope": "schedule"}
    while True:
        now = store.clock.now()
        new = new_job(store, template(schedule.name, schedule.options, priority, now, now), {})
        new |= {"type": "single", "data": schedule.data, **identity, **_timing(schedule, now)}
        new["nextRunAt"] = new["tickAt"]
        stored = None
        with suppress(Duplicate):
            stored = await store.jobs.update(identity, {"$setOnInsert": new}, upsert=True)
        if stored is None:
            continue
        if stored["_id"] == new["_id"]:
            return stored, True

        def decide(job: Document) -> Change | None:
            return _redeclare(job, schedule, priority, in_code, store.clock.now())

        if await edit_documents(store, [stored], decide):
            stored = await store.jobs.find_one(identity)
        if stored:
            return stored, False


def _timing(schedule: Declaration, now: datetime) -> Document:
    repeat = schedule.repeat(now)
    if (tick := repeat.after(now)) is None:
        raise InvalidSchedule(f'The schedule "{schedule.text}" has no run left.')
    return {
        "repeatInterval": schedule.text,
        "repeatTimezone": schedule.timezone,
        "repeat": {"fingerprint": schedule.timing, "anchor": repeat.timetable.anchor},
        "tickAt": tick,
    }


def _redeclare(
    job: Document, schedule: Declaration, priority: int | None, in_code: bool, now: datetime
) -> Change | None:
    wanted = {"data": schedule.data, **option_fields(schedule.options, priority)}
    stored = as_read(wanted)
    fields = {key: value for key, value in wanted.items() if job.get(key) != stored[key]}
    retimed = job.get("repeat", {}).get("fingerprint") != schedule.timing
    cancelled = job["state"] == State.CANCELLED or job.get("ending")
    if cancelled and in_code:
        return None
    if cancelled or retimed or job["state"] == State.FAILED:
        fields |= _timing(schedule, now)
        fields |= _restart(job, fields["tickAt"], now)
    return Change(fields) if fields else None


def _restart(job: Document, tick: datetime, now: datetime) -> Document:
    """A run that is under way or due still happens, beside the new ticks."""
    running = job["state"] == State.RUNNING
    owed = job["state"] == State.QUEUED and (job["nextRunAt"] <= now or "scheduledAt" in job)
    if running or (owed and not job.get("disabled")):
        current = read_locked({"lockedAt": now} | job)
        return {"extra": True, "scheduledAt": current.scheduled_at, "ending": None, "movedTo": None}
    return {**RUN_FIELDS, "state": "queued", "nextRunAt": tick, "expiresAt": None}
