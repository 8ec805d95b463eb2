"""Reads steps within a day: "15 minutes on weekdays", "30 minutes between 9am and 5pm"."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from scheduler.when.durations import read_span
from scheduler.when.patterns import DAY, HOUR, AnyOf, Days, Pattern, second_of_day
from scheduler.when.phrases import read_days, split_times
from scheduler.when.text import Unreadable
from scheduler.when.zones import SECOND

_CLOCK = r"(?:noon|midday|midnight|[0-9][0-9:.]*(?: ?[ap]\.?m\.?| noon| midnight)?)"
_RANGE = re.compile(
    # With no "between" or "from", "1 to 5" could be dates, and "9am and 5pm" is a list.
    rf",? (?:between |from |(?={_CLOCK}(?: to | ?- ?)[0-9.]+(?::| ?[ap])))"
    rf"(?P<start>{_CLOCK})(?: (?:and|to|until|till|through) | ?- ?)"
    rf"(?P<end>{_CLOCK})(?=,? |$)"
)
_STEP_FIRST = re.compile(
    r"(?!second,? (?!on ))"  # "Every second Tuesday" does not count seconds.
    r"(?P<step>.*(?:hourly|hours?|hrs?|minutes?|mins?|seconds?|secs?|[0-9][hms]))"
    r"(?:,? (?:on |every |each )?(?P<days>.+))?"
)
_STEP_LAST = re.compile(r"(?:on )?(?P<days>.+?),? (?:every |each |(?=hourly))(?P<step>.+)")


@dataclass(frozen=True, slots=True)
class Window:
    """Ticks at `start` and after each `step` up to `end`, which may be past midnight.

    Without an `end` it ticks all day. `patterns` has the same ticks, in the form of cron lines.
    """

    step: timedelta
    days: Days
    start: time
    end: time | None
    patterns: AnyOf = field(repr=False)

    def after(self, moment: datetime, zone: ZoneInfo) -> datetime:
        return self.patterns.after(moment, zone)


def read_window(text: str) -> Window | None:
    """Read a step with days, a range of times or both, or give None for another form."""
    hours = _RANGE.search(f" {text}")
    text = re.sub(r"^,? (?:every |each )?", "", _RANGE.sub("", f" {text}", count=1))
    for match in filter(None, (_STEP_LAST.fullmatch(text), _STEP_FIRST.fullmatch(text))):
        span = read_span(re.sub("^other ", "2 ", match["step"].replace("hourly", "hour")))
        days = read_days(match["days"] or "")
        if span and days and not span.follows_calendar and (hours or match["days"]):
            start, end = _read_range(hours["start"], hours["end"]) if hours else (time(), None)
            _check(span.elapsed, days, start, end)
            return Window(span.elapsed, days, start, end, _patterns(span.elapsed, days, start, end))
    return None


def _read_range(first: str, last: str) -> tuple[time, time]:
    _, clocks = split_times(f"at {first} and {last}")
    if len(clocks) != 2:
        raise Unreadable('Write its times as in "between 9am and 5:30pm".')
    start, end = clocks
    if start == end:
        raise Unreadable("Its range starts and ends at the same time.")
    if end < start < time(13) and re.fullmatch("[1-9][0-9:.]*", last):
        raise Unreadable('Say "am" or "pm" after each of its times.')
    return start, end


def _check(step: timedelta, days: Days, start: time, end: time | None) -> None:
    seconds = step / SECOND
    if not seconds or seconds % 1 or (seconds % 60 and 60 % seconds):
        raise Unreadable("Its step must be whole minutes, or seconds that divide a minute.")
    if end is None:
        if DAY % seconds:
            raise Unreadable(
                "Its step does not divide a day, so the gaps would be uneven: "
                'add a range such as "between 9am and 5pm", or use an interval with skip_days.'
            )
    elif end < start and days != Days():
        raise Unreadable(
            "A tick at midnight or later could belong to either day: end its range by 11:59pm."
        )
    elif seconds > (second_of_day(end) - second_of_day(start)) % DAY:
        raise Unreadable("Its step is longer than its range.")


def _patterns(step: timedelta, days: Days, start: time, end: time | None) -> AnyOf:
    """Join the minutes that have the same seconds, and the hours that have the same minutes."""
    first = second_of_day(start)
    length = DAY - 1 if end is None else (second_of_day(end) - first) % DAY
    seconds_of = defaultdict(list)
    for second in sorted(at % DAY for at in range(first, first + length + 1, step // SECOND)):
        seconds_of[second // 60].append(second % 60)
    minutes_of = defaultdict(list)
    for minute, seconds in seconds_of.items():
        minutes_of[minute // 60, tuple(seconds)].append(minute % 60)
    hours_of = defaultdict(list)
    for (hour, same_seconds), minutes in minutes_of.items():
        hours_of[tuple(minutes), same_seconds].append(hour)
    real_time = step <= HOUR * SECOND
    return AnyOf(
        tuple(Pattern(days, tuple(hours), *rest, real_time) for rest, hours in hours_of.items())
    )
