"""Reads single points in time: ISO 8601, "in 20 minutes", "tomorrow at noon"."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import TypeAlias
from zoneinfo import ZoneInfo

from scheduler.when.day_parts import END_OF_DAY, split_day_part, time_in
from scheduler.when.durations import Span, read_span
from scheduler.when.patterns import Days, Pattern
from scheduler.when.phrases import DAY_NAMES, WEEKDAYS, read_date, split_times
from scheduler.when.text import Unreadable, check_minutes, reading, tidy
from scheduler.when.timestamps import (
    ISO_DATE,
    read_header_date,
    read_iso,
    split_offset,
    with_zone_last,
)
from scheduler.when.zones import first_instant, parse_zone, split_zone, to_utc, wall_clock

Moment: TypeAlias = datetime | timedelta | str

_HINT = (
    'Try "in 20 minutes", "tomorrow at 9am", ISO 8601 ("2030-03-04T09:00:00Z"), '
    "a timedelta or a datetime with a time zone."
)
_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAYS_AHEAD |= {"day after tomorrow": 2, "the day after tomorrow": 2}
_WEEKS_AHEAD = {"last": -1, "this": 0, "next": 1}
_WEEKDAY = "|".join(WEEKDAYS)
_WEEK = rf"(?P<week>{'|'.join(_WEEKS_AHEAD)}) week"
_WEEK_FIRST = re.compile(rf"{_WEEK},? (?:on )?(?P<day>{_WEEKDAY})")
_WEEK_LAST = re.compile(rf"(?P<day>{_WEEKDAY}),? (?:of )?{_WEEK}")
_WEEKDAY_FIRST = re.compile(rf"({_WEEKDAY})\.?(?:, ?| )(.+)")
_DAY = timedelta(days=1)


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


def place_of(value: Moment | None) -> str | None:
    """The zone of a place that a moment names, such as "Asia/Tokyo".

    UTC and fixed offsets do not count: programs write any moment with them, wherever it applies.
    """
    name = None
    if isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo):
        name = value.tzinfo.key
    elif isinstance(value, str):
        with suppress(Unreadable):  # `parse_moment` gives the error.
            name = _split_named_zone(with_zone_last(tidy(value)))[1]
    return name if name and "/" in name and not name.startswith("Etc/") else None


def _read(text: str, now: datetime, zone: ZoneInfo) -> datetime:
    if moment := read_iso(text, zone):
        return moment
    text = with_zone_last(text)
    rest, offset = split_offset(text)
    if offset is not None:
        if _read_distance(rest) or rest == "now":
            raise Unreadable  # "now +0100" may be meant as a sum.
        if read_iso(rest, zone) and re.search("[t ].*[zu+-]", rest):
            raise Unreadable("It has two offsets from UTC.")
        # The clocks of a fixed offset are those of UTC, moved.
        return _read_local(rest, now + offset, parse_zone("UTC")) - offset
    rest, name = _split_named_zone(text)
    return _read_local(rest, now, parse_zone(name) if name else zone)


def _split_named_zone(text: str) -> tuple[str, str | None]:
    return split_zone(re.sub(r"\[(\S+)\]$", r" \1", text))


def _read_local(text: str, now: datetime, zone: ZoneInfo) -> datetime:
    """Read text on the clocks of a zone, once the words for that zone are removed."""
    if text == "now":
        return now
    if moment := read_iso(text, zone):
        has_offset = re.search("[t ].*[+-]", text)
        if has_offset and moment.utcoffset() != moment.astimezone(zone).utcoffset():
            raise Unreadable("Its offset is not that of its time zone.")
        return moment
    if distance := _read_distance(text):
        span, sign = distance
        return span.added_to(now, zone, sign)
    if text.startswith(("every ", "each ")):
        raise Unreadable("It repeats, so it is a schedule: give it to every().")
    weekday, rest = _split_weekday(text)
    if wall := read_header_date(rest):
        _check_weekday(weekday, wall.date())
        return first_instant(wall, zone)
    return _read_words(text, now, zone)


def _read_words(text: str, now: datetime, zone: ZoneInfo) -> datetime:
    # "tuesday at 4pm next week" has words for its day on both sides of its time.
    text = re.sub(rf"(?<=[a-z])( at .+?),? (?:of )?({_WEEK})$", r" \2\1", text)
    text, part = split_day_part(text)
    words, clocks = split_times(text)
    if len(clocks) > 1:
        raise Unreadable("It names more than one time.")
    clock = clocks[0] if clocks else None
    if part and clock:
        clock = time_in(part, clock, text)
    elif (words, clock) == ("today", time(0)) and "midnight" in text:
        raise Unreadable('That could be the start of today or its end: say "tomorrow at 0:00".')
    weekday, rest = _split_weekday(words)
    if weekday is None or (day := _read_date(rest)) is None:
        weekday, day = None, _read_day(words, now, zone) if words or clock else None
    if day is None:
        raise Unreadable
    if clock is None and (part or not re.search("[0-9]", words)):
        raise Unreadable("It names no time of day.")
    clock = clock or time(0)
    if isinstance(day, Days):
        moment = Pattern.at(clock, day).after(now, zone)
        day = wall_clock(moment, zone).date()
    else:
        moment = first_instant(datetime.combine(day, clock), zone)
    _check_weekday(weekday, day)
    if clock == END_OF_DAY:
        return first_instant(datetime.combine(day + _DAY, time(0)), zone)
    return moment


def _read_distance(text: str) -> tuple[Span, int] | None:
    """Read "in 2 hours" or "2 hours ago" as a length, and 1 for the future or -1 for the past."""
    past = re.fullmatch(r"-([0-9.p].*)|(.+) ago", text)
    length = past[1] or past[2] if past else re.sub("^(?:in|after) | (?:from now|later)$", "", text)
    span = read_span(length)
    return (span, -1 if past else 1) if span else None


def _read_day(words: str, now: datetime, zone: ZoneInfo) -> date | Days | None:
    """Read one date ("tomorrow"), or a set of dates of which the next is meant ("monday")."""
    today = wall_clock(now, zone).date()
    if not words:
        return Days()
    if words in _DAYS_AHEAD:
        return today + timedelta(days=_DAYS_AHEAD[words])
    if (name := re.sub("^(?:this|next) ", "", words)) in WEEKDAYS:
        days = Days(weekdays=frozenset({WEEKDAYS[name]}))
        return days.first(today + _DAY) if words.startswith("next ") else days
    if match := _WEEK_FIRST.fullmatch(words) or _WEEK_LAST.fullmatch(words):
        return _in_week_of(today, WEEKDAYS[match["day"]]) + 7 * _DAY * _WEEKS_AHEAD[match["week"]]
    # A bare "2 days at 9am" has the form of a schedule.
    if not read_span(words) and (distance := _read_distance(words)) and not distance[0].elapsed:
        span, sign = distance
        return wall_clock(span.added_to(now, zone, sign), zone).date()
    return _read_date(words)


def _read_date(words: str) -> date | Days | None:
    if re.fullmatch(ISO_DATE, words):
        return _date(*map(int, words.split("-")))
    dated = re.fullmatch(r"(.+?),? ([0-9]{4})", words)
    if found := read_date(dated[1] if dated else words):
        month, day = found
        if dated:
            return _date(int(dated[2]), month, day)
        return Days(months=frozenset({month}), monthdays=frozenset({day}))
    return None


def _in_week_of(today: date, weekday: int) -> date:
    current = today.isoweekday() % 7
    if (current == 0) != (weekday == 0):
        raise Unreadable(
            "A week starts on Sunday for some and on Monday for others, and here that changes the "
            "date: name the date."
        )
    return today + _DAY * (weekday - current)


def _split_weekday(text: str) -> tuple[int | None, str]:
    match = _WEEKDAY_FIRST.fullmatch(text)
    return (WEEKDAYS[match[1]], match[2]) if match else (None, text)


def _check_weekday(weekday: int | None, day: date) -> None:
    if weekday is not None and weekday != (actual := day.isoweekday() % 7):
        raise Unreadable(
            f"{day} is a {DAY_NAMES[actual].title()}, not a {DAY_NAMES[weekday].title()}."
        )


def _date(year: int, month: int, day: int) -> date:
    try:
        return date(year, month, day)
    except ValueError:
        raise Unreadable("The calendar has no such date.") from None
