"""Reads and writes lengths of time: "90s", "1 hour 30 minutes", "PT5M"."""

import re
from calendar import monthrange
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, datetime, timedelta
from fractions import Fraction
from typing import TypeAlias
from zoneinfo import ZoneInfo

from scheduler.when.text import Unreadable, check_minutes, reading, tidy, with_digits
from scheduler.when.zones import first_instant, wall_clock

_MEAN_MONTH = timedelta(days=365.2425 / 12)

Duration: TypeAlias = timedelta | int | float | str

MAX_YEARS = 100
_LONGEST = timedelta(days=366 * MAX_YEARS)
_TOO_LONG = f"It is longer than {MAX_YEARS} years."
_HINT = 'Try a number of seconds, a timedelta, or text such as "90s" or "1 hour 30 minutes".'

# Each unit is a number of months, of days or of milliseconds.
_UNITS = {
    name: size
    for names, size in {
        "ms msec msecs millisecond milliseconds": (0, 0, 1),
        "s sec secs second seconds": (0, 0, 1000),
        "m min mins minute minutes": (0, 0, 60_000),
        "h hr hrs hour hours": (0, 0, 3_600_000),
        "d day days": (0, 1, 0),
        "w wk wks week weeks": (0, 7, 0),
        "fortnight fortnights": (0, 14, 0),
        "mo month months": (1, 0, 0),
        "quarter quarters": (3, 0, 0),
        "y yr yrs year years": (12, 0, 0),
    }.items()
    for name in names.split()
}
_WRITTEN_UNITS = ("hour", "minute", "second", "millisecond")

_UNIT = "(?:second|minute|hour|day|week|fortnight|month|year)"
# Rewrites of phrases such as "half an hour". They apply in order, after `with_digits`.
_IDIOMS = (
    (rf"^(?=(?:{_UNIT}|quarter)(?:$| and ))", "1 "),
    (r"^(?:a |1 )?quarter (?:of an )?hour$", "15 minutes"),
    (rf"^(?:a )?half[ -](?:an? )?(?={_UNIT}$)", "0.5 "),
    (rf"\ban? (?={_UNIT}\b)", "1 "),
    (r"^([0-9]+) and a half ([a-z]+)$", r"\1.5 \2"),
    (r"^([0-9]+) ([a-z]+) and a half$", r"\1.5 \2"),
)

_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+)")
_TERMS = re.compile(rf"{_TERM.pattern}(?:,? ?(?:(?<= )and )?{_TERM.pattern})*")
_ISO = re.compile(
    rf"p(?=.)(?:(?P<year>{_NUMBER})y)?(?:(?P<month>{_NUMBER})m)?"
    rf"(?:(?P<week>{_NUMBER})w)?(?:(?P<day>{_NUMBER})d)?"
    rf"(?:t(?=.)(?:(?P<hour>{_NUMBER})h)?(?:(?P<minute>{_NUMBER})m)?(?:(?P<second>{_NUMBER})s)?)?"
)


