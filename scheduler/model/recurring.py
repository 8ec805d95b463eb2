"""One call of `every`, checked: a schedule as its caller wrote it."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from typing import Any, Literal, TypedDict, get_args

from scheduler.errors import InvalidSchedule
from scheduler.model.arguments import Payload
from scheduler.model.checks import Key, check_count, check_flag
from scheduler.model.options import CommonOptions, Options, read_options
from scheduler.when import (
    Duration,
    Moment,
    Timetable,
    parse_duration,
    parse_moment,
    parse_weekdays,
    parse_zone,
    schedule_text,
)

Every = str | timedelta | int | float
Missed = Literal["once", "all", "skip"]

_INSTANT = timedelta(milliseconds=1)
_TOO_LATE = timedelta(minutes=1)
# After this many skipped days in a row, a schedule is taken to have only such days.
_MAX_SKIPS = 400


@dataclass(frozen=True, slots=True)
class Repeat:
    timetable: Timetable
    start: datetime | None = None
    end: datetime | None = None
    times: int | None = None
    skip_days: frozenset[int] = frozenset()
    missed: Missed = "once"
    offset: timedelta = timedelta(0)
    """How long after each tick this key is due: its share of `spread`."""

    def allows(self, tick: datetime, runs: int) -> bool:
        """Whether the tick is within the bounds, once the schedule has run `runs` times."""
        return (self.end is None or tick <= self.end) and (self.times is None or runs < self.times)

    def after(self, moment: datetime, runs: int = 0) -> datetime | None:
        """The first tick after `moment`, if the schedule has one."""
        if self.start and moment < self.start:
            on_start = self.timetable.is_interval
            tick = self.start if on_start else self.timetable.after(self.start - _INSTANT)
        else:
            tick = self.timetable.after(moment)
        for _ in range(_MAX_SKIPS):
            if tick is None or not self.allows(tick, runs):
                break
            if not self._on_skipped_day(tick):
                return tick
            tick = self.timetable.after(max(tick, self._midnight(tick, days=1) - _INSTANT))
        return None

    def tick_to_run(self, tick: datetime, now: datetime) -> datetime:
        """The tick that a run starting `now` stands for, when `tick` is the oldest one owed."""
        if self.missed == "all":
            return tick
        bound = min(now - self.offset, self.end or now)
        while (latest := self.timetable.latest(tick, bound)) > tick:
            if not self._on_skipped_day(latest):
                return latest
            bound = min(latest, self._midnight(latest)) - _INSTANT
        return tick

    def drops(self, due: datetime, now: datetime) -> bool:
        return self.missed == "skip" and now - due > _TOO_LATE

    def _on_skipped_day(self, tick: datetime) -> bool:
        if not self.skip_days:
            return False
        return tick.astimezone(parse_zone(self.timetable.timezone)).isoweekday() in self.skip_days

    def _midnight(self, tick: datetime, days: int = 0) -> datetime:
        zone = parse_zone(self.timetable.timezone)
        day = tick.astimezone(zone).date() + timedelta(days)
        return datetime.combine(day, time(), zone).astimezone(UTC)


class RepeatOptions(TypedDict, total=False):
    """What shapes a schedule's ticks."""

    run_now: bool
    missed: Missed
    spread: Duration | None
    start: Moment | None
    end: Moment | None
    times: int | None
    skip_days: str | Collection[str] | None


class ScheduleOptions(CommonOptions, RepeatOptions, total=False):
    """What `every_many` takes."""

    session: Any


class EveryOptions(ScheduleOptions, total=False):
    """What `every` takes."""

    key: Key | None


@dataclass(frozen=True)
class Timing:
    """`start` and `end` stay as written, so that "in 1 hour" is the same call tomorrow."""

    text: str
    timezone: str
    start: Moment | None
    end: Moment | None
    times: int | None
    skip_days: frozenset[int]
    spread: timedelta
    missed: Missed
    run_now: bool

    @cached_property
    def ticks_print(self) -> str:
        """Changes when the ticks move."""
        days = sorted(self.skip_days)
        return _fingerprint(self.text, self.timezone.encode(), self.start, days)

    @cached_property
    def bounds_print(self) -> str:
        """Changes when the ticks stay, but others of them run."""
        return _fingerprint(self.end, self.times, self.missed, self.spread)

    @cached_property
    def end_print(self) -> str:
        return _fingerprint(self.end)

    def repeat(self, now: datetime) -> Repeat:
        """The schedule, if it is declared `now`."""
        start, end = (
            None if moment is None else parse_moment(moment, now=now, timezone=self.timezone)
            for moment in (self.start, self.end)
        )
        timetable = Timetable(self.text, self.timezone, start or now)
        return Repeat(timetable, start, end, self.times, self.skip_days, self.missed)


@dataclass(frozen=True, slots=True)
class Declaration:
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
        share = int(_fingerprint(f"{self.name}\0{self.key}".encode()), 16) / 2**64
        return timedelta(milliseconds=int(self.timing.spread.total_seconds() * 1000 * share))


def read_declaration(
    when: Every, name: str, payload: Payload, given: Mapping[str, Any], timezone: str
) -> Declaration:
    options = read_options(given, EveryOptions.__optional_keys__)
    given = {word: value for word, value in given.items() if value is not None}
    timing = Timing(
        text=schedule_text(when),
        timezone=options.timezone or timezone,
        start=given.get("start"),
        end=given.get("end"),
        times=check_count(given["times"], "times") if "times" in given else None,
        skip_days=parse_weekdays(given["skip_days"]) if "skip_days" in given else frozenset(),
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
    # Only what is wrong on any day: a worker that restarts must be able to import its jobs.
    by_calendar = not repeat.timetable.is_interval or len(timing.skip_days) == 7
    if by_calendar and replace(repeat, start=None, end=None).after(now) is None:
        raise InvalidSchedule(
            f'The schedule "{timing.text}" never fires in {timing.timezone}'
            + (": skip_days leaves out all of its days." if timing.skip_days else ".")
        )


def _fingerprint(*parts: object) -> str:
    return hashlib.blake2b("\0".join(map(_spelt, parts)).encode(), digest_size=8).hexdigest()


def _spelt(part: object) -> str:
    """Fingerprints are stored, so a change here moves every schedule's next tick."""
    match part:
        case datetime():
            return part.astimezone(UTC).isoformat()
        case str():
            return " ".join(part.lower().split())
        case bytes():
            return part.hex()
    return str(part)
