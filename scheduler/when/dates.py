"""The words for days: "weekday", "monday and thursday", "1st of the month", "march 4th"."""

import re
from calendar import monthrange

from scheduler.when.patterns import LAST, Days
from scheduler.when.text import Unreadable


def _numbered(names: str, first: int) -> dict[str, int]:
    return {
        spelling: number
        for number, name in enumerate(names.split(), first)
        for spelling in (name, name[:3])
    }


# Spelt out, because the calendar module's names follow the host's locale.
WEEKDAYS = _numbered("sunday monday tuesday wednesday thursday friday saturday", 0)
WEEKDAYS |= {"tues": 2, "weds": 3, "thur": 4, "thurs": 4}
MONTHS = _numbered(
    "january february march april may june july august september october november december", 1
)
MONTHS |= {"sept": 9}
AND = r",? (?:and|&) |, ?"

_GROUPS = {"weekday": {1, 2, 3, 4, 5}, "weekend": {6, 0}}
_PLACES = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "last": LAST}
_NUMBER = r"([0-9]{1,2})(?:st|nd|rd|th)?"
_MONTH = rf"({'|'.join(MONTHS)})\.?"
_MONTHLY = re.compile(r"month(?:ly)?,? on (.+)|(.+) of (?:the|every|each) month")
_LEAP_YEAR = 2000


def read_days(text: str) -> Days | None:
    """Read the dates on which a schedule fires, or give None if the text has another form."""
    if text in ("", "day", "1 day", "daily", "everyday"):
        return Days()
    if weekdays := read_weekdays(re.sub(r"^week(?:ly)?,? on ", "", text)):
        return Days(weekdays=weekdays)
    if monthly := _MONTHLY.fullmatch(text):
        return _read_monthly(re.split(AND, monthly[1] or monthly[2]))
    if yearly := read_date(re.sub(r"^(?:year(?:ly)?|annually),? on ", "", text)):
        month, day = yearly
        return Days(months=frozenset({month}), monthdays=frozenset({day}), clamp=True)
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
            place = int(match[1])
            if not 1 <= place <= (5 if unit in WEEKDAYS else 31):
                kind = unit.title() if unit in WEEKDAYS else "day"
                raise Unreadable(f"No month has a {kind} {place}.")
        elif word in _PLACES:
            place = _PLACES[word]
        else:
            return None
        if unit in WEEKDAYS:
            nth.add((WEEKDAYS[unit], place))
        elif unit == "day":
            monthdays.add(place)
        else:
            return None
    return Days(
        monthdays=frozenset(monthdays),
        weekdays=frozenset(),
        nth=frozenset(nth),
        either=True,
        clamp=bool(monthdays),
    )
