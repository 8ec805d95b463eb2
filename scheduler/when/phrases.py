"""The words for days and times of day, and the schedules made of them: "monday at 9am"."""

import re
from datetime import time

from scheduler.when.patterns import Days, Pattern
from scheduler.when.text import Unreadable


def _numbered(names: str, first: int) -> dict[str, int]:
    return {
        spelling: number
        for number, name in enumerate(names.split(), first)
        for spelling in (name, name[:3])
    }


# Spelt out, because the calendar module's names follow the host's locale.
WEEKDAYS = _numbered("sunday monday tuesday wednesday thursday friday saturday", 0)
MONTHS = _numbered(
    "january february march april may june july august september october november december", 1
)

_NAMED_TIMES = {"noon": time(12), "midnight": time(0)}
_TIME = re.compile(r"([0-9]{1,2})(?::([0-9]{2})(?::([0-9]{2}))?)?(?: ?([ap])m)?")
_MONTHDAY = re.compile(r"month on the ([0-9]{1,2})(?:st|nd|rd|th)?")


def read_time(text: str) -> time:
    """Read a time of day. With no "am" or "pm" it is on the 24-hour clock."""
    if text in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    match = _TIME.fullmatch(text)
    if not match:
        raise Unreadable
    hour, minute, second = (int(part or 0) for part in match.groups()[:3])
    half = match[4]
    if hour not in (range(1, 13) if half else range(24)) or minute > 59 or second > 59:
        raise Unreadable(f'There is no time of day "{text}".')
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    return time(hour, minute, second)


def read_days(text: str) -> Days:
    """Read the dates of a schedule: "day", "monday" or "month on the 31st"."""
    if text == "day":
        return Days()
    if text in WEEKDAYS:
        return Days(weekdays=frozenset({WEEKDAYS[text]}))
    if match := _MONTHDAY.fullmatch(text):
        number = int(match[1])
        if not 1 <= number <= 31:
            raise Unreadable(f"No month has a day {number}.")
        return Days(monthdays=frozenset({number}), clamp=True)
    raise Unreadable


def read_phrase(text: str) -> Pattern | None:
    """Read "<days> at <time>", or give None if the text has another form."""
    days, at, clock = text.partition(" at ")
    return Pattern.at(read_time(clock), read_days(days)) if at else None
