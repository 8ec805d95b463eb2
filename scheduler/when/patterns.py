"""Schedules that match the calendar and the wall clock, as cron lines and times of day do."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from scheduler.when.zones import SECOND, clock_change, first_instant, instants, wall_clock

LAST = -1
HOUR, DAY = 3600, 86_400  # in seconds
_MONDAY, _FRIDAY = 1, 5
_ONE_DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Days:
    """A set of dates, given by month, day of the month and weekday. Sunday is 0, as in cron.

    A negative day of the month counts from its end: -1, or LAST, is the last day.
    """

    months: frozenset[int] = frozenset(range(1, 13))
    monthdays: frozenset[int] = frozenset(range(1, 32))
    weekdays: frozenset[int] = frozenset(range(7))
    nth: frozenset[tuple[int, int]] = frozenset()  # (weekday, 1 to 5 or LAST) within its month
    either: bool = False  # a match of the day of the month or of the weekday is enough
    clamp: bool = False  # a month that is too short for the day uses its last day
    nearest: frozenset[int] = frozenset()  # days of the month that move off a weekend

    def first(self, day: date, until: date = date.max) -> date:
        """The first chosen date from this one on. Raises OverflowError if there is none."""
        while day <= until:
            length = monthrange(day.year, day.month)[1]
            if day.month in self.months:
                shift = day.isoweekday() - day.day
                for number in range(day.day, length + 1):
                    if self._includes(number, (number + shift) % 7, length):
                        return day.replace(day=number)
            day = day.replace(day=length) + _ONE_DAY
        raise OverflowError

    def _includes(self, number: int, weekday: int, length: int) -> bool:
        by_number = (
            number in self.monthdays
            or number - length - 1 in self.monthdays
            or (self.clamp and number == length and max(self.monthdays) > length)
            or (bool(self.nearest) and self._is_nearest(number, weekday, length))
        )
        by_weekday = (
            weekday in self.weekdays
            or (weekday, (number + 6) // 7) in self.nth
            or (number + 7 > length and (weekday, LAST) in self.nth)
        )
        return (by_number or by_weekday) if self.either else (by_number and by_weekday)

    def _is_nearest(self, number: int, weekday: int, length: int) -> bool:
        """Whether this is the day from Monday to Friday that is nearest to one of `nearest`.

        A day never moves out of its month: Saturday the 1st moves to Monday the 3rd.
        """
        sources = [number] if _MONDAY <= weekday <= _FRIDAY else []
        if weekday == _MONDAY:
            sources += [number - 1, 1] if number == 3 else [number - 1]
        elif weekday == _FRIDAY:
            sources += [number + 1, length] if number + 2 == length else [number + 1]
        return any(
            day in self.nearest or day - length - 1 in self.nearest
            for day in sources
            if 1 <= day <= length
        )


class WallTimes(ABC):
    """Turns wall-clock times into ticks. `Pattern` explains `real_time`."""

    __slots__ = ()
    real_time: bool

    def after(self, moment: datetime, zone: ZoneInfo) -> datetime:
        """The first tick later than a UTC moment. Raises OverflowError past the calendar's end."""
        moment = moment.replace(microsecond=0)
        if self.real_time:
            return self._first_shown(moment + SECOND, zone)
        wall = wall_clock(moment, zone)
        while True:
            wall = self._first_wall(wall + SECOND)
            if (tick := first_instant(wall, zone)) > moment:
                return tick

    def _first_shown(self, start: datetime, zone: ZoneInfo) -> datetime:
        """The first instant from `start` on at which the zone's clocks show a matching time."""
        while True:
            shown = wall_clock(start, zone)
            wall = self._first_wall(shown)
            again = instants(shown, zone)[1]
            if again > start:
                # The clocks are about to go back, and to show earlier times once more.
                change = clock_change(start, again, zone)
                if (tick := start + (wall - shown)) < change:
                    return tick
                start = change
                continue
            before, after = instants(wall, zone)
            if before <= after:
                return before if before >= start else after
            start = clock_change(after, before, zone)  # The clocks skip this time.

    @abstractmethod
    def _first_wall(self, start: datetime) -> datetime:
        """The first matching wall-clock time from `start` on, ignoring clock changes."""


@dataclass(frozen=True, slots=True)
class Pattern(WallTimes):
    """A schedule that ticks at chosen times of day on chosen dates.

    `hours`, `minutes` and `seconds` are in ascending order.

    `real_time` decides what happens when the clocks change. Say that they go back from 3:00 to
    2:00. A fixed time such as 2:30 ticks only the first time that the clocks show it. A pattern in
    real time, such as every 30 minutes, ticks at 2:30 both times. When the clocks go forward over a
    fixed time, it ticks at the change, and a pattern in real time skips it.
    """

    days: Days
    hours: tuple[int, ...]
    minutes: tuple[int, ...]
    seconds: tuple[int, ...]
    real_time: bool = False

    @classmethod
    def at(cls, clock: time, days: Days) -> "Pattern":
        return cls(days, (clock.hour,), (clock.minute,), (clock.second,))

    def _first_wall(self, start: datetime) -> datetime:
        day = self.days.first(start.date())
        if day == start.date():
            if clock := self._first_time(start.hour, start.minute, start.second):
                return datetime.combine(day, clock)
            day = self.days.first(day + _ONE_DAY)
        return datetime.combine(day, time(self.hours[0], self.minutes[0], self.seconds[0]))

    def _first_time(self, hour: int, minute: int, second: int) -> time | None:
        if hour in self.hours:
            if minute in self.minutes and second <= self.seconds[-1]:
                return time(hour, minute, _at_least(self.seconds, second))
            if minute < self.minutes[-1]:
                return time(hour, _at_least(self.minutes, minute + 1), self.seconds[0])
        if hour < self.hours[-1]:
            return time(_at_least(self.hours, hour + 1), self.minutes[0], self.seconds[0])
        return None


@dataclass(frozen=True, slots=True)
class AnyOf:
    """The ticks of several patterns. One pattern for "9:30 and 17:00" would also tick at 9:00."""

    patterns: tuple[Pattern, ...]

    def after(self, moment: datetime, zone: ZoneInfo) -> datetime:
        return min(pattern.after(moment, zone) for pattern in self.patterns)


def second_of_day(clock: time) -> int:
    return clock.hour * HOUR + clock.minute * 60 + clock.second


def _at_least(values: tuple[int, ...], least: int) -> int:
    return values[bisect_left(values, least)]
