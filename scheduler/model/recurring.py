"""The rules about a schedule's ticks, and the checks of a call to `every`.

A tick is a time at which a schedule is meant to run. `Timing` is a schedule as its caller wrote
it. `Repeat` is the same schedule with fixed dates: it says which ticks exist and which of them run.
The rules about a schedule's document are in store/recurring_rules.py.
"""

import hashlib
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from typing import Any, Literal, TypedDict, get_args

from scheduler.errors import InvalidSchedule
from scheduler.model.arguments import Payload
from scheduler.model.checks import Key, check_count, check_flag
from scheduler.model.clock import later
from scheduler.model.options import CommonOptions, Options, read_options
from scheduler.when import (
    DaysToSkip,
    Duration,
    Moment,
    SkipDays,
    Timetable,
    anchor_for,
    describe,
    parse_duration,
    parse_moment,
    parse_zone,
    schedule_text,
    zone_of,
)

Every = str | timedelta | int | float
Missed = Literal["once", "all", "skip"]

_MILLISECOND = timedelta(milliseconds=1)
# With missed="skip", a tick that is later than this does not run.
_TOO_LATE = timedelta(minutes=1)
# After this many skipped weekdays in a row, assume that all of the schedule's days are skipped.
_MAX_SKIPS = 400


@dataclass(frozen=True, slots=True)
class Repeat:
    """A schedule's ticks: its timetable, limited by its bounds and its skipped days."""

    timetable: Timetable
    start: datetime | None = None
    end: datetime | None = None
    times: int | None = None
    missed: Missed = "once"
    offset: timedelta = timedelta(0)
    """How long after each tick this key is due: its share of `spread`."""

    @property
    def skip_days(self) -> SkipDays:
        return self.timetable.skip_days

    def skipping(self, days: SkipDays) -> "Repeat":
        """The same schedule, in the same phase, with other skipped days."""
        return replace(self, timetable=replace(self.timetable, skip_days=days))

    def allows(self, tick: datetime, runs: int) -> bool:
        """Whether the tick is within the bounds, once the schedule has run `runs` times."""
        return (self.end is None or tick <= self.end) and (self.times is None or runs < self.times)

    def due_at(self, tick: datetime) -> datetime:
        """When the run for this tick is due."""
        return later(tick, self.offset)

    def after(self, moment: datetime, runs: int = 0) -> datetime | None:
        """The first tick after `moment`, or None if the schedule has no more ticks."""
        if self.start and moment < self.start:
            on_start = self.timetable.is_interval
            tick = self.start if on_start else self.timetable.after(self.start - _MILLISECOND)
        else:
            tick = self.timetable.after(moment)
        with suppress(OverflowError):  # The tick's day is outside the years 1 to 9999.
            skips = 0
            while tick and self.allows(tick, runs) and skips < _MAX_SKIPS:
                if not self._on_skipped_day(tick):
                    return tick
                skips = self._count_skip(skips, tick)
                tick = self.timetable.after(max(tick, self._midnight(tick, days=1) - _MILLISECOND))
        return None

    def due_times(self, moment: datetime, runs: int, count: int) -> list[datetime]:
        """When the runs of the first `count` ticks after `moment` are due."""
        ticks: list[datetime] = []
        while len(ticks) < count and (tick := self.after(moment, runs + len(ticks))):
            ticks.append(moment := tick)
        return [self.due_at(tick) for tick in ticks]

    def tick_to_run(self, oldest: datetime, now: datetime) -> datetime:
        """The tick that a run starting `now` stands for, given the oldest tick that has not run.

        An hourly schedule whose 9:00 tick has not run by 11:30 runs the 11:00 tick. With
        missed="all" it runs the 9:00 tick.
        """
        if self.missed == "all":
            return oldest
        bound = min(now - self.offset, self.end or now)
        skips = 0
        while skips < _MAX_SKIPS and (latest := self.timetable.latest(oldest, bound)) > oldest:
            if not self._on_skipped_day(latest):
                return latest
            skips = self._count_skip(skips, latest)
            bound = min(latest, self._midnight(latest)) - _MILLISECOND
        return oldest

    def is_too_late(self, tick: datetime, job_due_at: datetime, now: datetime) -> bool:
        """Whether missed="skip" drops the tick. A job that was moved counts from its new time."""
        return self.missed == "skip" and now - max(self.due_at(tick), job_due_at) > _TOO_LATE

    def in_words(self) -> str:
        """The schedule in plain English."""
        return describe(self.timetable, self.start, self.end, self.times, self.offset)

    def options(self, name: str, key: str) -> dict[str, Any]:
        """The options that are set, in forms that `every` takes, for this name and key."""
        options = {
            "start": self.start,
            "end": self.end,
            "times": self.times,
            "skip_days": self.skip_days.words(),
            "missed": None if self.missed == "once" else self.missed,
            "spread": self.offset and _spread_of(self.offset, _share(name, key)),
        }
        return {word: value for word, value in options.items() if value}

    def day_of(self, tick: datetime) -> date:
        """The tick's date in the schedule's zone."""
        return tick.astimezone(parse_zone(self.timetable.timezone)).date()

    def _on_skipped_day(self, tick: datetime) -> bool:
        return bool(self.skip_days) and self.day_of(tick) in self.skip_days

    def _count_skip(self, skips: int, tick: datetime) -> int:
        """Only weekdays can skip ticks for ever. A skipped date begins the count again."""
        return skips + 1 if self.day_of(tick).isoweekday() in self.skip_days.weekdays else 0

    def _midnight(self, tick: datetime, days: int = 0) -> datetime:
        day = self.day_of(tick) + timedelta(days)
        return datetime.combine(day, time(), parse_zone(self.timetable.timezone)).astimezone(UTC)


