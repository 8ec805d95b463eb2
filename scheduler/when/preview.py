"""A schedule's coming ticks, with no database."""

from datetime import UTC, datetime

from scheduler.errors import InvalidArguments
from scheduler.when.durations import Duration
from scheduler.when.moments import Moment, parse_moment
from scheduler.when.timetable import Timetable, schedule_text

MAX_COUNT = 10_000


def next_runs(
    when: Duration, timezone: str = "UTC", after: Moment | None = None, count: int = 5
) -> list[datetime]:
    """The first ticks later than `after` (default: now), in UTC. An interval counts from it."""
    if type(count) is not int or not 1 <= count <= MAX_COUNT:
        raise InvalidArguments(f"count must be a whole number from 1 to {MAX_COUNT}, such as 5.")
    now = datetime.now(UTC)
    moment = parse_moment(now if after is None else after, now=now, timezone=timezone)
    timetable = Timetable(schedule_text(when), timezone, moment)
    ticks: list[datetime] = []
    while len(ticks) < count and (tick := timetable.after(moment)):
        ticks.append(moment := tick)
    return ticks
