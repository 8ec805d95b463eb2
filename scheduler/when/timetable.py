"""A recurring job's schedule: the text that is stored, and the ticks that it gives."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from scheduler.when.durations import Span
from scheduler.when.recurrence import Recurrence
from scheduler.when.schedules import Form, read_schedule, zone_in
from scheduler.when.skip_days import SkipDays
from scheduler.when.zones import SECOND, parse_zone, to_utc

_MILLISECOND = timedelta(milliseconds=1)


def anchor_for(text: str, start: datetime | None, now: datetime) -> datetime:
    """The moment from which a schedule counts, if it is declared `now`."""
    if not isinstance(read_schedule(text).form, Recurrence):
        return start or now
    # A rule ticks on whole seconds, from its anchor on. It may tick at `start`. A tick at `now`
    # would not run, and so must not use up COUNT or decide which weeks are the "other" ones.
    if start:
        return (start - _MILLISECOND).replace(microsecond=0) + SECOND
    return now if to_utc(now).microsecond else now + _MILLISECOND


@dataclass(frozen=True, slots=True)
class Timetable:
    """The ticks of a schedule in a time zone.

    An interval counts from `anchor`, and so does "every other". `skip_days` only says which days
    are business days: `Repeat` drops the other ticks on them. A zone in `text` replaces `timezone`.
    """

    text: str
    timezone: str
    anchor: datetime
    skip_days: SkipDays = field(default_factory=SkipDays)

    def __post_init__(self) -> None:
        object.__setattr__(self, "timezone", zone_in(self.text) or self.timezone)
        parse_zone(self.timezone)
        object.__setattr__(self, "anchor", to_utc(self.anchor))

    @property
    def form(self) -> Form:
        """What the text says, as plain data."""
        return read_schedule(self.text).form

    @property
    def is_interval(self) -> bool:
        return isinstance(self.form, Span)

    @property
    def ends(self) -> bool:
        """Whether the text itself gives a last tick, with COUNT or UNTIL."""
        return isinstance(form := self.form, Recurrence) and bool(form.count or form.until)

    @property
    def has_phase(self) -> bool:
        """Whether the ticks depend on `anchor`."""
        return form.has_phase if isinstance(form := self.form, Recurrence) else self.is_interval

    def can_move(self, day: date, to: date) -> bool:
        """Whether holidays can move a tick from one of these days to the other."""
        form = self.form
        if not (isinstance(form, Recurrence) and form.business and form.positions):
            return False
        return form.period(day) == form.period(to)

    def after(self, moment: datetime) -> datetime | None:
        """The first tick later than the moment, in UTC, or None if there is no more."""
        rule, zone = self.form, parse_zone(self.timezone)
        try:
            if isinstance(rule, Span):
                return rule.after(to_utc(moment), zone, self.anchor)
            if isinstance(rule, Recurrence):
                return rule.after(to_utc(moment), zone, self.anchor, self.skip_days)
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
