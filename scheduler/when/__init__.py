"""Durations, moments and schedules, read by a small strict grammar."""

from scheduler.when.cron import Cron
from scheduler.when.describe import describe
from scheduler.when.durations import Duration, parse_duration
from scheduler.when.moments import Moment, parse_moment, place_of
from scheduler.when.phrases import DAY_NAMES
from scheduler.when.schedules import schedule_text, zone_in, zone_of
from scheduler.when.skip_days import DaysToSkip, SkipDays, parse_skip_days
from scheduler.when.timetable import Timetable, anchor_for
from scheduler.when.zones import parse_zone

__all__ = [
    "DAY_NAMES",
    "Cron",
    "DaysToSkip",
    "Duration",
    "Moment",
    "SkipDays",
    "Timetable",
    "anchor_for",
    "describe",
    "parse_duration",
    "parse_moment",
    "parse_skip_days",
    "parse_zone",
    "place_of",
    "schedule_text",
    "zone_in",
    "zone_of",
]