class RepeatOptions(TypedDict, total=False):
    """The options that decide which ticks a schedule has, and which of them run."""

    run_now: bool
    """Also run once when the schedule is first created."""
    missed: Missed
    """What to do with the ticks that passed during downtime or a long run.

    "once", the default, runs the latest tick. "all" runs each in order. "skip" runs the latest only
    if it is at most a minute late.
    """
    spread: Duration | None
    """Delay each key by its own fixed share of this duration, to spread the load."""
    start: Moment | None
    """No tick is earlier. An interval's first tick is `start`, or else one interval from now."""
    end: Moment | None
    """No tick is later."""
    times: int | None
    """The number of runs. It counts `run_now` and failed ticks, but not retries or `trigger`."""
    skip_days: DaysToSkip | None
    """Weekdays and up to 5,000 dates to leave out, in the schedule's zone, such as
    `["weekend", "2030-12-25", date(2031, 1, 1)]`. They are not business days."""


class ScheduleOptions(CommonOptions, RepeatOptions, total=False):
    """The options of `every_many`."""

    session: Any
    """A session of your MongoDB client, to write the schedule inside your transaction."""


class EveryOptions(ScheduleOptions, total=False):
    """The options of `every`."""

    key: Key | None
    """Tells the schedules of one name apart. There is one schedule for each name and key."""


@dataclass(frozen=True)
class Timing:
    """When a schedule runs, as its caller wrote it.

    `start` and `end` stay as written, so that a call with "in 1 hour" is still the same call
    tomorrow. The fingerprints are stored, and show what a later call has changed.
    """

    text: str
    timezone: str
    start: Moment | None
    end: Moment | None
    times: int | None
    skip_days: SkipDays
    spread: timedelta
    missed: Missed
    run_now: bool

    @cached_property
    def ticks_fingerprint(self) -> str:
        """Covers the options that decide the times of the ticks."""
        days = sorted(self.skip_days.weekdays)
        return _fingerprint(self.text, self.timezone.encode(), self.start, days)

    @cached_property
    def bounds_fingerprint(self) -> str:
        """Covers the options that keep the ticks, but change which of them run, or how late."""
        # With no dates, this is the fingerprint that version 0.1.0 stored.
        dates = sorted(self.skip_days.dates)
        return _fingerprint(self.end, self.times, self.missed, self.spread, *dates)

    @cached_property
    def end_fingerprint(self) -> str:
        return _fingerprint(self.end)

    def preview(self, after: Moment | None) -> tuple[Repeat, datetime]:
        """The schedule as if it were created at `after`, by default now, and that moment."""
        now = datetime.now(UTC)
        moment = parse_moment(now if after is None else after, now=now, timezone=self.timezone)
        return self.repeat(moment), moment

    def repeat(self, now: datetime) -> Repeat:
        """The schedule with fixed dates, for a call that is made `now`."""
        start, end = (
            None if moment is None else parse_moment(moment, now=now, timezone=self.timezone)
            for moment in (self.start, self.end)
        )
        anchor = anchor_for(self.text, start, now)
        timetable = Timetable(self.text, self.timezone, anchor, self.skip_days)
        return Repeat(timetable, start, end, self.times, self.missed)


