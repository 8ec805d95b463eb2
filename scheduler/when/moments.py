"""Read single points in time: ISO 8601, "in 20 minutes", "tomorrow at noon"."""

import re
from datetime import datetime, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

from scheduler.when.durations import read_span
from scheduler.when.patterns import Pattern
from scheduler.when.phrases import WEEKDAYS, read_days, read_time
from scheduler.when.text import Unreadable, reading, tidy
from scheduler.when.zones import first_instant, parse_zone, to_utc, wall_clock

Moment: TypeAlias = datetime | timedelta | str

_HINT = (
    'Try "in 20 minutes", "tomorrow at 9am", ISO 8601 ("2030-03-04T09:00:00Z"), '
    "a timedelta or a datetime with a time zone."
)
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
# fromisoformat alone takes any character for the "T", and reads "09.30" as 09:00:00.3.
_ISO_TIME = r"[0-9]{2}(?::?[0-9]{2}(?::?[0-9]{2}(?:[.,][0-9]+)?)?)?"
_ISO_OFFSET = r"(?:z|[+-][0-9]{2}(?::?[0-5][0-9])?)"
_ISO = re.compile(
    rf"(?:[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}|[0-9]{{8}}(?=t))(?:[t ]{_ISO_TIME}{_ISO_OFFSET}?)?"
)


def parse_moment(value: Moment, *, now: datetime, timezone: str) -> datetime:
    """Read a moment as UTC, in whole milliseconds. Text with no offset is in the given zone."""
    zone = parse_zone(timezone)
    with reading("time", value, _HINT):
        try:
            if isinstance(value, datetime):
                return to_utc(value)
            if isinstance(value, timedelta):
                return to_utc(to_utc(now) + value)
            return to_utc(_read(tidy(value), to_utc(now), zone))
        except OverflowError:
            raise Unreadable("It is outside the years 1 to 9999.") from None


def _read(text: str, now: datetime, zone: ZoneInfo) -> datetime:
    if text == "now":
        return now
    if _ISO.fullmatch(text):
        return _read_iso(text, zone)
    if span := read_span(text.removeprefix("in ")):
        return span.added_to(now, zone)
    day, at, clock = text.partition(" at ")
    if at and day in WEEKDAYS:
        return Pattern.at(read_time(clock), read_days(day)).after(now, zone)
    if text == "today at midnight":
        raise Unreadable('That could be the start of today or its end: say "tomorrow at 0:00".')
    if at and day in _DAYS_AHEAD:
        date = wall_clock(now, zone).date() + timedelta(days=_DAYS_AHEAD[day])
        return first_instant(datetime.combine(date, read_time(clock)), zone)
    raise Unreadable


def _read_iso(text: str, zone: ZoneInfo) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise Unreadable("It is not a valid ISO 8601 date and time.") from None
    return moment if moment.tzinfo else first_instant(moment, zone)
