"""The days on which nothing runs: weekdays, and dates such as holidays."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import TypeAlias

from scheduler.errors import InvalidSchedule
from scheduler.when.phrases import DAY_NAMES, MONTHS, WEEKDAYS, read_weekdays
from scheduler.when.text import Unreadable, reading, tidy
from scheduler.when.zones import first_instant, parse_zone, wall_clock

DaysToSkip: TypeAlias = str | date | Collection[str | date]

MAX_DATES = 5000
_MAX_TEXT = 40 * MAX_DATES
_TOO_MANY = f"skip_days takes at most {MAX_DATES:,} dates."
_HINT = (
    'Name them, as in ["saturday", "sunday", "2030-12-25"]: systems do not agree on the numbers '
    "of weekdays."
)
_MONTH = rf"({'|'.join(MONTHS)})\.?"
_DAY = r"([0-9]{1,2})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?<![^ ,])(?:([0-9]{{4}})[-/]([0-9]{{1,2}})[-/]([0-9]{{1,2}})"
    rf"|{_DAY} (?:of )?{_MONTH},? ([0-9]{{4}})|{_MONTH} {_DAY},? ([0-9]{{4}}))(?![^ ,])"
)
_CAUSES = {
    r"[0-9]t[0-9]|[0-9]:[0-9]": "It has a time of day, so its date depends on the time zone.",
    r"\b[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}": (
        "Countries do not agree on whether the day or the month comes first."
    ),
    rf"\b{_MONTH}\b": "A date needs a day, a month and a year.",
    r"(?:^|, )(?:-|to|through)(?:,|$)": "It has a range of dates: list each date.",
}


@dataclass(frozen=True, slots=True)
class SkipDays:
    """The option `skip_days`. `weekdays` are ISO numbers, so Monday is 1."""

    weekdays: frozenset[int] = frozenset()
    dates: frozenset[date] = frozenset()

    def __contains__(self, day: date) -> bool:
        return day.isoweekday() in self.weekdays or day in self.dates

    def __bool__(self) -> bool:
        return bool(self.weekdays or self.dates)

    def words(self) -> list[str]:
        """The weekdays by name and then the dates, as `parse_skip_days` reads them."""
        names = [DAY_NAMES[day % 7] for day in sorted(self.weekdays)]
        return names + [day.isoformat() for day in sorted(self.dates)]

    def next_allowed(self, moment: datetime, timezone: str) -> datetime:
        """The moment itself, or the same local time on the next day that is not skipped."""
        zone = parse_zone(timezone)
        try:
            wall = wall_clock(moment, zone)
            if wall.date() not in self:
                return moment
            while len(self.weekdays) < 7:
                wall += timedelta(days=1)
                # If the clocks skip this time, the instant may be on the day after.
                if wall_clock(moved := first_instant(wall, zone), zone).date() not in self:
                    return moved
        except OverflowError:
            raise InvalidSchedule("skip_days leaves no day before the year 9999 ends.") from None
        raise InvalidSchedule("skip_days leaves out every day of the week.")


def parse_skip_days(days: DaysToSkip) -> SkipDays:
    """Read weekdays by name and dates. Of a dict, the keys are read."""
    weekdays: set[int] = set()
    dates: set[date] = set()
    with reading("days", "skip_days", _HINT):
        items = _items(days)
    for item in items:
        with reading("days", item, _HINT):
            one = _read_item(item)
        weekdays |= one.weekdays
        dates |= one.dates
        if len(dates) > MAX_DATES:
            raise InvalidSchedule(_TOO_MANY)
    return SkipDays(frozenset(weekdays), frozenset(dates))


def _items(days: object) -> Collection[object]:
    if isinstance(days, str | bytes) or not isinstance(days, Collection):
        return [days]
    if isinstance(days, Mapping) and not days and hasattr(days, "years"):
        # The package `holidays` fills such a calendar only when it is asked about a date.
        raise Unreadable("The calendar is empty: give it its years, as in years=range(2030, 2040).")
    if len(days) > 2 * MAX_DATES:  # Some may be weekdays, or the same date twice.
        raise InvalidSchedule(_TOO_MANY)
    return days


def _read_item(item: object) -> SkipDays:
    if isinstance(item, datetime):
        raise Unreadable("It is a datetime, whose date depends on the time zone: use its .date().")
    if isinstance(item, date):
        return SkipDays(dates=frozenset({date(item.year, item.month, item.day)}))
    if not isinstance(item, str):
        raise Unreadable(f"A day is text or a date, not of the type {type(item).__name__}.")
    if len(item) > _MAX_TEXT:
        raise InvalidSchedule(_TOO_MANY)
    return _read_text(item)


@lru_cache(maxsize=256)
def _read_text(text: str) -> SkipDays:
    # Word by word, because a list of dates may be longer than `tidy` allows.
    text = " ".join(filter(None, map(tidy, re.sub("[,;]", ", ", text).split())))
    dates = frozenset(map(_read_date, _DATE.finditer(text)))
    terms = (term.strip() for term in _DATE.sub(",", text).split(","))
    rest = ", ".join(filter(None, (re.sub(r"^(?:and|&)(?: |$)| (?:and|&)$", "", t) for t in terms)))
    weekdays = read_weekdays(tidy(rest)) if rest else frozenset()
    if weekdays is None:
        causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, rest))
        raise Unreadable(next(causes, "One of them is no day of the week, and no date."))
    return SkipDays(frozenset(number or 7 for number in weekdays), dates)


def _read_date(match: re.Match[str]) -> date:
    if match[1]:
        year, month, day = int(match[1]), int(match[2]), int(match[3])
    else:
        year, month = int(match[6] or match[9]), MONTHS[match[5] or match[7]]
        day = int(match[4] or match[8])
    try:
        found = date(year, month, day)
    except ValueError:
        raise Unreadable(f'The calendar has no date "{match[0]}".') from None
    before = match.string[max(0, match.start() - 12) : match.start()].split()[-1:]
    name = "".join(before) if match[1] else "".join(before).rstrip(",")
    if name in WEEKDAYS and (not match[1] or WEEKDAYS[name] == found.isoweekday() % 7):
        raise Unreadable(
            f'"{name}" could belong to the date after it, or mean every week: '
            "leave it out, or put it after the dates."
        )
    return found
