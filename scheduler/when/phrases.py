"""Reads days and times of day in English: "monday at 9am", "1st of the month", "march 4th"."""

import re
from calendar import monthrange
from dataclasses import replace
from datetime import time

from scheduler.when.day_parts import time_each_night, time_in
from scheduler.when.patterns import LAST, AnyOf, Days, Pattern
from scheduler.when.text import Unreadable, with_digits


def _numbered(names: str, first: int) -> dict[str, int]:
    return {
        spelling: number
        for number, name in enumerate(names.split(), first)
        for spelling in (name, name[:3])
    }


# Written out, because the calendar module's names follow the host's locale.
DAY_NAMES = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
WEEKDAYS = _numbered(" ".join(DAY_NAMES), 0)
WEEKDAYS |= {"tues": 2, "weds": 3, "thur": 4, "thurs": 4}
MONTHS = _numbered(
    "january february march april may june july august september october november december", 1
)
MONTHS |= {"sept": 9}
AND = r",? (?:and|&) |, ?"
BUSINESS_DAY = r"(?:business|working|work)[ -]?day"

_GROUPS = {"weekday": {1, 2, 3, 4, 5}, "weekend": {6, 0}}
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "last": LAST}
_NUMBER = r"([0-9]{1,2})(?:st|nd|rd|th)?"
_MONTH = rf"({'|'.join(MONTHS)})\.?"
_MONTHLY = re.compile(r"month(?:ly)?,? on (.+)|(.+) of (?:the|every|each) month")
_NAMED_MONTHS = re.compile(rf"(.+?) (?:of|in) (?:every |each )?({_MONTH}(?:(?:{AND}){_MONTH})*)")
_LEAP_YEAR = 2000

_NAMED_TIMES = {"noon": time(12), "midday": time(12), "midnight": time(0)}
_NAME = rf"(?:12 )?(?:{'|'.join(_NAMED_TIMES)})"
_DIGITS = r"[0-9]{1,2}(?:[:.][0-9]{2}(?::[0-9]{2})?)?"
_AM_PM = r"(?: ?[ap]\.? ?m\.?| in the (?:morning|afternoon|evening))"
_OCLOCK = r" o'?clock"
_TIME = rf"(?:{_NAME}|{_DIGITS}(?:{_OCLOCK})?{_AM_PM}?)"
# With no "at" before it, a bare "9" or "9.30" could be a count or a date.
_CLEAR_TIME = (
    rf"(?:{_NAME}|{_DIGITS}(?:{_OCLOCK}{_AM_PM}?|{_AM_PM})|[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}})?)"
)
_TIMES = rf"(?P<times>at {_TIME}(?:(?:{AND}){_TIME})*|{_CLEAR_TIME}(?:(?:{AND}){_CLEAR_TIME})*)"
_TIMES_LAST = re.compile(rf"(?:(?P<days>.+?),? )??{_TIMES}")
_TIMES_FIRST = re.compile(rf"{_TIMES},? (?P<days>.+)")
_TIMES_BETWEEN = re.compile(rf"^(?P<before>.+?),? (?=at ){_TIMES},? (?P<after>(?:on|every) .+)")
_UNNAMED_DAYS = re.compile(
    r"(?:(?:other|second|[0-9]+) )?(?:week|fortnight|month|quarter|year)(?:s|ly)?"
)
_PART_OF_DAY = re.compile(r"(?<!in the )\b(?:at )?(morning|afternoon|evening|night)(?:s|ly)?\b")


def read_phrase(text: str) -> Pattern | AnyOf | None:
    """Read days, times of day or both, or give None if the text has another form."""
    words, clocks = split_days(text)
    days = read_days(words) if words or clocks else None
    if days is None:
        if clocks and _UNNAMED_DAYS.fullmatch(words):
            raise Unreadable('It does not say which days: name them, as in "monday at 9am".')
        return None
    patterns = tuple(Pattern.at(clock, days) for clock in clocks or [time(0)])
    return patterns[0] if len(patterns) == 1 else AnyOf(patterns)


def split_days(text: str) -> tuple[str, list[time]]:
    """Split a schedule into its days and its times. "Evening at 7" is each day, at 19:00."""
    text = with_digits(text)
    part = _PART_OF_DAY.search(text)
    if part:
        before, after = text[: part.start()], text[part.end() :]
        is_day = re.search(r"(?:^|\b(?:every|each|other) )(?:[0-9]+ )?$", before)
        text = " ".join(f"{before}{'day' if is_day else ''}{after}".split())
    text = _TIMES_BETWEEN.sub(r"\g<before> \g<after> \g<times>", text)
    words, clocks = split_times(text)
    words = re.sub(r"^(?:every|each) ", "", words)
    if not part:
        return words, clocks
    if not clocks and re.search(r"\b(?:hour|minute|second)(?:s|ly)?\b", words):
        raise Unreadable(f'The {part[1]} has no fixed hours: write "between 6pm and 11pm".')
    if not clocks:
        raise Unreadable('It names no time of day: add one, as in "every night at 2am".')
    if part[1] != "night":
        return words, [time_in(part[1], clock, text) for clock in clocks]
    clocks = [time_each_night(clock, text) for clock in clocks]
    if not re.fullmatch("(?:(?:other |[0-9]+ )?day)?", words) and min(clocks) < time(12):
        raise Unreadable(
            'After midnight, a night could belong to either day: write "tuesday at 2am".'
        )
    return words, clocks


