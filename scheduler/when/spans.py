"""A length of time as people count it: calendar months and days, then elapsed time."""

from calendar import monthrange
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, datetime, timedelta
from zoneinfo import ZoneInfo

from scheduler.when.zones import first_instant, wall_clock

_MEAN_MONTH = timedelta(days=365.2425 / 12)


@dataclass(frozen=True, slots=True)
class Span:
    months: int = 0
    days: int = 0
    elapsed: timedelta = timedelta(0)
    months_as_days: float = 0
    """The length of `months` with no calendar: 547.5 from "1.5 years", 540 from "18 months"."""

    @property
    def follows_calendar(self) -> bool:
        return bool(self.months or self.days)

    def as_elapsed(self) -> timedelta:
        """The length with no calendar at hand: a year is 365 days, a month 30, a day 24 hours."""
        return timedelta(days=self.months_as_days + self.days) + self.elapsed

    def added_to(self, start: datetime, zone: ZoneInfo, times: int = 1) -> datetime:
        """Count from a UTC moment. Raises OverflowError past the calendar's end."""
        if self.follows_calendar:
            wall = _add_months(wall_clock(start, zone), self.months * times)
            start = first_instant(wall + timedelta(days=self.days * times), zone)
        return start + self.elapsed * times

    def after(self, moment: datetime, zone: ZoneInfo, anchor: datetime) -> datetime:
        """The first of anchor + n * span, for n from 1, that is later than the moment."""
        if not self.follows_calendar:
            return anchor + self.elapsed * max(1, (moment - anchor) // self.elapsed + 1)
        # Months and local days vary in length, so start just short of the estimate.
        mean = _MEAN_MONTH * self.months + timedelta(days=self.days) + self.elapsed
        times = max(1, (moment - anchor) // mean - 1)
        while (tick := self.added_to(anchor, zone, times)) <= moment:
            times += 1
        return tick


def _add_months(wall: datetime, months: int) -> datetime:
    year, index = divmod(wall.year * 12 + wall.month - 1 + months, 12)
    if not MINYEAR <= year <= MAXYEAR:
        raise OverflowError
    month = index + 1
    return wall.replace(year, month, min(wall.day, monthrange(year, month)[1]))