@dataclass(frozen=True, slots=True)
class Declaration:
    """One checked call of `every`, or the `every=` of a definition."""

    name: str
    key: str
    payload: Payload
    options: Options
    timing: Timing

    @property
    def offset(self) -> timedelta:
        """This key's share of `spread`, which is the same in every process and release."""
        if not self.timing.spread:
            return self.timing.spread
        return _offset_of(self.timing.spread.total_seconds(), _share(self.name, self.key))


def _share(name: str, key: str) -> float:
    return int(_fingerprint(f"{name}\0{key}".encode()), 16) / 2**64


def _offset_of(spread: float, share: float) -> timedelta:
    return timedelta(milliseconds=int(spread * 1000 * share))


def _spread_of(offset: timedelta, share: float) -> float:
    """The roundest number of seconds that gives this offset. Only the offset is stored."""
    least = offset.total_seconds() / share
    rounded = (round(math.ceil(least / unit) * unit, 6) for unit in (3600, 60, 1, 0.001, 1e-6))
    return next((one for one in rounded if _offset_of(one, share) == offset), least)


def read_declaration(
    when: Every, name: str, payload: Payload, given: Mapping[str, Any], timezone: str
) -> Declaration:
    """Check the options in `given`. `timezone` applies unless they or `when` name a zone."""
    options = read_options(given, EveryOptions.__optional_keys__)
    given = {word: value for word, value in given.items() if value is not None}
    text = schedule_text(when)
    timing = Timing(
        text=text,
        timezone=zone_of(text, options.timezone, timezone),
        start=given.get("start"),
        end=given.get("end"),
        times=check_count(given["times"], "times") if "times" in given else None,
        skip_days=options.skip_days or SkipDays(),
        spread=parse_duration(given.get("spread", 0)),
        missed=given.get("missed", "once"),
        run_now=check_flag(given.get("run_now", False), "run_now"),
    )
    _check(timing)
    return Declaration(name, options.key or "", payload, options, timing)


def _check(timing: Timing) -> None:
    if timing.missed not in get_args(Missed):
        raise InvalidSchedule(f'missed is "once", "all" or "skip", not {timing.missed!r:.80}.')
    now = datetime.now(UTC)
    repeat = timing.repeat(now)
    # Refuse only what is wrong on every date. An `end` in the past is allowed, because a worker
    # that restarts after that date must still be able to import its jobs. The same holds
    # for a rule's UNTIL and COUNT, and for ticks whose weekday depends on today's.
    depends_on_date = repeat.timetable.ends or repeat.timetable.has_phase
    can_tell = not depends_on_date or len(timing.skip_days.weekdays) == 7
    if can_tell and replace(repeat, start=None, end=None).after(now) is None:
        raise InvalidSchedule(
            f'The schedule "{timing.text}" never fires in {timing.timezone}'
            + (": skip_days leaves out all of its days." if timing.skip_days else ".")
        )


def _fingerprint(*parts: object) -> str:
    return hashlib.blake2b("\0".join(map(_as_text, parts)).encode(), digest_size=8).hexdigest()


def _as_text(part: object) -> str:
    """Do not change this: fingerprints are stored, so every schedule's next tick would move."""
    match part:
        case datetime():
            return part.astimezone(UTC).isoformat()
        case str():
            return " ".join(part.lower().split())
        case bytes():
            return part.hex()
    return str(part)
