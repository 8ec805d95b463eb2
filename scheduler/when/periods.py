"""Reads the phrases that no cron line can say: "other friday", "last business day of the month"."""

import re
from dataclasses import replace
from datetime import time

from scheduler.when.durations import MAX_YEARS
from scheduler.when.patterns import Days
from scheduler.when.phrases import (
    AND,
    BUSINESS_DAY,
    MONTHS,
    WEEKDAYS,
    read_days,
    read_weekdays,
    split_days,
)
from scheduler.when.recurrence import Dates, Recurrence, Unit
from scheduler.when.text import Unreadable

_ORDINAL_WORDS = (
    "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth "
    "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
)
_ORDINALS = {word: n for n, word in enumerate(_ORDINAL_WORDS.split(), 1)}
_ORDINAL = rf"(?:{'|'.join(_ORDINALS)}|[0-9]+(?:st|nd|rd|th))"
_POSITION = rf"(?:the )?(?:(?:(?:{_ORDINAL}|next)[ -](?:to[ -])?)?last|{_ORDINAL})"
_COUNT = rf"other|[0-9]+|{_ORDINAL}"
_MONTH = rf"(?:{'|'.join(MONTHS)})"
_PERIOD = rf"(?:(?P<count>{_COUNT}) )?(?P<unit>month|quarter|year)s?"
_NTH_DAY = rf"(?P<nth>{_POSITION}(?:(?:{AND}){_POSITION})*)(?: (?P<day>{BUSINESS_DAY}|[a-z]+?)s?)?"
_NTH_OF_PERIOD = (
    re.compile(
        rf"{_NTH_DAY} (?:of|in) (?:the |(?P<every>every |each ))?"
        rf"(?:{_PERIOD}|(?P<months>{_MONTH}(?:(?:{AND}){_MONTH})*))"
    ),
    re.compile(rf"(?P<every>){_PERIOD}(?:ly)?,? on {_NTH_DAY}"),
)
_EVERY_NTH = (
    re.compile(rf"(?P<count>{_COUNT}) (?P<unit>day|week|month|year)s?(?:,? on (?P<days>.+))?"),
    re.compile(rf"(?P<days>.+?),? (?:of )?every (?P<count>{_COUNT}) (?P<unit>week|month|year)s?"),
)
_UNITS: dict[str, Unit] = {
    "day": "day",
    "week": "week",
    "month": "month",
    "quarter": "quarter",
    "year": "year",
}
_PER_YEAR = {"day": 365, "week": 52, "month": 12, "quarter": 4, "year": 1}
# The most days, days from Monday to Friday, and days of one name, that a period has.
_MOST = {"month": (31, 23, 5), "quarter": (92, 66, 14), "year": (366, 262, 53)}
_MONDAY_TO_FRIDAY = tuple((day, 0) for day in range(1, 6))
_EVERY_DAY = tuple((day, 0) for day in range(7))
_ONE_PERIOD = (
    'It could name one period, or count periods: write "last day of march" or '
    '"last day of every 2 months".'
)


def read_period(text: str) -> Recurrence | None:
    """Read such days with their times of day, or give None if the text has another form."""
    words, clocks = split_days(text)
    words = re.sub(r"^fortnight(?:ly)?\b", "2 weeks", words)
    words = re.sub(r"^alternat(?:e|ing) ", "other ", words)
    if re.fullmatch(rf"{BUSINESS_DAY}s?", words):
        rule: Recurrence | None = Recurrence(
            "day", dates=Dates(weekdays=_MONDAY_TO_FRIDAY), business=True
        )
    elif read_days(words) is not None:  # A cron line can say it.
        return None
    else:
        rule = _read_nth_day(words) or _read_every_nth(words) or _read_other_weekday(words)
    return rule and replace(rule, clocks=tuple(sorted(set(clocks or [time(0)]))))


