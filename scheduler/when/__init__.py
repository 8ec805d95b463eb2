"""Durations, moments and schedules, read by a small strict grammar."""

from scheduler.when.durations import Duration, parse_duration
from scheduler.when.moments import Moment, parse_moment
from scheduler.when.timetable import Timetable, schedule_text
from scheduler.when.weekdays import parse_weekdays
from scheduler.when.zones import parse_zone

__all__ = [
    "Duration",
    "Moment",
    "Timetable",
    "parse_duration",
    "parse_moment",
    "parse_weekdays",
    "parse_zone",
    "schedule_text",
]
