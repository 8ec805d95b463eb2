import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from scheduler.errors import InvalidSchedule
from scheduler.when import Timetable, schedule_text

NEW_YORK = "America/New_York"


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def assert_ticks(text, zone, start, expected):
    """Start and ticks are in UTC, and in 2026 unless they give a year."""
    tick, *wanted = (
        utc(item if item[:4].isdigit() else f"2026-{item}")
        for item in [start, *expected.split(", ")]
    )
    timetable = Timetable(text, zone, tick)
    ticks = [tick := timetable.after(tick) for _ in wanted]
    assert ticks == wanted
    assert tick.tzinfo is UTC


@pytest.mark.parametrize(
    ("when", "text"),
    [
        ("  Every 5  Minutes\n", "Every 5  Minutes"),
        ("0 9 * * MON", "0 9 * * MON"),
        (300, "5 minutes"),
        (0.2, "200 milliseconds"),
        (1 / 3, "333 milliseconds"),
        (timedelta(days=1), "24 hours"),
        (timedelta(seconds=3661.5), "1 hour 1 minute 1 second 500 milliseconds"),
    ],
)
def test_a_schedule_is_stored_as_readable_text(when, text):
    assert schedule_text(when) == text
    assert schedule_text(text) == text


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("evry day", r'^Cannot read the schedule "evry day"\. Try an interval'),
        ("", "Try an interval"),
        ("0 seconds", "at least 1 millisecond"),
        (0, "at least 1 millisecond"),
        (timedelta(microseconds=10), "at least 1 millisecond"),
        (-5, "negative"),
        (True, "type is bool"),
        (["5 minutes"], "type is list"),
        ("day at 25:00", "no time of day"),
        ("month on the 32nd at 9am", "No month has a day 32"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 31 4,6 *", "never fires"),
        ("*/90 * * * *", "step in the minute field is 1 to 60, not 90"),
        ("*/0 * * * *", "step in the minute field"),
        ("0 24 * * *", "hour field takes 0 to 23"),
        ("0 0 0 * *", "month field takes 1 to 31"),
        ("R * * * *", "minute field takes"),
        ("0 0 0W * *", "month field takes"),
        ("0 0 * * 8", "weekday field takes"),
        ("0 0 * * 5#6", "cannot hold"),
        ("0 23-2/2 * * *", "range that wraps"),
        ("0, 9 * * *", "cannot hold"),
        ("0 9 * *", "5 fields, or 6 with seconds first, not 4"),
        ("0 0 9 * * * 2030", "is the year"),
        ("@reboot", "@daily"),
        pytest.param("0," * 600 + "0 * * * *", "longer than 1000", id="long text"),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_cause(when, cause):
    with pytest.raises(InvalidSchedule, match=cause):
        schedule_text(when)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5 minutes", "01-31 00:05, 01-31 00:10"),
        ("every hour", "01-31 01:00, 01-31 02:00"),
        ("200 milliseconds", "01-31 00:00:00.2, 01-31 00:00:00.4"),
        ("1 hour 30 minutes 5 seconds", "01-31 01:30:05, 01-31 03:00:10"),
        ("1.5 days", "02-01 12:00, 02-03 00:00"),
        ("1 month", "02-28, 03-31, 04-30"),
        ("day at 3:30pm", "01-31 15:30, 02-01 15:30"),
        ("Every Monday at 9am", "02-02 09:00, 02-09 09:00"),
        ("month on the 31st at 9am", "01-31 09:00, 02-28 09:00, 03-31 09:00"),
        ("month on the 30th at noon", "02-28 12:00, 03-30 12:00"),
        ("@daily", "02-01, 02-02"),
        ("@Weekly", "02-01, 02-08"),
        ("*/20 * * * * *", "01-31 00:00:20, 01-31 00:00:40, 01-31 00:01"),
        ("30 15 9 * * *", "01-31 09:15:30, 02-01 09:15:30"),
        ("0 9 * * 0", "02-01 09:00, 02-08 09:00"),
        ("0 9 * * 7", "02-01 09:00, 02-08 09:00"),
        ("0 0 9 * * 7", "02-01 09:00, 02-08 09:00"),
        ("0 9-9 * * *", "01-31 09:00, 02-01 09:00"),
        ("0 0 * * sun-sun", "02-01, 02-08"),
        ("0 0 ? * FRI-SUN", "02-01, 02-06, 02-07, 02-08"),
        ("0 0 * * 1,5#2", "02-02, 02-09, 02-13"),
        ("0 0 L * *", "02-28, 03-31"),
        ("0 0 * * 5L", "02-27, 03-27"),
        ("0 0 * * L5", "02-27, 03-27"),
        ("0 0 * * fri#2", "02-13, 03-13"),
        ("0 0 29 feb *", "2028-02-29, 2032-02-29"),
        ("0 0 3 * mon", "02-02, 02-03, 02-09"),
        ("0 0 */2 * mon", "02-09, 02-23"),
        ("0 0 30 2 mon", "02-02, 02-09"),
    ],
)
def test_a_schedule_ticks_as_it_reads(text, expected):
    assert_ticks(text, "UTC", "01-31", expected)


