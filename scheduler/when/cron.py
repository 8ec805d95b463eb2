"""Reads cron lines as crontab(5) defines them, with Quartz's terms, and names the common ones.

croniter expands each line once. It reads some terms in surprising ways ("9-9" and "*/90" as every
value, "R" as a random one), so it gets only terms that were checked here and rewritten as lists of
numbers.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

from scheduler.when.patterns import LAST, Days, Pattern
from scheduler.when.phrases import MONTHS, WEEKDAYS
from scheduler.when.text import Unreadable

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# No duration or phrase starts with two words that are both bare numbers or wildcards.
_CRON_START = re.compile(r"@|\*|[0-9*?,/-]+ [0-9*?]|\S+ \*|.* \* ")
_RANGE = re.compile(r"(?:\*|(?P<start>\w+)(?:-(?P<end>\w+))?)(?:/(?P<step>[0-9]+))?")
_NTH = re.compile(r"(?P<day>\w+)#(?P<nth>[1-5])|l(?P<before>[0-7])|(?P<after>\w+)l")
_MOVING = re.compile(r"(?:l(?:-(?P<back>[0-9]+))?|(?P<day>[0-9]+)(?=w))(?P<nearest>w)?")
# Not the number of a step, as in "*/2", nor that of a week, as in "fri#2".
_WEEKDAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]")
# Every date falls on every weekday within these years.
_FULL_CYCLE = date(2000, 1, 1), date(2028, 1, 1)


class Cron(StrEnum):
    """Common cron lines, by name.

    A member is a `str`, and can be used wherever a schedule is expected, as in
    `@app.job(every=Cron.EVERY_5_MINUTES)`. It ticks on the clock's round numbers in the schedule's
    time zone: at 9:00, 9:05 and so on. The interval `"5 minutes"` instead counts from the moment
    at which the schedule was created.

    The members for a day or longer tick at midnight, except `EVERY_DAY_AT_NOON`. `EVERY_WEEK`
    ticks on Sunday, and `EVERY_WEEKDAY` from Monday to Friday.
    """

    EVERY_SECOND = "* * * * * *"
    EVERY_5_SECONDS = "*/5 * * * * *"
    EVERY_10_SECONDS = "*/10 * * * * *"
    EVERY_30_SECONDS = "*/30 * * * * *"
    EVERY_MINUTE = "* * * * *"
    EVERY_5_MINUTES = "*/5 * * * *"
    EVERY_10_MINUTES = "*/10 * * * *"
    EVERY_15_MINUTES = "*/15 * * * *"
    EVERY_30_MINUTES = "*/30 * * * *"
    EVERY_HOUR = "0 * * * *"
    EVERY_2_HOURS = "0 */2 * * *"
    EVERY_6_HOURS = "0 */6 * * *"
    EVERY_12_HOURS = "0 */12 * * *"
    EVERY_DAY = "0 0 * * *"
    EVERY_DAY_AT_NOON = "0 12 * * *"
    EVERY_WEEKDAY = "0 0 * * 1-5"
    EVERY_WEEK = "0 0 * * 0"
    EVERY_MONTH = "0 0 1 * *"
    LAST_DAY_OF_MONTH = "0 0 L * *"
    EVERY_QUARTER = "0 0 1 */3 *"
    EVERY_YEAR = "0 0 1 1 *"


@dataclass(frozen=True)
class _Field:
    """One field of a cron line, with the numbers and names that it takes."""

    name: str
    low: int
    high: int
    names: Mapping[str, int] = field(default_factory=dict)

    def number(self, word: str) -> int:
        number = int(word) if word.isascii() and word.isdigit() else self.names.get(word)
        if number is None or not self.low <= number <= self.high:
            raise Unreadable(
                f"The {self.name} field takes {self.low} to {self.high}, not {word[:20]!r}."
            )
        return number

    def values(self, expanded: Iterable[int | str]) -> tuple[int, ...]:
        if "*" in expanded:
            return tuple(range(self.low, self.high + 1))
        return tuple(sorted(map(int, expanded)))


_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_MONTHDAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, MONTHS)
_WEEKDAY = _Field("weekday", 0, 7, WEEKDAYS)
_FIELDS = (_SECOND, _MINUTE, _HOUR, _MONTHDAY, _MONTH, _WEEKDAY)


def read_cron(text: str) -> Pattern | None:
    """Read a tidy cron line, or give None if the text has another form."""
    if not _CRON_START.match(text):
        return None
    if text.startswith("@") and text not in _ALIASES:
        raise Unreadable(f"The named lines are {', '.join(_ALIASES)}.")
    words = _ALIASES.get(text, text).split()
    if len(words) not in (5, 6, 7):
        raise Unreadable(f"A cron line has 5 fields, or 6 with seconds first, not {len(words)}.")
    if len(words) == 6 and "?" in (words[2], words[4]):
        raise Unreadable(
            "It has the year last, as on AWS, but six fields here have the seconds first: "
            "leave out the year, and write weekdays by name."
        )
    if len(words) == 7 and words.pop() != "*":
        raise Unreadable('A seventh field is the year, and must be "*": use start and end instead.')
    pattern = _expand(["0", *words][-6:])
    try:
        pattern.days.first(*_FULL_CYCLE)
    except OverflowError:
        raise Unreadable("It never fires: none of its months has such a day.") from None
    return pattern


def check_weekday_numbers(text: str) -> None:
    """Refuse a weekday by its number in a tidy line that has Quartz's "?" or its year field."""
    words = text.split()
    quartz = words[6:] == ["*"] or (len(words) == 6 and "?" in words)
    if quartz and _WEEKDAY_NUMBER.search(words[5]):
        raise Unreadable(
            "Its weekday has two meanings, as Sunday is 1 in Quartz and 0 in cron: "
            'name the day, as in "FRI", "MON-FRI", "FRI#3" or "FRIL".'
        )


