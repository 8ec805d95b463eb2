"""Which tick a schedule waits for once its `skip_days` have changed.

Most ticks only appear or disappear. The tick of "last business day of the month" moves instead,
and it can move past the present in either direction. Its period must still have exactly one run.
"""

from datetime import datetime, timedelta

from scheduler.model.recurring import Repeat
from scheduler.when import SkipDays

_MILLISECOND = timedelta(milliseconds=1)
_LONGEST_PERIOD = timedelta(days=366)
_WEEKEND = frozenset({6, 7})


def next_tick(
    old: Repeat, new: Repeat, tick: datetime, last_tick: datetime | None, now: datetime
) -> datetime | None:
    """The tick that replaces `tick`. A tick whose time has come stays."""
    if tick <= now:
        return tick
    if _only_in(old, new, tick):
        earlier = new.timetable.latest(tick - _LONGEST_PERIOD, tick)
        if earlier <= now and _has_moved(old, new, tick, earlier):
            # Its new day has passed, so it runs on the first business day that is left.
            closed = SkipDays(new.skip_days.weekdays | _WEEKEND, new.skip_days.dates)
            return closed.next_allowed(tick, new.timetable.timezone)
    following = new.after(max(now, last_tick or now))
    if following and last_tick and _has_moved(old, new, last_tick, following):
        return new.after(following)  # It has run on its old day.
    return following


def _has_moved(old: Repeat, new: Repeat, before: datetime, after: datetime) -> bool:
    can_move = new.timetable.can_move(old.day_of(before), new.day_of(after))
    return can_move and _only_in(old, new, before) and _only_in(new, old, after)


def _only_in(one: Repeat, other: Repeat, tick: datetime) -> bool:
    just_before = tick - _MILLISECOND
    return one.timetable.after(just_before) == tick != other.timetable.after(just_before)
