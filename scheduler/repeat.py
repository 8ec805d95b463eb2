"""A schedule's timing: which ticks it has, and which of them run."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from scheduler.when import Timetable

Every = str | timedelta | int | float


@dataclass(frozen=True, slots=True)
class Repeat:
    timetable: Timetable

    def after(self, moment: datetime) -> datetime | None:
        """The first tick after `moment`, if the schedule has one."""
        return self.timetable.after(moment)

    def tick_to_run(self, tick: datetime, now: datetime) -> datetime:
        """The tick that a run starting `now` stands for, when `tick` is the oldest one owed."""
        return self.timetable.latest(tick, now)
