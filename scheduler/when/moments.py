"""Reads single points in time: ISO 8601, "in 20 minutes", "tomorrow at noon"."""

import re
from datetime import date, datetime, time, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

from scheduler.when.durations import read_span
from scheduler.when.patterns import Days, Pattern
from scheduler.when.phrases import WEEKDAYS, read_date, split_times
from scheduler.when.text import Unreadable, check_minutes, reading, tidy
from scheduler.when.zones import first_instant, parse_zone, to_utc, wall_clock

Moment: TypeAlias = datetime | timedelta | str

_HINT = (
    'Try "in 20 minutes", "tomorrow at 9am", ISO 8601 ("2030-03-04T09:00:00Z"), '
    "a timedelta or a datetime with a time zone."
)
_DAYS_AHEAD = {"today": 0, "tomorrow": 1, "day after tomorrow": 2, "the day after tomorrow": 2}
# fromisoformat alone takes any character for the "T", and reads "09.30" as 09:00:00.3.
_ISO_TIME = r"[0-9]{2}(?::?[0-9]{2}(?::?[0-9]{2}(?:[.,][0-9]+)?)?)?"
_ISO_OFFSET = r" ?(?:z|utc|[+-][0-9]{2}(?::?[0-5][0-9])?)"
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO = re.compile(rf"(?:{_ISO_DATE}|[0-9]{{8}}(?=t))(?:[t ]{_ISO_TIME}(?:{_ISO_OFFSET})?)?")


def parse_moment(value: Moment, *, now: datetime, timezone: str) -> datetime:
    """Read a moment as UTC, in whole milliseconds. Text with no offset is in the given zone."""
    zone = parse_zone(timezone)
    with reading("time", value, _HINT):
        try:
            if isinstance(value, datetime):
                return to_utc(value)
            if isinstance(value, timedelta):
                return to_utc(to_utc(now) + value)
            check_minutes(value)
            return to_utc(_read(tidy(value), to_utc(now), zone))
        except OverflowError:
            raise Unreadable("It is outside the years 1 to 9999.") from None


def _read(text: str, now: datetime, zone: ZoneInfo) -> datetime:
    if text == "now":
        return now
    if _ISO.fullmatch(text):
        return _read_iso(text, zone)
    past = re.fullmatch(r"-([0-9.p].*)|(.+) ago", text)
    length = past[1] or past[2] if past else text.removeprefix("in ").removesuffix(" from now")
    if span := read_span(length):
        return span.added_to(now, zone, -1 if past else 1)
    if text.startswith(("every ", "each ")):
        raise Unreadable("It repeats, so it is a schedule: give it to every().")
    words, clocks = split_times(text)
    if len(clocks) > 1:
        raise Unreadable("It names more than one time.")
    clock = clocks[0] if clocks else None
    if (words, clock) == ("today", time(0)) and "midnight" in text:
        raise Unreadable('That could be the start of today or its end: say "tomorrow at 0:00".')
    day = _read_day(words, now, zone) if words or clock else None
    if day is None:
        raise Unreadable
    if clock is None and not re.search("[0-9]", words):
        raise Unreadable("It names no time of day.")
    if isinstance(day, Days):
        return Pattern.at(clock or time(0), day).after(now, zone)
    return first_instant(datetime.combine(day, clock or time(0)), zone)


def _read_day(words: str, now: datetime, zone: ZoneInfo) -> date | Days | None:
    """Read one date ("tomorrow"), or a set of dates of which the next is meant ("monday")."""
    today = wall_clock(now, zone).date()
    if not words:
        return Days()
    if words in _DAYS_AHEAD:
        return today + timedelta(days=_DAYS_AHEAD[words])
    if (name := re.sub("^(?:this|next) ", "", words)) in WEEKDAYS:
        days = Days(weekdays=frozenset({WEEKDAYS[name]}))
        return days.first(today + timedelta(days=1)) if words.startswith("next ") else days
    if words.startswith("in ") and (span := read_span(words[3:])) and not span.elapsed:
        return wall_clock(span.added_to(now, zone), zone).date()
    if re.fullmatch(_ISO_DATE, words):
        return _date(*map(int, words.split("-")))
    dated = re.fullmatch(r"(.+?),? ([0-9]{4})", words)
    if found := read_date(dated[1] if dated else words):
        month, day = found
        if dated:
            return _date(int(dated[2]), month, day)
        return Days(months=frozenset({month}), monthdays=frozenset({day}))
    return None


def _date(year: int, month: int, day: int) -> date:
    try:
        return date(year, month, day)
    except ValueError:
        raise Unreadable("The calendar has no such date.") from None


def _read_iso(text: str, zone: ZoneInfo) -> datetime:
    try:
        moment = datetime.fromisoformat(re.sub(" (?=[z+-])", "", text.replace("utc", "z")).upper())
    except ValueError:
        raise Unreadable("It is not a valid ISO 8601 date and time.") from None
    return moment if moment.tzinfo else first_instant(moment, zone)
