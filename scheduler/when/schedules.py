"""Reads a schedule's text: finds its zone, and passes the rest to the reader of its form."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from scheduler.errors import InvalidSchedule
from scheduler.when.cron import check_weekday_numbers, read_cron
from scheduler.when.durations import (
    MAX_YEARS,
    Duration,
    Span,
    read_duration,
    read_span,
    write_elapsed,
)
from scheduler.when.patterns import AnyOf, Pattern
from scheduler.when.periods import read_period
from scheduler.when.phrases import read_phrase
from scheduler.when.recurrence import Recurrence
from scheduler.when.rrule import check_fires, is_rule, read_rule, unfold
from scheduler.when.text import Unreadable, check_minutes, reading, tidy
from scheduler.when.windows import Window, read_window
from scheduler.when.zones import parse_zone, read_zone_name, same_zone, split_zone

Form: TypeAlias = Span | Pattern | AnyOf | Window | Recurrence

_HINT = 'Try an interval ("5 minutes"), a cron line ("0 9 * * *") or a time of day ("day at 9am").'
_RULE_HINT = 'A rule looks like "RRULE:FREQ=WEEKLY;BYDAY=MO;BYHOUR=9".'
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
_ZONE_FIRST = re.compile(r"""(?:cron_)?tz ?= ?["']?(?P<name>[^ "']+)["']? (?P<rest>.+)""")


class Schedule(NamedTuple):
    """What a schedule's text says. `zone` is an IANA name, if the text has one."""

    form: Form
    zone: str | None


def schedule_text(when: str | timedelta | int | float) -> str:
    """Check a new schedule, and give the text to store for it."""
    if isinstance(when, str):
        _check_new(when)
        return when.strip()
    with reading("schedule", when, _HINT):
        return write_elapsed(_read_interval(when).elapsed)


def zone_in(text: str) -> str | None:
    """The IANA name of the zone that a schedule's text gives."""
    return read_schedule(text).zone


def zone_of(text: str, timezone: str | None, default: str) -> str:
    """A schedule's zone: that of its text, the `timezone` that its caller gave, or the default."""
    named = zone_in(text)
    if named and timezone is not None and not same_zone(named, given := parse_zone(timezone).key):
        raise InvalidSchedule(
            f"The schedule's text names the time zone {named}, but timezone is {given}. "
            "Leave one of them out."
        )
    return named or (default if timezone is None else timezone)


def read_schedule(text: str) -> Schedule:
    # A hand-edited document may hold anything, and the cache takes only hashable values.
    return _cached_read(text) if isinstance(text, str) else _read(text)


def _read(text: str) -> Schedule:
    with reading("schedule", text, _hint(text)):
        words = tidy(text)
        if not is_rule(words) and not is_rule(tidy(unfold(text))):
            words, zone = _split_zones(words)
            try:
                return Schedule(_read_form(_without_every(words)), zone)
            except OverflowError:  # A number is too large for a timedelta.
                raise Unreadable(f"It is longer than {MAX_YEARS} years.") from None
        words, zone = _split_zones(tidy(unfold(text)))
        rule, own_zone = read_rule(words)
        return Schedule(rule, _only_zone(own_zone, zone))


_cached_read = lru_cache(maxsize=4096)(_read)


def _read_form(words: str) -> Form:
    if re.match(r"bi-?(?:week|month|annual)ly\b", words):
        raise Unreadable("That word has two meanings: twice in that time, or every second one.")
    if re.fullmatch(r"(?:0?[1-9]|1[0-9]|2[0-3])\.[0-5][0-9]", words):
        raise Unreadable(_SECONDS_OR_TIME)
    if words.startswith("@every"):
        if read_span(length := words.removeprefix("@every").strip()) is None:
            raise Unreadable('"@every" takes a duration with its units, as in "@every 1h30m".')
        return _read_interval(length)
    if pattern := read_cron(words):
        return pattern
    interval = re.sub(r"^other (?=[a-z]+$)", "2 ", _ADVERBS.get(words, words))
    if read_span(interval) is None and (
        form := read_window(words) or read_period(words) or read_phrase(words)
    ):
        return form
    return _read_interval(interval)


def _read_interval(value: Duration) -> Span:
    span = read_duration(value)
    if span.as_elapsed() < _MILLISECOND:
        raise Unreadable("An interval must be at least 1 millisecond.")
    return replace(span, elapsed=round(span.elapsed / _MILLISECOND) * _MILLISECOND)


def _split_zones(words: str) -> tuple[str, str | None]:
    words, last = split_zone(words)
    if not (match := _ZONE_FIRST.fullmatch(words)):
        return words, last
    return match["rest"], _only_zone(read_zone_name(match["name"]), last)


def _only_zone(one: str | None, other: str | None) -> str | None:
    if one and other and not same_zone(one, other):
        raise Unreadable(f"It names two time zones, {one} and {other}.")
    return one or other


@lru_cache(maxsize=4096)
def _check_new(text: str) -> None:
    form, zone = read_schedule(text)
    with reading("schedule", text, _hint(text)):
        if isinstance(form, Recurrence):
            check_fires(form, parse_zone(zone or "UTC"), datetime.now(UTC))
        else:
            _check_ambiguity(text)


def _check_ambiguity(text: str) -> None:
    """Refuse a schedule that the grammar can read, but that people write with two meanings.

    This check is only for new input. A stored schedule is read without it, and keeps its ticks.
    """
    check_minutes(text)
    words = _without_every(_split_zones(tidy(text))[0])
    if _TIME_WITHOUT_COLON.fullmatch(words):
        raise Unreadable(_SECONDS_OR_TIME)
    check_weekday_numbers(words)


def _without_every(words: str) -> str:
    return re.sub(r"^(?:every|each|once an?|once per) ", "", words)


def _hint(text: object) -> str:
    return _RULE_HINT if isinstance(text, str) and is_rule(text.lower()) else _HINT
