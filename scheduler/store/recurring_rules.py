"""The rules about a schedule's document. They decide which fields change, and do no I/O.

A schedule is one document that is queued again after each run. `tickAt` is its oldest tick that has
not run. An extra run, such as one from `trigger`, uses up no tick: it sets `extra`, and `tickAt`
still runs after it. The rules about the ticks themselves are in model/recurring.py.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from scheduler.errors import InvalidArguments, InvalidSchedule, Refused
from scheduler.model.arguments import Payload
from scheduler.model.clock import later
from scheduler.model.job import UNFINISHED, State
from scheduler.model.recurring import Declaration, Repeat, Timing, read_declaration
from scheduler.model.skip_changes import next_tick
from scheduler.store.change import Change, differing, end_fields, new_pass_fields, present
from scheduler.store.documents import (
    SKIP_DATES_FORMAT,
    has_been_tried,
    new_pass_at,
    newer_format,
    passes_of,
    read_locked,
    validated,
    wait_of,
)
from scheduler.store.enqueue import option_fields, payload_fields, template
from scheduler.store.mongo.driver import Document

SCOPE = "schedule"
"""The `keyScope` of every schedule."""

# A schedule that is declared again within this time of being retired was only missing during a
# deploy, so the ticks that it missed still count.
_LONGEST_DEPLOY = timedelta(hours=1)


def new_schedule(schedule: Declaration, priority: int | None, now: datetime) -> Document | None:
    """The document of a new schedule without its id, or None if the schedule has no run left."""
    repeat, tick = _first_tick(schedule.timing, now)
    if tick is None:
        return None
    due_at = later(tick, schedule.offset)
    document = template(schedule.name, schedule.options, priority, now, due_at)
    document |= {"type": "single", "key": schedule.key, "keyScope": SCOPE}
    document |= payload_fields(schedule.payload) | {"v": _format_of(schedule)}
    document |= {**repeat_fields(schedule, repeat), "tickAt": tick}
    if schedule.timing.run_now:
        document |= {**_extra_run_now(now, now), "runCount": 1}
    return document


def _format_of(schedule: Declaration) -> int:
    """An older worker would not see the skipped dates, and would run the schedule on them."""
    return SKIP_DATES_FORMAT if schedule.timing.skip_days.dates else schedule.payload.format


@lru_cache(maxsize=256)
def _first_tick(timing: Timing, now: datetime) -> tuple[Repeat, datetime | None]:
    """Cached, because `every_many` asks the same question for each key."""
    repeat = timing.repeat(now)
    return repeat, repeat.after(now)


def repeat_fields(schedule: Declaration, repeat: Repeat) -> Document:
    """The stored form of a schedule, which `documents.read_repeat` reads."""
    timing = schedule.timing
    stored = {
        "ticks": timing.ticks_fingerprint,
        "bounds": timing.bounds_fingerprint,
        "endAs": timing.end_fingerprint if repeat.end else None,
        "anchor": repeat.timetable.anchor,
        "start": repeat.start,
        "end": repeat.end,
        "times": repeat.times,
        "skipDays": sorted(repeat.skip_days.weekdays) or None,
        "skipDates": " ".join(map(str, sorted(repeat.skip_days.dates))) or None,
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
    if not (timing.end or timing.skip_days):
        why = f"left: it has had its {timing.times:,} already" if timing.times else "left"
    return InvalidSchedule(f'The schedule "{timing.text}" has no run {why}.')


def code_version(schedule: Declaration, priority: int | None) -> str:
    """Identifies one version of a schedule that a definition declares. It is stored as `inCode`."""
    return f"{schedule.timing.ticks_fingerprint}-{schedule.timing.bounds_fingerprint}-{priority}"


def redeclare(
    stored: Document, schedule: Declaration, priority: int | None, now: datetime, *, in_code: bool
) -> Change | None:
    """What declaring an existing schedule changes, or None if it changes nothing.

    `in_code` means that a worker declares it for a definition. That never undoes a user's cancel,
    while a call of `every` does.
    """
    job = validated(stored)[0]
    retired = bool(job.get("retired"))
    cancelled = not retired and (bool(job.get("ending")) or job.get("state") == State.CANCELLED)
    if in_code and (cancelled or newer_format(stored)):
        return None
    if version := newer_format(stored):
        raise Refused(
            f'The schedule of "{schedule.name}" is stored in format {version}, so only a newer '
            "version of the scheduler can declare it again."
        )
    wanted = {"shapes": None, **payload_fields(schedule.payload), "v": _format_of(schedule)}
    if "passes" in job:  # Its records need this format.
        wanted["v"] = max(job.get("v", 1), _format_of(schedule))
    wanted |= option_fields(schedule.options, priority)
    wanted["inCode"] = code_version(schedule, priority) if in_code else None
    fields = differing(wanted, stored)
    timing, fingerprints = schedule.timing, job.get("repeat", {})
    stopped = cancelled or job.get("state") == State.FAILED
    same_ticks = fingerprints.get("ticks") == timing.ticks_fingerprint
    same_bounds = fingerprints.get("bounds") == timing.bounds_fingerprint
    if stopped or retired or not (same_ticks and same_bounds):
        old = _with_same_timing(job, timing)
        if cancelled or not (old or (same_ticks and not stopped)):
            fields |= _restart_ticks(job, schedule, old, now, in_code)
        else:
            fields |= _change_bounds(job, schedule, now)
            skips_changed = old and old.skip_days != timing.skip_days
            ends = fields.get("state") == State.SUCCEEDED != job.get("state")
            if skips_changed and ends and not in_code:
                raise no_run_left(schedule)
    return Change(fields) if fields else None


def _with_same_timing(job: Document, timing: Timing) -> Repeat | None:
    """The stored schedule, if it was declared with this text, zone and `start`."""
    if not (old := read_locked(job).repeat):
        return None
    fingerprint = replace(timing, skip_days=old.skip_days).ticks_fingerprint
    return old if job["repeat"].get("ticks") == fingerprint else None


def retime(job: Document, changes: Mapping[str, Any], now: datetime) -> Document:
    """What `update` changes in a schedule's timing. Unlike a new declaration, it keeps the rest.

    So the count of runs stays, and the phase stays unless `every` or `start` changes.
    """
    if not (old := read_locked(job).repeat):
        raise InvalidArguments(
            f"Job {job['_id']} is not a schedule, so it has no {next(iter(changes))}. "
            "To move a one-off job, reschedule it."
        )
    name, key, timetable = job["name"], job.get("key", ""), old.timetable
    given = {**old.options(name, key), **changes}
    text = given.pop("every", timetable.text)
    schedule = read_declaration(text, name, Payload({}), given, timetable.timezone)
    schedule = replace(schedule, key=key)
    repeat = replace(schedule.timing.repeat(now), offset=schedule.offset)
    if (repeat.timetable.text, repeat.start) == (timetable.text, old.start):
        repeat = replace(repeat, timetable=replace(repeat.timetable, anchor=timetable.anchor))
    if repeat == old:
        return {}
    tick = repeat.after(now, job.get("runCount", 0))
    if tick is None and job["state"] != State.RUNNING:
        raise no_run_left(schedule)
    fields = repeat_fields(schedule, repeat)
    if repeat.skip_days.dates:
        fields["v"] = SKIP_DATES_FORMAT
    if job["state"] == State.FAILED or job.get("ending"):
        return fields  # It stays stopped.
    if (repeat.skipping(old.skip_days).timetable, repeat.start) != (timetable, old.start):
        return fields | _set_next_tick(job, repeat, tick, now)
    if repeat.skip_days.weekdays == old.skip_days.weekdays:
        fields["repeat"]["ticks"] = job["repeat"].get("ticks")
    return _change_bounds(job, schedule, now) | fields


def _restart_ticks(
    job: Document, schedule: Declaration, old: Repeat | None, now: datetime, in_code: bool
) -> Document:
    """Count the ticks and the runs from `now`, as for a new schedule.

    `old` is the stored schedule, if it has the same timing. "Every other friday" keeps its weeks.
    """
    repeat, tick = _first_tick(schedule.timing, now)
    if old and old.timetable.has_phase and not old.timetable.is_interval:
        repeat = replace(repeat, start=old.start, timetable=old.timetable)
        repeat = repeat.skipping(schedule.timing.skip_days)
        tick = repeat.after(now)
    if tick is None and not in_code:
        raise no_run_left(schedule)
    fields = {**repeat_fields(schedule, repeat), "runCount": None}
    if job.get("ending") in ("cancel", "remove"):
        fields["stop"] = True  # The schedule continues, but the cancelled run must still stop.
    if job.get("ending") == "remove" or job.get("removing"):
        fields |= {"disabled": None, "removing": None}
    return fields | _set_next_tick(job, replace(repeat, offset=schedule.offset), tick, now)


def _change_bounds(job: Document, schedule: Declaration, now: datetime) -> Document:
    """Apply a new `end`, `times`, `missed`, `spread` or `skip_days`, or bring a schedule back.

    The times of the ticks and the count of runs stay. A running job only gets the new values, and
    its release chooses the next tick. A queued job keeps its tick if the new bounds allow that
    tick. Any other schedule continues with its first tick after now, or ends if it has none. The
    exception is a schedule that was retired during a deploy, or that an older worker has failed:
    it continues where it stopped.

    For example, an hourly schedule with times=2 ran at 9:00 and 10:00, and has ended. At 12:30 it
    is declared with times=3. It runs once more, at 13:00.
    """
    current, asked = read_locked(job), schedule.timing.repeat(now)
    old = current.repeat or asked
    # An unchanged relative end, such as "in 1 week", keeps the moment that it first meant.
    end = old.end if job["repeat"].get("endAs") == schedule.timing.end_fingerprint else asked.end
    repeat = replace(old, end=end, times=asked.times, missed=asked.missed, offset=schedule.offset)
    repeat = repeat.skipping(asked.skip_days)
    fields, tick, runs = repeat_fields(schedule, repeat), current.tick, current.run_count
    last_tick = job.get("lastTickAt")
    if tick and repeat.skip_days != old.skip_days:
        moved = next_tick(old, repeat, tick, last_tick, now)
        if moved != tick:
            moved = moved if moved and repeat.allows(moved, runs) else None
            return fields | _set_next_tick(job, repeat, moved, now)
    if _in_progress(job) and (tick or not current.extra):
        # The run keeps the tick that it began with, even if `missed` has changed.
        return fields | {"scheduledAt": current.scheduled_at, "ending": None, "retired": None}
    allowed = tick is not None and repeat.allows(tick, runs)
    if job.get("state") == State.QUEUED and tick and allowed:
        # A new spread does not move a retry, or a job that the user has rescheduled.
        on_its_tick = not has_been_tried(job) and current.due_at == old.due_at(tick)
        return fields | {"nextRunAt": repeat.due_at(tick)} if on_its_tick else fields
    just_retired = job.get("retired") and now - job.get("lastFinishedAt", now) < _LONGEST_DEPLOY
    if (just_retired or job.get("state") == State.FAILED) and tick and allowed:
        following = repeat.after(last_tick, runs) if last_tick and last_tick >= tick else tick
    else:
        following = repeat.after(max(now, last_tick or now), runs)
    return fields | _set_next_tick(job, repeat, following, now, keep_due_run=False)


def _set_next_tick(
    job: Document,
    repeat: Repeat,
    tick: datetime | None,
    now: datetime,
    *,
    keep_due_run: bool = True,
) -> Document:
    """Make `tick` the schedule's next tick, without losing a pending run of the old schedule.

    A run is pending if it is in progress, waits for a retry or, with `keep_due_run`, is due. It
    becomes an extra run, and `tick` follows it. With no pending run, the job is queued for `tick`,
    or ends if `tick` is None.

    For example, a daily 9:00 schedule is changed to 17:00 at 9:05, before any worker has started
    the 9:00 run. That run still happens, and the next one is at 17:00.
    """
    current, state = read_locked({"lockedAt": now} | job), job.get("state")
    due = keep_due_run and min(current.due_at, current.tick or now) <= now and not current.skipped
    pending = _in_progress(job) or (
        state == State.QUEUED and (due or has_been_tried(job)) and not job.get("disabled")
    )
    if tick and tick in (job.get("lastTickAt"), pending and current.scheduled_at):
        tick = repeat.after(tick)  # The user moved this tick's run earlier. Do not run it twice.
    fields: Document = dict.fromkeys(("ending", "movedTo", "tickDueAt", "retired", "expiresAt"))
    fields["tickAt"] = tick
    if pending:
        return fields | {"extra": True, "scheduledAt": current.scheduled_at}
    if tick is None:
        return fields | new_pass_fields(job) | {"state": "succeeded"}
    return fields | new_pass_fields(job) | {"state": "queued", "nextRunAt": repeat.due_at(tick)}


def _in_progress(job: Document) -> bool:
    """Whether a run has begun and not ended: it is running, or its workflow waits."""
    return job.get("state") == State.RUNNING or wait_of(job) is not None


def retire(job: Document, now: datetime, keep: timedelta | None) -> Change | None:
    """End a schedule that the code does not declare any more. A run in progress finishes first."""
    if not job.get("inCode") or job.get("ending") or job.get("state") not in UNFINISHED:
        return None
    if job.get("scheduledAt") in passes_of(job):
        # A workflow may need several more runs. It goes on as an extra run with no tick after it.
        last = {"retired": True, "extra": True, **dict.fromkeys(("tickAt", "triggeredAt"))}
        return None if job.get("retired") else Change(last)
    if job["state"] == State.RUNNING:
        return Change({"retired": True, "ending": "retire"})
    ended = end_fields(job | {"retired": True}, State.CANCELLED, now, keep)
    return Change({"retired": True, **ended})


def extra_run(job: Document, stands_for: datetime, now: datetime) -> Document | None:
    """Add a run that uses up no tick. None if such a run already waits for the current one."""
    if "triggeredAt" in job:
        return None
    if _in_progress(job):
        return {"triggeredAt": stands_for}
    current = read_locked(job)
    if has_been_tried(job) or current.due_at <= now:  # The pending run goes first.
        return {"triggeredAt": stands_for, "nextRunAt": min(current.due_at, now)}
    # The extra run takes over `nextRunAt`, so remember it if the user has rescheduled the tick.
    usual = current.tick and current.repeat and current.repeat.due_at(current.tick)
    moved_to = None if current.due_at == usual else current.due_at
    return {**_extra_run_now(stands_for, now), "tickDueAt": moved_to}


def last_run(job: Document, stands_for: datetime, now: datetime) -> Document:
    """Give a schedule that has ended one extra run, with no tick after it."""
    queued = {"state": "queued", "tickAt": None}
    return new_pass_fields(job) | queued | _extra_run_now(stands_for, now)


def _extra_run_now(stands_for: datetime, now: datetime) -> Document:
    return {"nextRunAt": now, "scheduledAt": stands_for, "extra": True}


def retry_schedule(job: Document, repeat: Repeat, now: datetime, restart: bool) -> Document | None:
    """What `retry` changes: a stopped schedule resumes, and any other repeats its failed tick."""
    job = validated(job)[0]
    if job["state"] in (State.CANCELLED, State.FAILED):
        # A schedule fails if a worker cannot read it. The tick that it had then has not run.
        owed = job["state"] == State.FAILED and job.get("tickAt")
        since = min(now, owed - timedelta(milliseconds=1)) if owed else now
        tick = repeat.after(max(since, job.get("lastTickAt", since)), job.get("runCount", 0))
        resumed = {**new_pass_fields(job), "state": "queued", "tickAt": tick, "retired": None}
        return resumed | {"nextRunAt": repeat.due_at(tick)} if tick else None
    if job["state"] == State.QUEUED and job.get("attempts"):  # It already waits for a retry.
        anew = {"scheduledAt": new_pass_at(job, job.get("scheduledAt", now))}
        kept = {"extra": job.get("extra")}
        return {"nextRunAt": now, **(new_pass_fields(job) | kept | anew if restart else {})}
    if (failed := job.get("failedTickAt")) is None:
        return None
    failed = new_pass_at(job, failed) if restart else failed
    if job["state"] == State.SUCCEEDED:
        return last_run(job, failed, now)
    return extra_run(job, failed, now)
