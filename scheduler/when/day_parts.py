"""Reads a time of day together with its part of the day: "this evening at 7", "9pm tonight"."""

import re
from datetime import time

from scheduler.when.text import Unreadable

END_OF_DAY = time.max
"""The midnight that ends a day, as in "tonight at midnight"."""

_HOURS = {
    "morning": range(12),
    "afternoon": range(12, 19),
    "evening": range(16, 24),
    "night": range(17, 24),
}
_SMALL_HOURS = range(6)
_PART = "|".join(_HOURS)
_TODAY = re.compile(rf"\b(?:this (?={_PART})|to(?=night\b))")
# "7 in the evening" is a time of day by itself.
_NAMED = re.compile(rf"(?<! in the) (?:at (?=night)|in the (?=\w+ at ))?({_PART})\b")
# "am", "pm", or the leading zero of the 24-hour clock.
_SAYS_WHICH_HALF = re.compile(r"(?<![a-z])[ap]\.? ?m\b|in the |\bat 0|(?<![0-9:.])0[0-9]?[:.][0-9]")


def split_day_part(text: str) -> tuple[str, str | None]:
    """Take the part of the day out of tidy text: "tonight at 9" gives "today at 9" and "night"."""
    text = _TODAY.sub("today ", text)
    match = _NAMED.search(text)
    return (text[: match.start()] + text[match.end() :], match[1]) if match else (text, None)


def time_in(part: str, clock: time, text: str) -> time:
    """The time that `clock` means in a part of the day. `text` is what it was read from."""
    hours = _possible_hours(clock, text)
    if hours == (0, 12) and part == "morning":
        raise Unreadable('Say "noon" or "midnight".')
    for hour in hours:
        if hour in _HOURS[part]:
            return clock.replace(hour=hour)
    if part == "night" and hours[0] in _SMALL_HOURS:
        if clock.replace(hour=hours[0]) == time(0):
            return END_OF_DAY
        raise Unreadable(
            "A night has two dates, and that time is after midnight: name its day, as in "
            '"tomorrow at 1am".'
        )
    raise Unreadable(f"That time is not in the {part}.")


def time_each_night(clock: time, text: str) -> time:
    """The time that `clock` means in "every night at ...", which may be after midnight."""
    hours = [hour for hour in _possible_hours(clock, text) if hour <= 6 or hour in _HOURS["night"]]
    if not hours:
        raise Unreadable("That time is not in the night.")
    if len(hours) > 1:
        raise Unreadable('That hour could begin the night or end it: say "am" or "pm".')
    return clock.replace(hour=hours[0])


def _possible_hours(clock: time, text: str) -> tuple[int, ...]:
    is_noon = clock == time(12) and re.search("noon|midday", text)
    either_half = 1 <= clock.hour <= 12 and not (is_noon or _SAYS_WHICH_HALF.search(text))
    return (clock.hour % 12, clock.hour % 12 + 12) if either_half else (clock.hour,)
