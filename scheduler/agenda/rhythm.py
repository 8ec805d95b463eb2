"""Respells Agenda's `repeatInterval` and `repeatAt`.

Its parsers never refuse: "an hour" is no time at all, and "500 milliseconds" is 500 seconds. So
only forms that mean the same to both sides get through.
"""

import re
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache

from scheduler.errors import InvalidSchedule
from scheduler.when import parse_duration, schedule_text
from scheduler.when.cron import read_cron
from scheduler.when.dates import read_days
from scheduler.when.numerals import with_digits
from scheduler.when.patterns import Days
from scheduler.when.text import MAX_LENGTH, tidy

_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365}
_UNITS = {unit: timedelta(days) for unit, days in _DAYS.items()}
_UNITS |= {unit: parse_duration(unit) for unit in ("second", "minute", "hour")}
_TERM = re.compile(rf"(?:([0-9]+(?:\.[0-9]+)?) ?)?({'|'.join(_UNITS)})s?")
_TERMS = re.compile(rf"{_TERM.pattern}(?:,? (?:and )?{_TERM.pattern})*")
_CRON = re.compile(r"@[a-z]+|[0-9*]\S*(?: \S+){4,5}")
_TIME_OF_DAY = re.compile(
    r"(?:(?:every day|today|tomorrow|(?P<weekday>(?:sun|mon|tues|wednes|thurs|fri|satur)day)) )?"
    r"(?:at )?(?P<time>noon|midnight|[0-9]{1,2}(?::[0-9]{2})? ?[ap]m|[0-9]{1,2}:[0-9]{2}"
    r"|(?<=at )[0-9]{1,2})"
)
_read_cron = lru_cache(maxsize=4096)(read_cron)


def read_interval(value: object, version: int | None) -> timedelta | None:
    """The fixed length that Agenda gives a `repeatInterval`, or None if it is no length."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return parse_duration(value / 1000)
    if not isinstance(value, str) or len(value) > MAX_LENGTH:
        return None
    text = " ".join(value.split())
    if version != 5 and re.fullmatch("[0-9]{1,15}", text):
        return parse_duration(int(text) / 1000)
    if version == 6:  # It finds the unit in "@monthly", and that wins over the cron line.
        text = re.sub(r"^@([a-z]+)ly$", r"\1", text)
    if re.search("hundred|thousand", text) or not _TERMS.fullmatch(text := with_digits(text)):
        return None
    terms = _TERM.findall(text)
    return parse_duration(sum(float(n or 1) * _UNITS[unit].total_seconds() for n, unit in terms))


def interval_text(value: object, length: timedelta, zone: str) -> str:
    """Agenda's own words where they mean that length here, so that code can declare the same."""
    # Here a month follows the calendar, and a day follows the zone's clocks.
    by_calendar = "@|month|year" if zone == "UTC" else "@|month|year|day|week"
    if isinstance(value, str) and re.search("[a-z]", value) and not re.search(by_calendar, value):
        with suppress(InvalidSchedule):
            if parse_duration(value) == length:
                return schedule_text(value)
    return schedule_text(length)


def read_line(value: object, version: int | None) -> tuple[str, Days]:
    """A cron line, and the days on which it fires."""
    words = value.split() if isinstance(value, str) else []
    # Agenda counts weekdays as cron does, so a "?" does not make the line one of Quartz's.
    line = str(value).replace("?", "*") if len(words) == 6 else str(value)
    text = schedule_text(line) if _CRON.fullmatch(" ".join(words)) else None
    pattern = _read_cron(tidy(text)) if text else None
    if text is None or pattern is None:
        raise InvalidSchedule(
            f"Its repeatInterval {value!r:.80} is not a cron line of 5 or 6 fields, nor an "
            "interval that Agenda reads as it is written. Declare it anew with every()."
        )
    if len(words) > 1 and (doubt := _doubt(words[-3], words[-1], pattern.days, version)):
        raise InvalidSchedule(f"Its cron line {text!r:.80} {doubt}. Declare it anew with every().")
    return text, pattern.days


def _doubt(monthday: str, weekday: str, days: Days, version: int | None) -> str | None:
    """Why Agenda may fire this line on other days than we would."""
    both = not {monthday, weekday} & {"*", "?"}
    if both and not (
        days.either and not days.nth and len(days.monthdays) < 28 and len(days.weekdays) < 7
    ):
        return "limits both the day of the month and the weekday, in a way that Agenda reads oddly"
    if version != 5:
        return None
    weekdays = {term: _days("*", term).weekdays for term in weekday.split(",")}
    gives_sunday = [term for term, values in weekdays.items() if 0 in values]
    if gives_sunday and all(re.match("[1-7][-/]", term) for term in gives_sunday):
        return "has a range of weekdays up to 7, in which Agenda 5 misses the Sunday"
    # It takes a field for "*" by the length of its list, in which a day may stand twice.
    listed = sum(len(_days(term, "*").monthdays) for term in monthday.split(","))
    if listed >= 28 and len(days.monthdays) < 31:
        return "lists so many days of the month that Agenda 5 runs it daily in some months"
    listed = sum(len(weekdays[term]) for term in weekday.split(","))
    if listed >= 7 and len(days.weekdays) < 7:
        return "lists weekdays twice, which Agenda 5 may take for every day"
    return None


def _days(monthday: str, weekday: str) -> Days:
    pattern = _read_cron(tidy(f"0 0 {monthday} * {weekday}"))
    return pattern.days if pattern else Days()


def read_time_of_day(value: object) -> tuple[str, Days]:
    """The phrase for a `repeatAt`, and the days on which it fires."""
    match = _TIME_OF_DAY.fullmatch(tidy(value)) if isinstance(value, str) else None
    if not match:
        raise InvalidSchedule(
            f'Its repeatAt {value!r:.80} is not a time of day such as "3:30pm" or "monday at 9am". '
            "Declare it anew with every()."
        )
    text = schedule_text(f"{match['weekday'] or 'day'} at {match['time']}")
    return text, read_days(match["weekday"] or "day") or Days()