def split_times(text: str) -> tuple[str, list[time]]:
    """Split a phrase into its words for days and its times of day. Either may be empty."""
    text = with_digits(text)
    match = _TIMES_LAST.fullmatch(text) or _TIMES_FIRST.fullmatch(text)
    if not match:
        return text.removeprefix("on "), []
    words = re.split(AND, match["times"].removeprefix("at "))
    if any(re.search(_AM_PM, word) for word in words) and any(
        re.fullmatch(r"(?:[1-9]|1[0-2])(?:[:.].*[0-9])?", word) for word in words
    ):
        raise Unreadable('Say "am" or "pm" after each of its times, or after none.')
    return (match["days"] or "").removeprefix("on "), [_read_time(word) for word in words]


def read_days(text: str) -> Days | None:
    """Read the dates on which a schedule fires, or give None if the text has another form."""
    if text in ("", "day", "1 day", "daily", "everyday"):
        return Days()
    # Unless they are counted, business days are the weekdays that `skip_days` leaves.
    text = re.sub(rf"(^|\bon ){BUSINESS_DAY}s?", r"\1weekdays", text)
    if weekdays := read_weekdays(re.sub(r"^week(?:ly)?,? on ", "", text)):
        return Days(weekdays=weekdays)
    if monthly := _MONTHLY.fullmatch(text):
        return _read_monthly(re.split(AND, monthly[1] or monthly[2]))
    text = re.sub(r"^(?:year(?:ly)?|annually),? on ", "", text)
    if yearly := read_date(text):
        month, day = yearly
        return Days(months=frozenset({month}), monthdays=frozenset({day}), clamp=True)
    if named := _NAMED_MONTHS.fullmatch(text):
        return _read_in_months(named[1], re.findall(rf"\b{_MONTH}(?![a-z])", named[2]))
    return None


def read_weekdays(text: str) -> frozenset[int] | None:
    """Read names, ranges and groups of weekdays. Sunday is 0."""
    days: set[int] = set()
    for term in re.split(rf"{AND}| ", re.sub(r" (?:to|through) | ?- ?", "-", text)):
        names = [name if name in WEEKDAYS else name.removesuffix("s") for name in term.split("-")]
        if len(names) == 1 and names[0] in _GROUPS:
            days |= _GROUPS[names[0]]
        elif len(names) <= 2 and all(name in WEEKDAYS for name in names):
            first, last = WEEKDAYS[names[0]], WEEKDAYS[names[-1]]
            days |= {(first + step) % 7 for step in range((last - first) % 7 + 1)}
        else:
            return None
    return frozenset(days)


def read_date(text: str) -> tuple[int, int] | None:
    """Read "march 4th" or "4 march" as a month and a day."""
    if match := re.fullmatch(rf"{_MONTH} (?:the )?{_NUMBER}", text):
        name, day = match.groups()
    elif match := re.fullmatch(rf"(?:the )?{_NUMBER} (?:of )?{_MONTH}", text):
        day, name = match.groups()
    else:
        return None
    if not 1 <= int(day) <= monthrange(_LEAP_YEAR, MONTHS[name])[1]:
        raise Unreadable(f"{name.title()} has no day {day}.")
    return MONTHS[name], int(day)


def _read_in_months(text: str, names: list[str]) -> Days | None:
    """Read the days of "last day of february" and "fridays in june and july"."""
    months = frozenset(MONTHS[name] for name in names)
    if weekdays := read_weekdays(text):
        return Days(months=months, weekdays=weekdays)
    days = Days() if text == "day" else _read_monthly(re.split(AND, text))
    if days and days.clamp:
        for name in names:
            read_date(f"{name} {max(1, *days.monthdays)}")  # Refuses a day that the month lacks.
    return days and replace(days, months=months)


def _read_monthly(terms: list[str]) -> Days | None:
    """Read "the 1st", "last day" and "second tuesday"."""
    monthdays: set[int] = set()
    nth: set[tuple[int, int]] = set()
    unit = "day"
    # From the end, because "first and third monday" names its weekday once.
    for term in reversed(terms):
        word, _, named = term.removeprefix("the ").removeprefix("day ").partition(" ")
        unit = named or unit
        if match := re.fullmatch(_NUMBER, word):
            position = int(match[1])
            if not 1 <= position <= (5 if unit in WEEKDAYS else 31):
                kind = unit.title() if unit in WEEKDAYS else "day"
                raise Unreadable(f"No month has a {kind} {position}.")
        elif word in _ORDINALS:
            position = _ORDINALS[word]
        else:
            return None
        if unit in WEEKDAYS:
            nth.add((WEEKDAYS[unit], position))
        elif unit == "day":
            monthdays.add(position)
        else:
            return None
    return Days(
        monthdays=frozenset(monthdays),
        weekdays=frozenset(),
        nth=frozenset(nth),
        either=True,
        clamp=bool(monthdays),
    )


def _read_time(text: str) -> time:
    """With no "am" or "pm", a time is on the 24-hour clock."""
    if (name := text.removeprefix("12 ")) in _NAMED_TIMES:
        return _NAMED_TIMES[name]
    hour, minute, second, *_ = (*map(int, re.findall("[0-9]+", text)), 0, 0)
    half = re.search(_AM_PM, text)
    if hour not in (range(1, 13) if half else range(24)) or minute > 59 or second > 59:
        raise Unreadable(f'There is no time of day "{text}".')
    if hour == 12 and text.endswith(("morning", "evening")):
        raise Unreadable('Say "noon" or "midnight".')
    if half:
        hour = hour % 12 + (12 if re.search("p|afternoon|evening", half[0]) else 0)
    return time(hour, minute, second)
