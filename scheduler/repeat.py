"""A schedule's timing: which ticks it has, and which of them run."""

from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Literal

from scheduler.when import Timetable, parse_zone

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
