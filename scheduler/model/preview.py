"""The ticks of a schedule that is not stored."""

from datetime import UTC, datetime

from scheduler.errors import InvalidArguments
from scheduler.model.recurring import Repeat
from scheduler.when import (
    DaysToSkip,
    Duration,
    Moment,
    SkipDays,
    Timetable,
    anchor_for,
    parse_moment,
    parse_skip_days,
    schedule_text,
    zone_of,
)

MAX_COUNT = 10_000


def next_runs(
    when: Duration,
    timezone: str | None = None,
    after: Moment | None = None,
    count: int = 5,
    *,
    skip_days: DaysToSkip | None = None,
) -> list[datetime]:
    """Compute when a schedule would run. This needs no database and stores nothing.

    Args:
        when: An interval (`"5 minutes"`, a `timedelta` or a number of seconds), a cron line
            (`"0 9 * * *"`, or a member of `Cron`), a time of day (`"monday at 9am"`) or an
            RFC 5545 rule (`"RRULE:FREQ=WEEKLY;BYDAY=MO;BYHOUR=9"`).
        timezone: The IANA zone in which `when` and `after` are read. The default is the zone that
            `when` names, or else UTC.
        after: Only later ticks are returned, and an interval counts from this moment. It is an
            aware `datetime`, a `timedelta` from now, or text such as `"tomorrow at 9am"`.
            The default is now.
        count: How many ticks to return, from 1 to 10,000.
        skip_days: Weekdays and dates to leave out, as in `every`. They are not business days.

    Returns:
        The ticks in order, in UTC. There are fewer than `count` only if the schedule ends first.

    Raises:
        InvalidSchedule: `when`, `timezone`, `after` or `skip_days` cannot be read, or is
            ambiguous, or `when` names another zone than `timezone`.
        InvalidArguments: `count` is not a whole number from 1 to 10,000.
    """
    if type(count) is not int or not 1 <= count <= MAX_COUNT:
        raise InvalidArguments(f"count must be a whole number from 1 to {MAX_COUNT}, such as 5.")
    now, text = datetime.now(UTC), schedule_text(when)
    timezone = zone_of(text, timezone, "UTC")
    moment = parse_moment(now if after is None else after, now=now, timezone=timezone)
    skipped = SkipDays() if skip_days is None else parse_skip_days(skip_days)
    timetable = Timetable(text, timezone, anchor_for(text, None, moment), skipped)
    return Repeat(timetable).due_times(moment, 0, count)