def _read_nth_day(text: str) -> Recurrence | None:
    """Read "last business day of the quarter" and "every 2 months on the first weekday"."""
    match = next(filter(None, (form.fullmatch(text) for form in _NTH_OF_PERIOD)), None)
    if not match:
        return None
    unit, day = _UNITS[match["unit"] or "month"], match["day"] or "day"
    if match["count"] and match["every"] is None:
        raise Unreadable(_ONE_PERIOD)
    business = bool(re.fullmatch(BUSINESS_DAY, day))
    positions = tuple(sorted({_read_position(term) for term in re.split(AND, match["nth"])}))
    if not match["day"] and (unit != "quarter" or max(positions) > 30):
        return None  # "The 15th" is a date, which is the same day only in a quarter's first month.
    days, weekdays, named = _MOST[unit]
    if business or day == "weekday":
        chosen, most = _MONDAY_TO_FRIDAY, weekdays
    elif day in WEEKDAYS:
        chosen, most = ((WEEKDAYS[day], 0),), named
    elif day == "day" and (unit != "month" or max(positions) <= 28):  # Later ones are clamped.
        chosen, most = _EVERY_DAY, days
    else:
        return None
    for position in positions:
        if not 1 <= abs(position) <= most:
            raise Unreadable(f"No {unit} has a {day} {abs(position)}.")
    names = match.groupdict().get("months")
    months = tuple(sorted({MONTHS[name] for name in re.split(AND, names)})) if names else ()
    dates = Dates(months=months, weekdays=chosen)
    interval = _read_count(match["count"] or "1", unit)
    return Recurrence(unit, interval, dates, positions=positions, business=business)


def _read_every_nth(text: str) -> Recurrence | None:
    """Read "2 days", "other week on monday", "3 months on the 1st" and "2 years on march 4"."""
    match = next(filter(None, (form.fullmatch(text) for form in _EVERY_NTH)), None)
    if not match:
        return None
    unit = _UNITS[match["unit"]]
    if not match["days"]:
        if unit == "day" and re.match(_ORDINAL, match["count"]):
            raise Unreadable(
                'It could count days, or name a date: write "2 days" or "2nd of the month".'
            )
        return Recurrence(unit, _read_count(match["count"], unit)) if unit == "day" else None
    days = read_days(f"{unit} on {match['days']}")
    if days is None:
        return None
    if days.nth and days.monthdays:
        raise Unreadable("It mixes dates and weekdays: use a schedule for each.")
    return Recurrence(unit, _read_count(match["count"], unit), _as_dates(days, unit))


def _read_other_weekday(text: str) -> Recurrence | None:
    count, _, names = text.partition(" ")
    if not re.fullmatch(f"{_COUNT}|last", count):
        return None
    any_weekday = re.fullmatch(rf"weekdays?|{BUSINESS_DAY}s?", names)
    if (count in ("first", "1st", "last") and names in WEEKDAYS) or (
        any_weekday and re.fullmatch(_POSITION, count)
    ):
        raise Unreadable(f'It names no period: write "{text} of the month".')
    if any_weekday:
        raise Unreadable(
            'Days are not counted across weekends: name them, as in "monday, wednesday and friday".'
        )
    weekdays = read_weekdays(names)
    if not weekdays or count == "last":
        return None
    if count != "other":
        raise Unreadable(
            "It could count weeks, or the days of a month: "
            'write "every 2 weeks on tuesday" or "second tuesday of the month".'
        )
    return Recurrence("week", 2, _as_dates(Days(weekdays=weekdays), "week"))


def _as_dates(days: Days, unit: Unit) -> Dates:
    months = tuple(sorted(days.months)) if unit == "year" else ()
    if days.monthdays == Days().monthdays and not days.either:
        return Dates(months, weekdays=tuple((day, 0) for day in sorted(days.weekdays)))
    monthdays, nth = tuple(sorted(days.monthdays)), tuple(sorted(days.nth))
    return Dates(months, monthdays=monthdays, weekdays=nth, clamp=days.clamp)


def _read_count(word: str, unit: Unit) -> int:
    count = 2 if word == "other" else _read_position(word)
    if re.fullmatch(_ORDINAL, word) and (count == 1 or unit == "quarter"):
        raise Unreadable(_ONE_PERIOD)
    most = MAX_YEARS * _PER_YEAR[unit]
    if not 1 <= count <= most:
        raise Unreadable(f"The number of {unit}s is 1 to {most:,}.")
    return count


def _read_position(term: str) -> int:
    """Read "third" and "3rd" as 3, "last" as -1 and "second to last" as -2."""
    word = re.split("[ -]", term.removeprefix("the "))[0]
    number = ({"last": 1, "next": 2} | _ORDINALS).get(word) or int(re.sub("[a-z]", "", word))
    return -number if term.endswith("last") else number