@pytest.mark.parametrize(
    ("zone", "text", "start", "expected"),
    [
        (NEW_YORK, "0 6 * * *", "03-07 00:00", "03-07 11:00, 03-08 10:00, 03-09 10:00"),
        (NEW_YORK, "30 2 * * *", "03-07 12:00", "03-08 07:00, 03-09 06:30"),
        (NEW_YORK, "0,30 2,3 * * *", "03-07 12:00", "03-08 07:00, 03-08 07:30, 03-09 06:00"),
        (NEW_YORK, "30 1 * * *", "10-31 12:00", "11-01 05:30, 11-02 06:30"),
        (NEW_YORK, "30 1 * * *", "11-01 06:10", "11-02 06:30"),
        (NEW_YORK, "0 * * * *", "11-01 04:30", "11-01 05:00, 11-01 06:00, 11-01 07:00"),
        (NEW_YORK, "*/30 1 * * *", "11-01 05:10", "11-01 05:30, 11-01 06:00, 11-01 06:30"),
        (NEW_YORK, "30 * * * *", "03-08 06:00", "03-08 06:30, 03-08 07:30"),
        (NEW_YORK, "*/30 2 * * *", "03-08 00:00", "03-09 06:00"),
        (NEW_YORK, "day at 2:30am", "03-07 12:00", "03-08 07:00, 03-09 06:30"),
        (NEW_YORK, "1 day", "03-07 14:00", "03-08 13:00, 03-09 13:00"),
        (NEW_YORK, "1 day", "03-07 07:30", "03-08 07:00, 03-09 06:30"),
        (NEW_YORK, "24 hours", "03-07 14:00", "03-08 14:00, 03-09 14:00"),
        ("Europe/Berlin", "30 2 * * *", "10-24 12:00", "10-25 00:30, 10-26 01:30"),
        ("America/Santiago", "0 0 * * *", "09-05 12:00", "09-06 04:00, 09-07 03:00"),
        ("Australia/Lord_Howe", "0 9 * * *", "10-02 00:00", "10-02 22:30, 10-03 22:00"),
        ("Pacific/Apia", "0 9 * * *", "2011-12-29 20:00", "2011-12-30 10:00, 2011-12-30 19:00"),
    ],
)
def test_ticks_are_right_across_a_clock_change(zone, text, start, expected):
    assert_ticks(text, zone, start, expected)


@pytest.mark.parametrize(
    ("text", "moment", "expected"),
    [
        ("1 hour", "2020-01-01", "2026-01-31 01:00:00.001"),
        ("1 hour", "2030-06-01 07:59", "2030-06-01 08:00:00.001"),
        ("1 month", "9000-03-01", "9000-03-31 00:00:00.001"),
        ("0 9 * * *", "2026-02-01 08:59:59.999999", "2026-02-01 09:00"),
        ("0 9 * * *", "2026-02-01 09:00:00.000001", "2026-02-02 09:00"),
    ],
)
def test_the_next_tick_counts_from_the_schedule_in_whole_milliseconds(text, moment, expected):
    timetable = Timetable(text, "UTC", utc("2026-01-31 00:00:00.001999"))
    assert timetable.after(utc(moment)) == utc(expected)


@pytest.mark.parametrize("text", ["1 hour", "1 day", "1 year", "@yearly", "0 * * * *"])
@pytest.mark.parametrize("zone", ["UTC", NEW_YORK, "Asia/Tokyo"])
def test_there_is_no_tick_past_the_end_of_the_calendar(text, zone):
    assert Timetable(text, zone, utc("2026-01-01")).after(utc("9999-12-31 23:30")) is None


@pytest.mark.parametrize("text", ["7 hours", "1 day", "1 month", "30 2 * * *", "0 * 1 * *"])
def test_the_latest_tick_is_the_one_that_stepping_reaches(text):
    first = utc("2026-01-31 07:30")
    timetable = Timetable(text, NEW_YORK, first)
    tick = first
    for _ in range(60):
        following = timetable.after(tick)
        assert timetable.latest(first, following - timedelta(milliseconds=1)) == tick
        assert timetable.latest(first, following) == following
        tick = following


@pytest.mark.parametrize("text", ["1 second", "* * * * * *"])
def test_the_latest_tick_takes_few_steps_after_years_and_one_when_none_was_missed(text):
    asked = []

    class Counting(Timetable):
        def after(self, moment):
            asked.append(moment)
            assert len(asked) < 100
            return super().after(moment)

    start = utc("2026-01-01")
    timetable = Counting(text, NEW_YORK, start)
    assert timetable.latest(start, start + timedelta(seconds=0.5)) == start
    assert len(asked) == 1
    assert timetable.latest(start, utc("2036-05-05 05:05:05.5")) == utc("2036-05-05 05:05:05")


@pytest.mark.parametrize(
    ("text", "zone", "anchor"),
    [
        ("evry day", "UTC", utc("2026-01-01")),
        ({"a": 1}, "UTC", utc("2026-01-01")),
        ("1 day", "Mars/Base", utc("2026-01-01")),
        ("1 day", "UTC", datetime.fromisoformat("2026-01-01")),
    ],
)
def test_a_timetable_with_a_wrong_part_is_refused_when_it_is_made(text, zone, anchor):
    with pytest.raises(InvalidSchedule):
        Timetable(text, zone, anchor)


def test_croniter_loads_on_first_use_and_the_zone_of_the_host_changes_nothing():
    script = (
        "import sys, datetime as d; from scheduler.when import Timetable\n"
        "now = d.datetime(2026, 1, 1, tzinfo=d.UTC); print('croniter' in sys.modules)\n"
        "print(Timetable('0 9 * * *', 'Europe/Berlin', now).after(now))"
    )
    environment = {**os.environ, "TZ": "Asia/Tokyo"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.splitlines() == ["False", "2026-01-01 08:00:00+00:00"]
