"""The words for times of day, and the schedules made of them: "monday at 9am"."""

import re
from datetime import time

from scheduler.when.dates import AND, read_days
from scheduler.when.numerals import with_digits
from scheduler.when.patterns import AnyOf, Pattern
from scheduler.when.text import Unreadable

_NAMED = {"noon": time(12), "midday": time(12), "midnight": time(0)}
_NAME = rf"(?:12 )?(?:{'|'.join(_NAMED)})"
_DIGITS = r"[0-9]{1,2}(?:[:.][0-9]{2}(?::[0-9]{2})?)?"
_HALF = r"(?: ?[ap]\.? ?m\.?| in the (?:morning|afternoon|evening))"
_OCLOCK = r" o'?clock"
_TIME = rf"(?:{_NAME}|{_DIGITS}(?:{_OCLOCK})?{_HALF}?)"
# With no "at" before it, a bare "9" or "9.30" could be a count or a date.
_EVIDENT = (
    rf"(?:{_NAME}|{_DIGITS}(?:{_OCLOCK}{_HALF}?|{_HALF})|[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}})?)"
)
_TIMES = rf"(?P<times>at {_TIME}(?:(?:{AND}){_TIME})*|{_EVIDENT}(?:(?:{AND}){_EVIDENT})*)"
_TIMES_LAST = re.compile(rf"(?:(?P<days>.+?),? )??{_TIMES}")
_TIMES_FIRST = re.compile(rf"{_TIMES},? (?P<days>.+)")
_SOME_OF_THEM = re.compile(r"(?:other|second|[0-9]+) [a-z]|(?:week|month|year)(?:ly)?$")


def split_times(text: str) -> tuple[str, list[time]]:
    """Part a phrase into its words for days and its times of day. Either may be empty."""
    text = with_digits(text)
    match = _TIMES_LAST.fullmatch(text) or _TIMES_FIRST.fullmatch(text)
    if not match:
        return text.removeprefix("on "), []
    words = re.split(AND, match["times"].removeprefix("at "))
    if any(re.search(_HALF, word) for word in words) and any(
        re.fullmatch(r"(?:[1-9]|1[0-2])(?:[:.].*[0-9])?", word) for word in words
    ):
        raise Unreadable('Say "am" or "pm" after each of its times, or after none.')
    return (match["days"] or "").removeprefix("on "), [_read_time(word) for word in words]


def read_phrase(text: str) -> Pattern | AnyOf | None:
    """Read days, times of day or both, or give None if the text has another form."""
    words, clocks = split_times(text)
    words = re.sub(r"^(?:every|each) ", "", words)
    days = read_days(words) if words or clocks else None
    if days is None:
        if (clocks or re.search("days?$", words)) and _SOME_OF_THEM.match(words):
            raise Unreadable('It does not say which days: name them, as in "monday at 9am".')
        return None
    patterns = tuple(Pattern.at(clock, days) for clock in clocks or [time(0)])
    return patterns[0] if len(patterns) == 1 else AnyOf(patterns)


def _read_time(text: str) -> time:
    """With no "am" or "pm", a time is on the 24-hour clock."""
    if (name := text.removeprefix("12 ")) in _NAMED:
        return _NAMED[name]
    hour, minute, second, *_ = (*map(int, re.findall("[0-9]+", text)), 0, 0)
    half = re.search(_HALF, text)
    if hour not in (range(1, 13) if half else range(24)) or minute > 59 or second > 59:
        raise Unreadable(f'There is no time of day "{text}".')
    if hour == 12 and text.endswith(("morning", "evening")):
        raise Unreadable('Say "noon" or "midnight".')
    if half:
        hour = hour % 12 + (12 if re.search("p|afternoon|evening", half[0]) else 0)
    return time(hour, minute, second)