@dataclass(frozen=True, slots=True)
class Span:
    """A length of time as people count it: calendar months and days, then elapsed time."""

    months: int = 0
    days: int = 0
    elapsed: timedelta = timedelta(0)
    months_as_days: float = 0
    """The length of `months` with no calendar: 547.5 from "1.5 years", 540 from "18 months"."""

    @property
    def follows_calendar(self) -> bool:
        return bool(self.months or self.days)

    def as_elapsed(self) -> timedelta:
        """The length without a calendar: a year is 365 days, a month 30, a day 24 hours."""
        return timedelta(days=self.months_as_days + self.days) + self.elapsed

    def added_to(self, start: datetime, zone: ZoneInfo, times: int = 1) -> datetime:
        """Add the span `times` times to a UTC moment. Raises OverflowError past the year 9999."""
        if self.follows_calendar:
            wall = _add_months(wall_clock(start, zone), self.months * times)
            start = first_instant(wall + timedelta(days=self.days * times), zone)
        return start + self.elapsed * times

    def after(self, moment: datetime, zone: ZoneInfo, anchor: datetime) -> datetime:
        """The first of anchor + n * span, for n from 1, that is later than the moment."""
        if not self.follows_calendar:
            return anchor + self.elapsed * max(1, (moment - anchor) // self.elapsed + 1)
        # Months and local days vary in length, so estimate n and start one below it.
        mean = _MEAN_MONTH * self.months + timedelta(days=self.days) + self.elapsed
        times = max(1, (moment - anchor) // mean - 1)
        while (tick := self.added_to(anchor, zone, times)) <= moment:
            times += 1
        return tick


def parse_duration(value: Duration) -> timedelta:
    """Read elapsed time. A day is 24 hours here, a month 30 days and a year 365."""
    with reading("duration", value, _HINT):
        if isinstance(value, str):
            check_minutes(value)
        return read_duration(value).as_elapsed()


def read_duration(value: Duration) -> Span:
    """Read any form of a duration, from zero up to MAX_YEARS."""
    try:
        span = _read_any(value)
        length = span.as_elapsed()
    except OverflowError:
        raise Unreadable(_TOO_LONG) from None
    if length < timedelta(0):
        raise Unreadable("It is negative.")
    if length > _LONGEST:
        raise Unreadable(_TOO_LONG)
    return span


def read_span(text: str) -> Span | None:
    """Read tidy text that names its units, or give None if it has another form."""
    if iso := _ISO.fullmatch(text):
        return _total((number, unit) for unit, number in iso.groupdict().items() if number)
    text = with_digits(text)
    for idiom, plain in _IDIOMS:
        text = re.sub(idiom, plain, text)
    if _TERMS.fullmatch(text):
        terms = _TERM.findall(text)
        if all(unit in _UNITS for _, unit in terms):
            return _total(terms)
    return None


def write_elapsed(length: timedelta) -> str:
    """Write whole milliseconds in units up to hours, since a day would follow the calendar."""
    rest = length // timedelta(milliseconds=1)
    parts = []
    for unit in _WRITTEN_UNITS:
        count, rest = divmod(rest, _UNITS[unit][2])
        if count:
            parts.append(f"{count} {unit}{'' if count == 1 else 's'}")
    return " ".join(parts)


def _read_any(value: Duration) -> Span:
    if isinstance(value, timedelta):
        return Span(elapsed=value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        if value != value:
            raise Unreadable("It is not a number.")
        if value < 0:
            raise Unreadable("It is negative.")
        return Span(elapsed=timedelta(seconds=value))
    text = tidy(value)
    if re.match(r"-[0-9.p]", text):
        raise Unreadable("It is negative.")
    span = read_span(text + "s" if re.fullmatch(_NUMBER, text) else text)
    if span is None:
        raise Unreadable
    return span


def _total(terms: Iterable[tuple[str, str]]) -> Span:
    months = months_as_days = days = milliseconds = Fraction(0)
    for number, unit in terms:
        count = Fraction(number)
        unit_months, unit_days, unit_milliseconds = _UNITS[unit]
        if unit_months:
            months += count * unit_months
            months_as_days += count * (365 if unit_months == 12 else 30 * unit_months)
        days += count * unit_days
        milliseconds += count * unit_milliseconds
    if months % 1:
        raise Unreadable("Part of a month has no fixed length: count it in days.")
    milliseconds += days % 1 * 86_400_000
    elapsed = timedelta(microseconds=round(milliseconds * 1000))
    return Span(int(months), int(days), elapsed, float(months_as_days))


def _add_months(wall: datetime, months: int) -> datetime:
    year, index = divmod(wall.year * 12 + wall.month - 1 + months, 12)
    if not MINYEAR <= year <= MAXYEAR:
        raise OverflowError
    month = index + 1
    return wall.replace(year, month, min(wall.day, monthrange(year, month)[1]))
