"""A recurring job's schedule: the text that is stored, and the ticks that it gives."""

import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from scheduler.errors import InvalidArguments
from scheduler.when.cron import check_weekday_numbers, read_cron
from scheduler.when.durations import Duration, Span, read_duration, read_span, write_elapsed
from scheduler.when.moments import Moment, parse_moment
from scheduler.when.patterns import AnyOf, Pattern
from scheduler.when.phrases import read_phrase
from scheduler.when.skip_days import SkipDays
from scheduler.when.text import Unreadable, check_minutes, reading, tidy
from scheduler.when.zones import parse_zone, to_utc

MAX_COUNT = 10_000
_HINT = 'Try an interval ("5 minutes"), a cron line ("0 9 * * *") or a time of day ("day at 9am").'
_SECONDS_OR_TIME = 'That could be seconds or a time of day: add "s", or use a colon.'
_ADVERBS = {
    "hourly": "hour",
    "daily": "day",
    "everyday": "day",
    "weekly": "week",
    "fortnightly": "fortnight",
    "monthly": "month",
    "quarterly": "quarter",
    "yearly": "year",
    "annually": "year",
}
_MILLISECOND = timedelta(milliseconds=1)
_TIME_WITHOUT_COLON = re.compile(r"0[0-9]+|(?:1[0-9]|2[0-3])[0-5][0-9]")


def next_runs(
    when: Duration, timezone: str = "UTC", after: Moment | None = None, count: int = 5
) -> list[datetime]:
    """Compute when a schedule would run. This needs no database and stores nothing.

    Args:
        when: An interval (`"5 minutes"`, a `timedelta` or a number of seconds), a cron line
            (`"0 9 * * *"`, or a member of `Cron`) or a time of day (`"monday at 9am"`).
        timezone: The IANA zone in which `when` and `after` are read.
        after: Only later ticks are returned, and an interval counts from this moment. It is an
            aware `datetime`, a `timedelta` from now, or text such as `"tomorrow at 9am"`.
            The default is now.
        count: How many ticks to return, from 1 to 10,000.

    Returns:
        The ticks in order, in UTC. There are fewer than `count` only if the year 9999 ends first.

    Raises:
        InvalidSchedule: `when`, `timezone` or `after` cannot be read, or is ambiguous.
        InvalidArguments: `count` is not a whole number from 1 to 10,000.
    """
    if type(count) is not int or not 1 <= count <= MAX_COUNT:
        raise InvalidArguments(f"count must be a whole number from 1 to {MAX_COUNT}, such as 5.")
    now = datetime.now(UTC)
    moment = parse_moment(now if after is None else after, now=now, timezone=timezone)
    timetable = Timetable(schedule_text(when), timezone, moment)
    ticks: list[datetime] = []
    while len(ticks) < count and (tick := timetable.after(moment)):
        ticks.append(moment := tick)
    return ticks


def schedule_text(when: str | timedelta | int | float) -> str:
    """Check a new schedule, and give the text to store for it."""
    if isinstance(when, str):
        _check_new(when)
        return when.strip()
    with reading("schedule", when, _HINT):
        return write_elapsed(_read_interval(when).elapsed)


def zone_in(text: str) -> str | None:
    """The IANA name of the zone that a schedule's text gives."""
    _rule(text)
    return None


@dataclass(frozen=True, slots=True)
class Timetable:
    """The ticks of a schedule in a time zone.

    An interval counts from `anchor`. A cron line or a time of day ignores it. `skip_days` only
    says which days are business days: `Repeat` drops the other ticks on them.
    """

    text: str
    timezone: str
    anchor: datetime
    skip_days: SkipDays = field(default_factory=SkipDays)

    def __post_init__(self) -> None:
        _rule(self.text)
        parse_zone(self.timezone)
        object.__setattr__(self, "anchor", to_utc(self.anchor))

    @property
    def is_interval(self) -> bool:
        return isinstance(_rule(self.text), Span)

    @property
    def has_phase(self) -> bool:
        """Whether the ticks depend on `anchor`."""
        return self.is_interval

    def after(self, moment: datetime) -> datetime | None:
        """The first tick later than the moment, in UTC, or None past the calendar's end."""
        rule, zone = _rule(self.text), parse_zone(self.timezone)
        try:
            if isinstance(rule, Span):
                return rule.after(to_utc(moment), zone, self.anchor)
            return rule.after(to_utc(moment), zone)
        except OverflowError:
            return None

    def latest(self, tick: datetime, now: datetime) -> datetime:
        """The last tick up to now, or the given one if none is later."""
        # A binary search between `tick` and `bound`. It takes about forty steps, where stepping
        # through years of missed ticks would take millions.
        bound = now = to_utc(now)
        while (following := self.after(tick)) and following <= now:
            middle = following + (bound - following) / 2
            found = self.after(middle)
            if found and found <= now:
                tick = found
            else:
                tick, bound = following, middle
        return tick


@lru_cache(maxsize=4096)
def _check_new(text: str) -> None:
    _rule(text)
    with reading("schedule", text, _HINT):
        _check_ambiguity(text)


def _check_ambiguity(text: str) -> None:
    """Refuse a schedule that the grammar can read, but that people write with two meanings.

    This check is only for new input. A stored schedule is read without it, and keeps its ticks.
    """
    check_minutes(text)
    words = _words(text)
    if _TIME_WITHOUT_COLON.fullmatch(words):
        raise Unreadable(_SECONDS_OR_TIME)
    check_weekday_numbers(words)


def _words(text: str) -> str:
    return re.sub(r"^(?:every|each|once an?|once per) ", "", tidy(text))


def _rule(text: str) -> Span | Pattern | AnyOf:
    # A hand-edited document may hold anything, and the cache takes only hashable values.
    return _cached_rule(text) if isinstance(text, str) else _read_rule(text)


def _read_rule(text: str) -> Span | Pattern | AnyOf:
    with reading("schedule", text, _HINT):
        words = _words(text)
        if re.fullmatch(r"bi-?(?:week|month|annual)ly", words):
            raise Unreadable("That word has two meanings: twice in that time, or every second one.")
        if re.fullmatch(r"(?:0?[1-9]|1[0-9]|2[0-3])\.[0-5][0-9]", words):
            raise Unreadable(_SECONDS_OR_TIME)
        interval = re.sub(r"^other (?=[a-z]+$)", "2 ", _ADVERBS.get(words, words))
        if pattern := read_cron(words):
            return pattern
        if read_span(interval) is None and (phrase := read_phrase(words)):
            return phrase
        return _read_interval(interval)


_cached_rule = lru_cache(maxsize=4096)(_read_rule)


def _read_interval(value: Duration) -> Span:
    span = read_duration(value)
    if span.as_elapsed() < _MILLISECOND:
        raise Unreadable("An interval must be at least 1 millisecond.")
    return replace(span, elapsed=round(span.elapsed / _MILLISECOND) * _MILLISECOND)
