"""What a declaration means for a schedule's document. Decisions only: `declare` writes them."""

from dataclasses import replace
from datetime import datetime
from functools import lru_cache

import bson

from scheduler.clock import later
from scheduler.codec import BSON
from scheduler.declaration import Declaration, Timing
from scheduler.job import State
from scheduler.repeat import Repeat
from scheduler.store.change import RUN_FIELDS, Change, present
from scheduler.store.documents import read_locked, sound
from scheduler.store.driver import Document
from scheduler.store.enqueue import option_fields, template

SCOPE = "schedule"


def code_print(schedule: Declaration, priority: int | None) -> str:
    """Tells one version of the code's declaration from another."""
    return f"{schedule.timing.ticks_print}-{schedule.timing.bounds_print}-{priority}"


def new_schedule(schedule: Declaration, priority: int | None, now: datetime) -> Document | None:
    """The document without its id, or None if the schedule has no run left."""
    timing = schedule.timing
    repeat, tick = _beginning(timing, now)
    if tick is None:
        return None
    document = template(
        schedule.name, schedule.options, priority, now, later(tick, schedule.offset)
    )
    document |= {"type": "single", "key": schedule.key, "keyScope": SCOPE, "data": schedule.data}
    document |= {**_repeat_fields(schedule, repeat), "tickAt": tick}
    if timing.run_now:
        document |= {"nextRunAt": now, "scheduledAt": now, "extra": True, "runCount": 1}
    return document


def redeclare(
    job: Document, schedule: Declaration, priority: int | None, now: datetime, *, in_code: bool
) -> Change | None:
    retired = bool(job.get("retired"))
    cancelled = bool(job.get("ending")) or job.get("state") == State.CANCELLED
    if in_code and cancelled and not retired:
        return None
    wanted = {"data": schedule.data, **option_fields(schedule.options, priority)}
    wanted["inCode"] = code_print(schedule, priority) if in_code else None
    fields = {key: value for key, value in wanted.items() if _differ(job.get(key), value)}
    timing, stored = schedule.timing, sound(job)[0].get("repeat", {})
    afresh = (cancelled and not retired) or job.get("state") == State.FAILED
    if afresh or stored.get("ticks") != timing.ticks_print:
        repeat, tick = _beginning(timing, now)
        fields |= {**_repeat_fields(schedule, repeat), "runCount": None}
        fields |= _move_tick(job, tick, schedule, now)
    elif retired or stored.get("bounds") != timing.bounds_print:
        fields |= _rebound(job, schedule, now)
    return Change(fields) if fields else None


def _rebound(job: Document, schedule: Declaration, now: datetime) -> Document:
    """New bounds on the same ticks."""
    current, bounds = read_locked(job), schedule.timing.repeat(now)
    repeat = replace(
        current.repeat or bounds, end=bounds.end, times=bounds.times, missed=bounds.missed
    )
    fields = _repeat_fields(schedule, repeat)
    live = job["state"] in (State.QUEUED, State.RUNNING) and not job.get("retired")
    if live and current.tick and repeat.allows(current.tick, current.run_count):
        return fields
    return fields | _move_tick(job, repeat.after(now, current.run_count), schedule, now)


def _move_tick(
    job: Document, tick: datetime | None, schedule: Declaration, now: datetime
) -> Document:
    """A run that is under way or due still happens, beside the new ticks."""
    fields: Document = dict.fromkeys(("ending", "movedTo", "retired", "expiresAt"))
    fields["tickAt"] = tick
    current = read_locked({"lockedAt": now} | job)
    due = "scheduledAt" in job or (current.due_at <= now and not current.skipped)
    if job["state"] == State.RUNNING or (
        job["state"] == State.QUEUED and due and not job.get("disabled")
    ):
        return fields | {"extra": True, "scheduledAt": current.scheduled_at}
    if tick is None:
        return fields | RUN_FIELDS | {"state": "succeeded"}
    return fields | RUN_FIELDS | {"state": "queued", "nextRunAt": later(tick, schedule.offset)}


@lru_cache(maxsize=256)
def _beginning(timing: Timing, now: datetime) -> tuple[Repeat, datetime | None]:
    """Cached, because a bulk call asks the same for each key."""
    repeat = timing.repeat(now)
    return repeat, repeat.after(now)


def _repeat_fields(schedule: Declaration, repeat: Repeat) -> Document:
    timing = schedule.timing
    stored = {
        "ticks": timing.ticks_print,
        "bounds": timing.bounds_print,
        "anchor": repeat.timetable.anchor,
        "start": repeat.start,
        "end": repeat.end,
        "times": repeat.times,
        "skipDays": sorted(repeat.skip_days) or None,
        "missed": None if repeat.missed == "once" else repeat.missed,
        "offset": schedule.offset.total_seconds() or None,
    }
    return {
        "repeatInterval": timing.text,
        "repeatTimezone": timing.timezone,
        "repeat": present(stored),
    }


def _differ(stored: object, wanted: object) -> bool:
    """By their bytes, since 1 equals True and a NaN does not equal itself."""
    if stored is None or wanted is None:
        return stored is not wanted
    return len({bson.encode({"": value}, codec_options=BSON) for value in (stored, wanted)}) > 1
