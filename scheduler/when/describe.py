"""Says a schedule back in English, from its parsed form, so that a user can see a misreading."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import product
from typing import TypeVar
from zoneinfo import ZoneInfo

from scheduler.when import wording
from scheduler.when.durations import Span, write_elapsed
from scheduler.when.patterns import DAY, HOUR, AnyOf, Days, Pattern, second_of_day
from scheduler.when.recurrence import SECONDS_IN, Dates, Recurrence
from scheduler.when.timetable import Timetable
from scheduler.when.windows import Window
from scheduler.when.wording import counted, every, listed, numbered
from scheduler.when.zones import SECOND, clock_change, parse_zone, wall_clock

D = TypeVar("D", bound=date)

MAX_DATES = 5
"""A longer list of dates ends with the number of the others."""
_EVERY_DAY = "every day"
_ANY_MONTH = "the month"
_MONDAY_TO_FRIDAY = {1, 2, 3, 4, 5}
_REAL_TIME = "but a clock change may repeat or skip a tick"


def describe(
    timetable: Timetable,
    start: datetime | None = None,
    end: datetime | None = None,
    times: int | None = None,
    delay: timedelta = timedelta(0),
) -> str:
    """A schedule in one sentence, such as "At 09:00 on Monday to Friday (Europe/Berlin)"."""
    form, zone, anchor = timetable.form, parse_zone(timetable.timezone), timetable.anchor
    if isinstance(form, Span):
        origin = "starting" if start == anchor else "counted from"
        parts = [every(_length(form)), f"{origin} {_moment(anchor, zone)}"]
        start = None if start == anchor else start
    elif isinstance(form, Recurrence):
        rule, real_time, first = form.completed(zone, anchor, timetable.skip_days)
        parts = list(_rule(rule, real_time, first, timetable))
        start = None if start and first and start <= first else start
    else:
        parts = [_calendar(form, _changing_hours(zone, anchor.year))]
    if skip := timetable.skip_days:
        days = listed([*wording.weekday_names(skip.weekdays), *_some(skip.dates, str)])
        business = isinstance(form, Recurrence) and form.business
        parts.append(f"not counting {days}" if business else f"except on {days}")
    if start:
        parts.append(f"not before {_moment(start, zone)}")
    if end:
        parts.append(f"not after {_moment(end, zone)}")
    if times:
        parts.append(f"for {counted(times, 'run')} in all")
    if delay:
        parts.append(f"delayed by {write_elapsed(delay)}")
    text = ", ".join(parts)
    return f"{text[0].upper()}{text[1:]} ({_zone_name(zone)})"


def _length(span: Span) -> str:
    months = (span.months, "month") if span.months % 12 else (span.months // 12, "year")
    days = (span.days, "day") if span.days % 7 else (span.days // 7, "week")
    parts = [counted(count, unit) for count, unit in (months, days) if count]
    return " ".join([*parts, write_elapsed(span.elapsed)]).strip()


@lru_cache(maxsize=4096)
def _calendar(form: Pattern | AnyOf | Window, changing: frozenset[int]) -> str:
    ticks = form.patterns if isinstance(form, Window) else form
    patterns = ticks.patterns if isinstance(ticks, AnyOf) else (ticks,)
    # The patterns of one schedule differ only in their times.
    days, real_time = patterns[0].days, patterns[0].real_time
    times = sorted({at for one in patterns for at in _times(one.hours, one.minutes, one.seconds)})
    words = wording.times_of_day(times, real_time)
    past_midnight = isinstance(form, Window) and form.end and form.end < form.start
    if isinstance(form, Window) and past_midnight and not wording.repeats_hourly(times):
        first = second_of_day(form.start)
        last = max(times, key=lambda at: (at - first) % DAY)
        step = every(write_elapsed(form.step))
        words = f"{step} from {wording.clock(first)} to {wording.clock(last)}"
    return _on_days(words, _days(days)) + _note(times, real_time, changing)


def _on_days(times: str, days: str) -> str:
    endless = days == _EVERY_DAY and times.endswith(("every hour", "on the clock"))
    return times if endless else f"{times} {days}"


def _note(times: Sequence[int], real_time: bool, changing: frozenset[int]) -> str:
    """What a clock change does, where the words for the times do not show it."""
    affected = real_time and any(at // HOUR in changing for at in times)
    return f", {_REAL_TIME}" if affected and not wording.repeats_hourly(times) else ""


def _days(days: Days) -> str:
    any_number = days.monthdays >= Days().monthdays
    any_weekday = days.weekdays >= Days().weekdays
    month = wording.month_names(days.months) if len(days.months) < 12 else _ANY_MONTH
    in_months = "" if month == _ANY_MONTH else f" in {month}"
    if (any_number or any_weekday) if days.either else (any_number and any_weekday):
        return _EVERY_DAY + in_months
    plain, nth = wording.weekday_names(days.weekdays), wording.nth_weekdays(days.nth, month)
    numbers = [wording.monthdays(days.monthdays, days.clamp, month)] if days.monthdays else []
    if days.nearest:
        numbers.append(f"the weekday nearest to {wording.monthdays(days.nearest, month=month)}")
    on_numbers = f"on {' and on '.join(numbers)}"
    if any_weekday or not (plain or nth):
        return on_numbers
    if numbers and not (any_number or days.either):
        return f"{on_numbers} if that is {listed([*plain, *nth], 'or')}"
    on_weekdays = f"on {' and on '.join([listed(plain) + in_months, *nth] if plain else nth)}"
    return f"{on_numbers} and also {on_weekdays}" if numbers and days.either else on_weekdays


def _rule(
    rule: Recurrence, real_time: bool, first: datetime | None, timetable: Timetable
) -> Iterator[str]:
    zone = parse_zone(timetable.timezone)
    yield _rule_ticks(rule, real_time, _changing_hours(zone, timetable.anchor.year))
    counts_weeks = rule.unit == "week" and (rule.interval > 1 or rule.positions)
    if rule.dates.week_start != 1 and (counts_weeks or rule.dates.weeks):
        yield f"in weeks that start on {wording.day_name(rule.dates.week_start)}"
    if first:
        yield f"starting {_moment(first, zone)}"
    if rule.count:
        yield f"for {counted(rule.count, 'tick')}"
    if rule.until:
        yield f"until {_moment(rule.until, zone)}"
    if rule.excluded:
        yield f"leaving out {listed(_some(rule.excluded, lambda at: _moment(at, zone)))}"


@lru_cache(maxsize=4096)
def _rule_ticks(rule: Recurrence, real_time: bool, changing: frozenset[int]) -> str:
    if rule.clocks:
        times = sorted(map(second_of_day, rule.clocks))
    else:
        times = _times(rule.hours, rule.minutes, rule.seconds)
    period = every(counted(rule.interval, rule.unit))
    days, kept = _dates(rule.dates, rule.business), rule.positions
    if kept and (rule.clocks or len(times) == 1) and (chosen := _nth_day(rule)):
        days, kept = chosen, ()
    if rule.interval == 1:
        text = _on_days(wording.times_of_day(times, real_time), days)
    elif SECONDS_IN.get(rule.unit, DAY) < DAY:
        text = ", ".join([period, *_time_limits(rule), *[days] * (days != _EVERY_DAY)])
    elif days == _EVERY_DAY and rule.unit == "day":
        text = f"{wording.times_of_day(times)} {period}"
    else:
        text = f"{wording.times_of_day(times)} {days}, {period}"
    if kept:
        text += f", but only {wording.positions(kept)} of these in each {rule.unit}"
    return text + _note(times, real_time, changing)


def _time_limits(rule: Recurrence) -> Iterator[str]:
    """The times of a rule that counts hours, minutes or seconds."""
    fields = (("hour", rule.hours, 24), ("minute", rule.minutes, 60), ("second", rule.seconds, 60))
    for unit, values, size in fields:
        if SECONDS_IN[unit] >= SECONDS_IN[rule.unit]:
            if len(values) < size:
                yield f"only in {numbered(unit, values)}"
        elif values != (0,):
            yield f"at {numbered(unit, values)}"


def _nth_day(rule: Recurrence) -> str | None:
    """Write "on the last business day of the month", if the positions count one kind of day."""
    dates = rule.dates
    weekdays = {day for day, _ in dates.weekdays}
    if rule.unit in SECONDS_IN or dates != Dates(
        months=dates.months if rule.unit == "month" else (),
        weekdays=tuple((day, 0) for day, _ in dates.weekdays),
        nth_in_year=dates.nth_in_year,
        week_start=dates.week_start,
    ):
        return None
    if weekdays == _MONDAY_TO_FRIDAY:
        kind = "business day" if rule.business else "weekday"
    elif len(weekdays) in (1, 7):
        kind = "day" if len(weekdays) == 7 else wording.day_name(*weekdays)
    else:
        return None
    period = wording.month_names(dates.months) if dates.months else f"the {rule.unit}"
    return f"on {wording.positions(rule.positions)} {kind} of {period}"


def _dates(dates: Dates, business: bool) -> str:
    """A date must match every part of a rule."""
    plain = {day for day, n in dates.weekdays if not n}
    nth = [(day, n) for day, n in dates.weekdays if n]
    weekdays = ["business days"] if business else wording.weekday_names(plain)
    month = wording.month_names(dates.months) if dates.months else _ANY_MONTH
    weekdays += wording.nth_weekdays(nth, "the year" if dates.nth_in_year else month)
    limits = [wording.monthdays(dates.monthdays, dates.clamp, month)] if dates.monthdays else []
    if dates.yeardays:
        limits.append(f"{wording.positions(dates.yeardays)} day of the year")
    if weekdays and len(plain) < 7:
        limits.append(listed(weekdays, "or" if limits else "and"))
    text = f"on {' if that is '.join(limits)}" if limits else _EVERY_DAY
    if dates.weeks:
        text += f" in {wording.positions(dates.weeks)} week of the year"
    month_is_said = dates.monthdays or (nth and not plain)
    return f"{text} in {month}" if dates.months and not month_is_said else text


def _times(hours: Iterable[int], minutes: Iterable[int], seconds: Iterable[int]) -> list[int]:
    return [h * HOUR + m * 60 + s for h, m, s in product(hours, minutes, seconds)]


@lru_cache(maxsize=1024)
def _changing_hours(zone: ZoneInfo, year: int) -> frozenset[int]:
    """The hours of the day that the zone's clocks skip or repeat in a year."""
    first = datetime(min(max(year, 2), 9998), 1, 1, tzinfo=UTC)
    week, hours = timedelta(weeks=1), set[int]()
    for start in (first + week * n for n in range(53)):
        if start.astimezone(zone).utcoffset() != (start + week).astimezone(zone).utcoffset():
            change = clock_change(start, start + week, zone)
            ends = wall_clock(change - SECOND, zone) + SECOND, wall_clock(change, zone)
            hours |= {min(ends).hour, (max(ends) - SECOND).hour}
    return frozenset(hours)


def _some(dates: Collection[D], name: Callable[[D], str]) -> list[str]:
    # A date, a local time and an instant cannot be compared, but their ISO forms can.
    names = [name(day) for day in sorted(dates, key=str)[:MAX_DATES]]
    others = len(dates) - MAX_DATES
    return [*names, counted(others, "later date")] if others > 0 else names


def _moment(at: date, zone: ZoneInfo) -> str:
    if not isinstance(at, datetime):
        return str(at)
    try:
        wall, label = wall_clock(at, zone) if at.tzinfo else at, ""
    except OverflowError:  # The zone's date is outside the years 1 to 9999.
        wall, label = at, " UTC"
    clock = wording.clock(second_of_day(wall.time()))
    return f"{wording.day_name(wall.isoweekday())[:3]} {wall.date()} {clock}{label}"


def _zone_name(zone: ZoneInfo) -> str:
    # Etc/GMT-2 is two hours ahead of UTC.
    fixed = re.fullmatch("Etc/GMT([+-][0-9]+)", zone.key)
    return f"UTC{-int(fixed[1]):+}" if fixed else zone.key