def quartz_term(text: str) -> str | None:
    """The first "15w", "lw", "l-3" or range that wraps, in a valid line of 5 or 6 fields."""
    for word, kind in zip(reversed(text.split()), reversed(_FIELDS), strict=False):
        for term in word.split(","):
            if kind is _MONTHDAY and term != "l" and _MOVING.fullmatch(term):
                return term
            if (match := _RANGE.fullmatch(term)) and match["end"]:
                start, end = _ends(match, kind)
                if start > end:
                    return term
    return None


def _expand(words: list[str]) -> Pattern:
    from croniter import croniter  # Slow to import, and many programs have no cron line.

    # croniter cannot mix plain days with "#", "L" or "W", so it sees only the plain ones.
    plain_days, moving = _split_terms(words[3], _MOVING)
    plain, nth = _split_terms(words[5], _NTH)
    plain_words = [*words[:3], ",".join(plain_days or "*"), words[4], ",".join(plain or "*")]
    fields = zip(plain_words, _FIELDS, strict=True)
    line = " ".join(_as_numbers(word, kind) for word, kind in fields)
    expanded, _ = croniter.expand(line, second_at_beginning=True)
    minutes, hours, monthdays, months, weekdays, seconds = expanded
    _, any_minute, any_hour, any_monthday, _, any_weekday = (word[0] in "*?" for word in words)
    days = Days(
        months=frozenset(_MONTH.values(months)),
        monthdays=frozenset(_MONTHDAY.values(monthdays) if plain_days else ())
        | {_read_monthday(term) for term in moving if not term["nearest"]},
        nearest=frozenset(_read_monthday(term) for term in moving if term["nearest"]),
        weekdays=frozenset(_WEEKDAY.values(weekdays) if plain else ()),
        nth=frozenset(map(_read_nth, nth)),
        either=not (any_monthday or any_weekday),
    )
    return Pattern(
        days,
        _HOUR.values(hours),
        _MINUTE.values(minutes),
        _SECOND.values(seconds),
        real_time=any_minute or any_hour,
    )


def _as_numbers(word: str, kind: _Field) -> str:
    if word == "?" and kind in (_MONTHDAY, _WEEKDAY):
        return "*"
    return ",".join(_range_as_numbers(term, kind) for term in word.split(","))


def _split_terms(word: str, special: re.Pattern[str]) -> tuple[list[str], list[re.Match[str]]]:
    """A field's plain terms, and the matches of its special ones."""
    terms = {term: special.fullmatch(term) for term in word.split(",")}
    plain = [term for term, match in terms.items() if not match]
    return plain, [match for match in terms.values() if match]


def _read_monthday(match: re.Match[str]) -> int:
    if match["day"]:
        return _MONTHDAY.number(match["day"])
    if (back := int(match["back"] or 0)) >= _MONTHDAY.high:
        raise Unreadable('The number after "L-" is at most 30.')
    return LAST - back


def _read_nth(match: re.Match[str]) -> tuple[int, int]:
    day = _WEEKDAY.number(match["day"] or match["before"] or match["after"]) % 7
    return day, int(match["nth"] or LAST)


def _range_as_numbers(term: str, kind: _Field) -> str:
    match = _RANGE.fullmatch(term)
    if not match:
        raise Unreadable(f"The {kind.name} field cannot hold {term[:20]!r}.")
    step, size = int(match["step"] or 1), kind.high - kind.low + 1
    if not 1 <= step <= size:
        raise Unreadable(f"A step in the {kind.name} field is 1 to {size}, not {step}.")
    start, end = _ends(match, kind)
    numbers = range(start, end + 1, step) if start <= end else _wrapped(start, end, step, kind)
    # croniter before version 7 refuses 7 for Sunday in a line with seconds.
    return ",".join(str(number % 7 if kind is _WEEKDAY else number) for number in numbers)


def _ends(match: re.Match[str], kind: _Field) -> tuple[int, int]:
    if not match["start"]:
        return kind.low, kind.high
    start = kind.number(match["start"])
    if not match["end"]:
        return start, kind.high if match["step"] else start
    end = kind.number(match["end"])
    return start, 7 if kind is _WEEKDAY and start > end == 0 else end  # Sunday is both 0 and 7.


def _wrapped(start: int, end: int, step: int, kind: _Field) -> list[int]:
    """The numbers of a range that passes the end of its field, such as "22-2".

    At the end of the field, some programs go on counting a step, and others start it again. A step
    is taken only where both give the same numbers. Weeks have two ends, and months four lengths.
    """
    numbers = [*range(start, kind.high + 1), *range(kind.low, end + 1)]
    if step > 1 and (kind in (_MONTHDAY, _WEEKDAY) or (kind.high + 1 - start) % step):
        raise Unreadable(
            f"A step in a range that wraps around the {kind.name} field has two meanings: "
            "list the values."
        )
    return numbers[::step]
