"""The days on which nothing runs: weekdays, and dates such as holidays."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True, slots=True)
class SkipDays:
    """The option `skip_days`. `weekdays` are ISO numbers, so Monday is 1."""

    weekdays: frozenset[int] = frozenset()
    dates: frozenset[date] = frozenset()

    def __contains__(self, day: date) -> bool:
        return day.isoweekday() in self.weekdays or day in self.dates

    def __bool__(self) -> bool:
        return bool(self.weekdays or self.dates)
