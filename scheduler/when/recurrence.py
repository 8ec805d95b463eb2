"""The ticks of an RFC 5545 rule.

dateutil finds the dates that match a rule's parts, for one year in each call. Left to iterate over
a whole rule, it would begin at the rule's start, however long ago, and would search until the year
9999 in a single call if nothing matched. So INTERVAL is applied here: the periods (days, weeks and
so on) are numbered, and every n-th number is kept.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import MAXYEAR, date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby, product
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

from scheduler.when.durations import MAX_YEARS
from scheduler.when.patterns import DAY, HOUR, WallTimes, second_of_day
from scheduler.when.skip_days import SkipDays
from scheduler.when.zones import SECOND, first_instant, wall_clock

Unit: TypeAlias = Literal["second", "minute", "hour", "day", "week", "month", "quarter", "year"]

SECONDS_IN = {"second": 1, "minute": 60, "hour": HOUR, "day": DAY}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_MILLISECOND = timedelta(milliseconds=1)
_EARLY = date(1, 1, 3)  # Its midnight is within the calendar in every zone.


@dataclass(frozen=True, slots=True)
class Dates:
    """The parts of a rule that choose dates. A date must match each part that is not empty.

    A negative number counts from the end. Sunday is 0, as in cron.
    """

    months: tuple[int, ...] = ()
    weeks: tuple[int, ...] = ()
    yeardays: tuple[int, ...] = ()
    monthdays: tuple[int, ...] = ()
    weekdays: tuple[tuple[int, int], ...] = ()  # (weekday, n): the n-th one, or each one for 0
    nth_in_year: bool = False  # n counts within the year, not within the month
    week_start: int = 1
    clamp: bool = False  # a month that is too short for the day uses its last day

    @property
    def names_days(self) -> bool:
        return bool(self.weeks or self.yeardays or self.monthdays or self.weekdays)


@dataclass(frozen=True, slots=True)
class Recurrence:
    """A rule as it was written: it ticks in every `interval`-th `unit`.

    A datetime with no zone is a time on the clocks of the schedule's zone.
    """

    unit: Unit
    interval: int = 1
    dates: Dates = Dates()
    hours: tuple[int, ...] = ()
    minutes: tuple[int, ...] = ()
    seconds: tuple[int, ...] = ()
    positions: tuple[int, ...] = ()  # BYSETPOS: which of each period's matches are kept
    clocks: tuple[time, ...] = ()  # a phrase's times of day; `positions` then counts days
    business: bool = False  # the days in `skip_days` do not match
    start: datetime | None = None
    until: datetime | None = None
    count: int | None = None
    excluded: frozenset[date | datetime] = frozenset()

    @property
    def is_bare(self) -> bool:
        """Whether it has no BY part, so that its start gives both the day and the time."""
        times = self.hours or self.minutes or self.seconds or self.clocks
        return not (times or self.dates.months or self.dates.names_days)

    @property
    def has_phase(self) -> bool:
        lacks_day = self.unit not in SECONDS_IN and not self.dates.names_days
        return not self.start and bool(self.interval > 1 or self.count or self.is_bare or lacks_day)

    def period(self, day: date, second: int = 0) -> int:
        """The number of the `unit` in which this time lies."""
        if self.unit in SECONDS_IN:
            return (day.toordinal() * DAY + second) // SECONDS_IN[self.unit]
        if self.unit == "week":
            return (day.toordinal() - self.dates.week_start) // 7
        return (day.year * 12 + day.month - 1) // _MONTHS_IN[self.unit]

    def after(
        self, moment: datetime, zone: ZoneInfo, anchor: datetime, skip_days: SkipDays
    ) -> datetime:
        """The first tick later than a UTC moment. Raises OverflowError if there is none."""
        series = self._series(zone, anchor, skip_days)
        while True:
            tick = series.after(max(moment, series.first - _MILLISECOND), zone)
            if series.last and tick > series.last:
                raise OverflowError
            if not self.excluded:
                return tick
            day = wall_clock(tick, zone).date()
            if day in self.excluded:
                midnight = datetime.combine(day + timedelta(days=1), time())
                moment = max(tick, first_instant(midnight, zone) - SECOND)
            elif tick in series.excluded:
                moment = tick
            else:
                return tick

    def completed(
        self, zone: ZoneInfo, anchor: datetime, skip_days: SkipDays
    ) -> tuple["Recurrence", bool, datetime | None]:
        """The rule with all parts filled in, its `real_time`, and its first tick if it has one."""
        series, first = replace(self, count=None)._series(zone, anchor, skip_days), None
        if self.start or self.has_phase:
            since = series.first if self.start else anchor
            with suppress(OverflowError):
                first = series.after(since - _MILLISECOND, zone)
        if first and series.last and first > series.last:
            first = None
        return replace(series.rule, count=self.count), series.real_time, first

    def outlasts_limit(self, zone: ZoneInfo, anchor: datetime) -> bool:
        """Whether COUNT is not reached within MAX_YEARS."""
        return bool(self.count) and self._series(zone, anchor, SkipDays()).last is None

    def _series(self, zone: ZoneInfo, anchor: datetime, skip_days: SkipDays) -> "_Series":
        # What the rule does not use is left out of the cache's key, so that jobs share an entry.
        return _series(
            self, zone, anchor if self.has_phase else None, skip_days if self.business else None
        )


@dataclass(frozen=True, slots=True)
class _Series(WallTimes):
    """A rule with every missing part filled in. Times of day are in seconds from midnight."""

    rule: Recurrence
    skip_days: SkipDays | None
    real_time: bool
    first: datetime
    phase: int = 0  # the number of a period that ticks
    last: datetime | None = None
    excluded: frozenset[datetime] = frozenset()

    def _first_wall(self, start: datetime) -> datetime:
        today = start.date()
        for day, times in self._days(today):
            if day >= today:
                index = bisect_left(times, second_of_day(start.time())) if day == today else 0
                if index < len(times):
                    return datetime.combine(day, time()) + times[index] * SECOND
        raise OverflowError

    def _days(self, today: date) -> Iterator[tuple[date, Sequence[int]]]:
        """The dates and their times, from `today` or from the start of its period."""
        rule = self.rule
        if rule.unit in SECONDS_IN:
            by_phase = _times_by_phase(
                SECONDS_IN[rule.unit], rule.interval, *_time_parts(rule), rule.positions
            )
            for day in self._dates(today) if by_phase else ():
                if times := by_phase.get((self.phase - rule.period(day)) % rule.interval):
                    yield day, times
            return
        times = _times_by_phase(DAY, 1, *_time_parts(rule), ())[0]
        since = self._period_start(today) if rule.positions else today
        for period, group in groupby(self._dates(since), rule.period):
            if (period - self.phase) % rule.interval:
                continue
            if not rule.positions:
                yield from ((day, times) for day in group)
                continue
            days = list(group)
            if rule.clocks:
                yield from ((days[at], times) for at in _indexes(rule.positions, len(days)))
            else:
                for at in _indexes(rule.positions, len(days) * len(times)):
                    yield days[at // len(times)], [times[at % len(times)]]

    def _period_start(self, day: date) -> date:
        rule = self.rule
        if rule.unit == "week":
            return date.fromordinal(max(1, rule.period(day) * 7 + rule.dates.week_start))
        year, month = divmod(rule.period(day) * _MONTHS_IN[rule.unit], 12)
        return date(year, month + 1, 1)

    def _dates(self, start: date) -> Iterator[date]:
        for year in range(start.year, min(start.year + MAX_YEARS, MAXYEAR) + 1):
            days = _dates_in(year, self.rule.dates)
            for day in days[bisect_left(days, start) :]:
                if not (self.skip_days and day in self.skip_days):
                    yield day


@lru_cache(maxsize=4096)
def _series(
    rule: Recurrence, zone: ZoneInfo, anchor: datetime | None, skip_days: SkipDays | None
) -> _Series:
    # With neither DTSTART nor an anchor, the rule has always been ticking.
    start = rule.start or (wall_clock(anchor, zone) if anchor else datetime.combine(_EARLY, time()))
    first = anchor or first_instant(start, zone)
    series = _Series(_completed(rule, start), skip_days, _follows_real_time(rule), first)
    if rule.interval > 1 and not (rule.start or rule.is_bare):
        # "Every other Friday" begins with the coming Friday, even if this week's has passed.
        # Holidays are left out of this, so that a change to them does not move the phase.
        each = replace(series, rule=replace(series.rule, interval=1), skip_days=None)
        if rule.unit == "year" and rule.dates.clamp:  # February 29 counts from a leap year.
            each = replace(each, rule=replace(each.rule, dates=replace(rule.dates, clamp=False)))
        start = each._first_wall((start - _MILLISECOND).replace(microsecond=0) + SECOND)
    series = replace(
        series,
        phase=rule.period(start.date(), second_of_day(start.time())),
        last=rule.until and _instant(rule.until, zone),
        excluded=frozenset(_instant(at, zone) for at in rule.excluded if isinstance(at, datetime)),
    )
    return replace(series, last=_last_tick(series, rule.count, zone)) if rule.count else series


def _last_tick(series: _Series, count: int, zone: ZoneInfo) -> datetime | None:
    tick = series.first - _MILLISECOND
    for _ in range(count):
        tick = series.after(tick, zone)
        if tick.year > series.first.year + MAX_YEARS:
            return None
    return tick


def _completed(rule: Recurrence, start: datetime) -> Recurrence:
    """Take the day and the time that a rule does not name from its start."""
    dates = rule.dates
    if rule.unit == "week" and not dates.names_days:
        dates = replace(dates, weekdays=((start.isoweekday() % 7, 0),))
    elif rule.unit in _MONTHS_IN and not dates.names_days:
        months = dates.months or ((start.month,) if rule.unit == "year" else ())
        # Without DTSTART, the day of a deployment must not decide that some months are left out.
        dates = replace(dates, months=months, monthdays=(start.day,), clamp=not rule.start)
    clock = start.time() if rule.start or rule.is_bare else time()
    size = SECONDS_IN.get(rule.unit, DAY)
    return replace(
        rule,
        dates=dates,
        hours=rule.hours or ((clock.hour,) if size > HOUR else tuple(range(24))),
        minutes=rule.minutes or ((clock.minute,) if size > 60 else tuple(range(60))),
        seconds=rule.seconds or ((clock.second,) if size > 1 else tuple(range(60))),
    )


def _follows_real_time(rule: Recurrence) -> bool:
    """As in a cron line: it does if the hour or the minute is left open, and no tick is rare."""
    size = SECONDS_IN.get(rule.unit, DAY)
    return size * rule.interval <= HOUR and not (rule.hours and (rule.minutes or size == HOUR))


@lru_cache(maxsize=1024)
def _dates_in(year: int, dates: Dates) -> tuple[date, ...]:
    from dateutil import rrule  # Slow to import, and many programs have no rule.

    weekdays = [rrule.weekday((day - 1) % 7, n or None) for day, n in dates.weekdays]
    found: set[date] = set()
    # In "MO,1FR" either weekday is enough, but dateutil would ask for both.
    for _, alike in groupby(weekdays or rrule.weekdays, lambda weekday: weekday.n is None):
        matches = rrule.rrule(
            rrule.YEARLY,
            date(year, 1, 1),
            interval=MAXYEAR,  # The next period is past the calendar, which ends the search.
            wkst=(dates.week_start - 1) % 7,
            bymonth=dates.months or (None if dates.nth_in_year else range(1, 13)),
            byweekno=dates.weeks or None,
            byyearday=dates.yeardays or None,
            bymonthday=(*dates.monthdays, -1) if dates.clamp else dates.monthdays or None,
            byweekday=list(alike),
        )
        found.update(match.date() for match in matches)
    if dates.clamp and -1 not in dates.monthdays:
        found = {day for day in found if day.day <= max(dates.monthdays)}
    return tuple(sorted(found))


def _time_parts(rule: Recurrence) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    if rule.clocks:
        return (0,), (0,), tuple(sorted(set(map(second_of_day, rule.clocks))))
    return rule.hours, rule.minutes, rule.seconds


@lru_cache(maxsize=128)
def _times_by_phase(
    size: int,
    interval: int,
    hours: tuple[int, ...],
    minutes: tuple[int, ...],
    seconds: tuple[int, ...],
    positions: tuple[int, ...],
) -> dict[int, list[int]]:
    """A day's times, by the number of the day's first period that ticks. A period has `size` s.

    Every 5 hours, a day whose first tick is in hour 1 also ticks in the hours 6, 11, 16 and 21.
    """
    times = (h * HOUR + m * 60 + s for h, m, s in product(hours, minutes, seconds))
    by_phase: dict[int, list[int]] = {}
    kept: list[int] | None = None
    for period, group in groupby(times, lambda second: second // size):
        matches = list(group)
        if positions:
            # Each period has the same number of matches.
            kept = kept or _indexes(positions, len(matches))
            if not kept:
                break
            matches = [matches[at] for at in kept]
        by_phase.setdefault(period % interval, []).extend(matches)
    return by_phase


def _indexes(positions: tuple[int, ...], length: int) -> list[int]:
    return sorted({n - 1 if n > 0 else length + n for n in positions if abs(n) <= length})


def _instant(moment: datetime, zone: ZoneInfo) -> datetime:
    return moment if moment.tzinfo else first_instant(moment, zone)
