"""Scales `app.history` for the charts, whose templates draw on a height of 100."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, NamedTuple

from scheduler.model.stats import Tally


class Period(NamedTuple):
    """How far a chart looks back, and in which steps."""

    span: str
    step: str
    axis: tuple[str, ...]


PeriodName = Literal["hour", "day", "week"]
PERIODS: dict[PeriodName, Period] = {
    "hour": Period("1 hour", "1 minute", ("60m ago", "45m", "30m", "15m", "now")),
    "day": Period("1 day", "30 minutes", ("24h ago", "18h", "12h", "6h", "now")),
    "week": Period("7 days", "3 hours", ("7d ago", "3d 12h", "now")),
}


@dataclass(frozen=True)
class Chart:
    """The tallies of one period."""

    period: Period
    tallies: list[Tally]

    @property
    def most_runs(self) -> int:
        """The top of the scale of runs."""
        return _round_up(max(tally.succeeded + tally.failed for tally in self.tallies))

    def longest(self, field: str) -> timedelta:
        """The top of the scale for a field that is a duration."""
        peak = max(getattr(tally, field) or timedelta(0) for tally in self.tallies)
        units = (timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1))
        unit = next((unit for unit in units if peak > unit), timedelta(milliseconds=1))
        return unit * _round_up(-(-peak // unit))


def _round_up(peak: int) -> int:
    step = max(2, 10 ** (len(str(peak)) - 1) // 5)  # Even, so the middle label is a whole number.
    return max(1, -(-peak // step)) * step
