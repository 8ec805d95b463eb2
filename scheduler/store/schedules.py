"""The document of a new schedule."""

from datetime import datetime
from functools import lru_cache

from scheduler.errors import InvalidSchedule
from scheduler.model.clock import later
from scheduler.model.recurring import Declaration, Timing
from scheduler.repeat import Repeat
from scheduler.store.change import present
from scheduler.store.enqueue import payload_fields, template
from scheduler.store.mongo.driver import Document

SCOPE = "schedule"


def code_print(schedule: Declaration, priority: int | None) -> str:
    """Tells one version of the code's declaration from another."""
    return f"{schedule.timing.ticks_print}-{schedule.timing.bounds_print}-{priority}"


def new_schedule(schedule: Declaration, priority: int | None, now: datetime) -> Document | None:
    """The document without its id, or None if the schedule has no run left."""
    timing = schedule.timing
    repeat, tick = beginning(timing, now)
    if tick is None:
        return None
    document = template(
        schedule.name, schedule.options, priority, now, later(tick, schedule.offset)
    )
    document |= {"type": "single", "key": schedule.key, "keyScope": SCOPE}
    document |= payload_fields(schedule.payload)
    document |= {**repeat_fields(schedule, repeat), "tickAt": tick}
    if timing.run_now:
        document |= {"nextRunAt": now, "scheduledAt": now, "extra": True, "runCount": 1}
    return document


@lru_cache(maxsize=256)
def beginning(timing: Timing, now: datetime) -> tuple[Repeat, datetime | None]:
    """Cached, because a bulk call asks the same for each key."""
    repeat = timing.repeat(now)
    return repeat, repeat.after(now)


def repeat_fields(schedule: Declaration, repeat: Repeat) -> Document:
    timing = schedule.timing
    stored = {
        "ticks": timing.ticks_print,
        "bounds": timing.bounds_print,
        "endAs": timing.end_print if repeat.end else None,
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


def no_run_left(schedule: Declaration) -> InvalidSchedule:
    timing = schedule.timing
    why = "between its start and its end" if timing.end else "that skip_days does not leave out"
    return InvalidSchedule(f'The schedule "{timing.text}" has no run {why}.')
