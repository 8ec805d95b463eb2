"""What declaring a schedule again means for the document that it already has."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache

from scheduler.errors import InvalidSchedule, Refused
from scheduler.model.clock import later
from scheduler.model.codec import as_bytes
from scheduler.model.job import State
from scheduler.model.recurring import Declaration, Repeat, Timing
from scheduler.store.change import RUN_FIELDS, Change, present
from scheduler.store.documents import newer_format, read_locked, validated
from scheduler.store.enqueue import option_fields, payload_fields, template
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


# A schedule that is back within this time was between two workers, and owes its ticks.
_DEPLOY = timedelta(hours=1)


def redeclare(
    job: Document, schedule: Declaration, priority: int | None, now: datetime, *, in_code: bool
) -> Change | None:
    retired = bool(job.get("retired"))
    cancelled = not retired and (bool(job.get("ending")) or job.get("state") == State.CANCELLED)
    if in_code and (cancelled or newer_format(job)):
        return None
    if version := newer_format(job):
        raise Refused(
            f'The schedule of "{schedule.name}" is stored in format {version}, so only a newer '
            "version of the scheduler can declare it again."
        )
    wanted = {"shapes": None, **payload_fields(schedule.payload)}
    wanted |= option_fields(schedule.options, priority)
    wanted["inCode"] = code_print(schedule, priority) if in_code else None
    fields = {key: value for key, value in wanted.items() if _differ(job.get(key), value)}
    timing, stored = schedule.timing, validated(job)[0].get("repeat", {})
    if cancelled or job.get("state") == State.FAILED or stored.get("ticks") != timing.ticks_print:
        fields |= _begin_afresh(job, schedule, now, in_code)
    elif retired or stored.get("bounds") != timing.bounds_print:
        fields |= _rebound(job, schedule, now)
    return Change(fields) if fields else None


def _begin_afresh(job: Document, schedule: Declaration, now: datetime, in_code: bool) -> Document:
    repeat, tick = beginning(schedule.timing, now)
    if tick is None and not in_code:
        raise no_run_left(schedule)
    fields = {**repeat_fields(schedule, repeat), "runCount": None}
    if job.get("ending") in ("cancel", "remove"):
        fields["stop"] = True  # The run stays cancelled.
    if job.get("ending") == "remove":
        fields["disabled"] = None
    return fields | _move_tick(job, replace(repeat, offset=schedule.offset), tick, now)


def _rebound(job: Document, schedule: Declaration, now: datetime) -> Document:
    """The same ticks, with new bounds or after a retirement."""
    current, asked = read_locked(job), schedule.timing.repeat(now)
    old = current.repeat or asked
    end = old.end if job["repeat"].get("endAs") == schedule.timing.end_print else asked.end
    repeat = replace(old, end=end, times=asked.times, missed=asked.missed, offset=schedule.offset)
    fields, tick, runs = repeat_fields(schedule, repeat), current.tick, current.run_count
    allowed = tick is not None and repeat.allows(tick, runs)
    if job["state"] == State.RUNNING and (tick or not current.extra):
        # The run keeps the tick that it began with, whatever `missed` says now.
        return fields | {"scheduledAt": current.scheduled_at, "ending": None, "retired": None}
    if job["state"] == State.QUEUED and tick and allowed:
        on_its_tick = "scheduledAt" not in job and current.due_at == later(tick, old.offset)
        return fields | {"nextRunAt": later(tick, repeat.offset)} if on_its_tick else fields
    if job.get("retired") and tick and allowed and now - job.get("lastFinishedAt", now) < _DEPLOY:
        ran = job.get("lastTickAt")
        following = repeat.after(ran, runs) if ran and ran >= tick else tick
    else:
        following = repeat.after(max(now, job.get("lastTickAt", now)), runs)
    return fields | _move_tick(job, repeat, following, now, keep_due=False)


def _move_tick(
    job: Document, repeat: Repeat, tick: datetime | None, now: datetime, *, keep_due: bool = True
) -> Document:
    """A run that is under way or due still happens, beside the new ticks."""
    current = read_locked({"lockedAt": now} | job)
    due = keep_due and min(current.due_at, current.tick or now) <= now and not current.skipped
    owed = job["state"] == State.RUNNING or (
        job["state"] == State.QUEUED and (due or "scheduledAt" in job) and not job.get("disabled")
    )
    if tick and tick in (job.get("lastTickAt"), owed and current.scheduled_at):
        tick = repeat.after(tick)  # It was rescheduled, and has run early.
    fields: Document = dict.fromkeys(("ending", "movedTo", "tickDueAt", "retired", "expiresAt"))
    fields["tickAt"] = tick
    if owed:
        return fields | {"extra": True, "scheduledAt": current.scheduled_at}
    if tick is None:
        return fields | RUN_FIELDS | {"state": "succeeded"}
    return fields | RUN_FIELDS | {"state": "queued", "nextRunAt": later(tick, repeat.offset)}


def _differ(stored: object, wanted: object) -> bool:
    if stored is None or wanted is None:
        return stored is not wanted
    return as_bytes(stored) != as_bytes(wanted)
