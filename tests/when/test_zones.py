"""Properties of ticks around the clock changes of every IANA zone."""

import random
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import pytest

from scheduler import next_runs
from scheduler.when.text import Unreadable
from scheduler.when.zones import split_zone

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)


@cache
def changes():
    """Each zone's changes in 2026 and one seeded earlier year; for a zone with none, any moment."""
    rng, found = random.Random(1), []
    for zone in map(ZoneInfo, sorted(available_timezones() - {"localtime"})):
        moments = []
        for year in (2026, rng.randrange(1996, 2026)):
            weeks = [datetime(year, 1, 1, tzinfo=UTC) + 7 * n * DAY for n in range(54)]
            moments += [change(zone, *pair) for pair in pairwise(weeks) if jump(zone, *pair)]
        found += [(zone, moment) for moment in moments or [datetime(2026, 3, 1, tzinfo=UTC)]]
    assert len(found) > 1000
    return found


def jump(zone, start, end):
    return end.astimezone(zone).utcoffset() - start.astimezone(zone).utcoffset()


def change(zone, start, end):
    while end - start > MINUTE:
        middle = start + (end - start) // MINUTE // 2 * MINUTE
        start, end = (start, middle) if jump(zone, start, middle) else (middle, end)
    return end


def wall(moment, zone):
    return moment.astimezone(zone).replace(tzinfo=None)


def test_a_daily_time_fires_once_per_local_day_when_the_clocks_first_reach_it():
    rng = random.Random(2)
    for zone, moment in changes():
        # Close to the change, so that it is often skipped or repeated.
        target = wall(moment - MINUTE, zone) + rng.randrange(-75, 75) * MINUTE
        wanted = [target + n * DAY for n in range(-2, 3)]
        start = (wanted[0] - DAY).replace(tzinfo=zone)
        for text in (f"{target:%M %H} * * *", f"day at {target:%H:%M}", "1 day"):
            for tick, due in zip(next_runs(text, zone.key, start), wanted, strict=True):
                assert wall(tick - MINUTE, zone) < due <= wall(tick, zone), (zone, text, tick)
                assert tick.astimezone(zone).fold == 0, (zone, text, tick)


def test_ticks_strictly_increase():
    rng = random.Random(3)
    texts = ["*/20 * * * *", "0,30 0-23 * * *", "*/30 0-3 * * *", "45 minutes", "1 day", "1 month"]
    texts += ["at 0:00, 1:30, 2:15 and 2:45", "1 day 1 hour"]
    for zone, moment in changes():
        start, text = moment - rng.randrange(120) * MINUTE, rng.choice(texts)
        ticks = [start, *next_runs(text, zone.key, start, 8)]
        assert all(a < b for a, b in pairwise(ticks)), (zone, text, start)


def test_a_wildcard_line_fires_whenever_the_clocks_show_a_match():
    rng = random.Random(4)
    for zone, moment in changes():
        start = moment.replace(minute=0) - 120 * MINUTE
        quarters = [start + n * 15 * MINUTE for n in range(1, 25)]
        hours = {wall(quarter, zone).hour for quarter in rng.sample(quarters, 3)}
        text = f"*/15 {','.join(map(str, hours))} * * *"
        wanted = [quarter for quarter in quarters if wall(quarter, zone).hour in hours]
        assert next_runs(text, zone.key, start, len(wanted)) == wanted, (zone, text, start)


@pytest.mark.parametrize(
    ("text", "rest", "zone"),
    [
        ("day at 9am utc", "day at 9am", "UTC"),
        ("day at 9am, gmt", "day at 9am", "UTC"),
        ("day at 6am in asia/tokyo", "day at 6am", "Asia/Tokyo"),
        ("6am america/new_york time", "6am", "America/New_York"),
        ("0 6 * * * (europe/berlin)", "0 6 * * *", "Europe/Berlin"),
        ("9am utc+2", "9am", "Etc/GMT-2"),
        ("9am gmt-0500", "9am", "Etc/GMT+5"),
        ("9am utc+10:00", "9am", "Etc/GMT-10"),
        ("9am utc+00:00", "9am", "UTC"),
        ("0 0 * * mon/2", "0 0 * * mon/2", None),
        ("9am on sat", "9am on sat", None),
        ("monthly on the last", "monthly on the last", None),
        ("utc", "utc", None),
    ],
)
def test_a_zone_is_split_from_the_end_of_the_text(text, rest, zone):
    assert split_zone(text) == (rest, zone)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9am est", "more than one offset"),
        ("9am cet", "more than one offset"),
        ("9am pacific time", "more than one offset"),
        ("9am in asia/tokio", "time zone is unknown"),
        ("9am utc+20", "time zone is unknown"),
        ("9am utc+5:30", "fixed offset"),
    ],
)
def test_a_zone_in_doubt_is_refused(text, cause):
    with pytest.raises(Unreadable, match=cause):
        split_zone(text)
