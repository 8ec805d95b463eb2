import random
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime
from zoneinfo import ZoneInfo

import pytest

from scheduler.errors import InvalidSchedule
from scheduler.when import parse_moment, parse_zone

# Saturday, 22:00 in New York, where the clocks go forward that night. It is Sunday in UTC.
NOW = datetime(2026, 3, 8, 3, tzinfo=UTC)


def read(value):
    return parse_moment(value, now=NOW, timezone="America/New_York")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("now", "2026-03-08 03:00"),
        ("in 20 minutes", "2026-03-08 03:20"),
        ("20 minutes", "2026-03-08 03:20"),
        ("in 1 day", "2026-03-09 02:00"),
        ("in 24 hours", "2026-03-09 03:00"),
        ("in 1 month", "2026-04-08 02:00"),
        (timedelta(days=1), "2026-03-09 03:00"),
        (timedelta(hours=-1), "2026-03-08 02:00"),
        (timedelta(microseconds=1999), "2026-03-08 03:00:00.001"),
        ("today at 11:30pm", "2026-03-08 04:30"),
        (" Tomorrow  at NOON ", "2026-03-08 16:00"),
        ("tomorrow at 9", "2026-03-08 13:00"),
        ("tomorrow at 9 am", "2026-03-08 13:00"),
        ("tomorrow at 12am", "2026-03-08 05:00"),
        ("tomorrow at 12pm", "2026-03-08 16:00"),
        ("tomorrow at 2:30", "2026-03-08 07:00"),
        ("saturday at 23:00", "2026-03-08 04:00"),
        ("saturday at 9am", "2026-03-14 13:00"),
        ("tonight at 11", "2026-03-08 04:00"),
        ("at 11:30 tonight", "2026-03-08 04:30"),
        ("tonight at midnight", "2026-03-08 05:00"),
        ("tomorrow night at midnight", "2026-03-09 04:00"),
        ("tomorrow evening at seven", "2026-03-08 23:00"),
        ("tomorrow afternoon at 12:30", "2026-03-08 16:30"),
        ("tomorrow morning at 12:30am", "2026-03-08 05:30"),
        ("tomorrow at 7 in the evening", "2026-03-08 23:00"),
        ("tuesday afternoon next week at 4", "2026-03-10 20:00"),
        ("tuesday at 4pm next week", "2026-03-10 20:00"),
        ("Sun, 08 Mar 2026 00:30:00 UT", "2026-03-08 00:30"),
        ("monday this week at 9", "2026-03-02 14:00"),
        ("2 days later at 9am", "2026-03-09 13:00"),
        ("today at 9am utc", "2026-03-08 09:00"),
        ("today at 9am utc-5", "2026-03-07 14:00"),
        ("Sun, 08 Mar 2026 00:30:00 +0530", "2026-03-07 19:00"),
        ("Sun, 08 Mar 2026 00:30:00 -0000", "2026-03-08 00:30"),
        ("Sun, 08-Mar-2026 00:30:00 GMT", "2026-03-08 00:30"),
        ("Sun Mar 8 00:30:00 2026 +0100", "2026-03-07 23:30"),
        ("Sun Mar  8 00:30:00 2026", "2026-03-08 05:30"),
        ("Sat 2027-03-27 02:30:00 +0100", "2027-03-27 01:30"),
        ("2026-03-29 02:30 Europe/Berlin", "2026-03-29 01:00"),
        ("2026-07-01", "2026-07-01 04:00"),
        ("2026-07-01 09:00", "2026-07-01 13:00"),
        ("2026-11-01T01:30", "2026-11-01 05:30"),
        ("2026-07-01T09:00:00.123456Z", "2026-07-01 09:00:00.123"),
        ("2026-07-01T09:00:00+02:00", "2026-07-01 07:00"),
        ("20260701T090000Z", "2026-07-01 09:00"),
        ("9000-01-01T00:00:00Z", "9000-01-01 00:00"),
        (datetime(9000, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")), "8999-12-31 15:00"),
    ],
)
def test_a_moment_is_read_in_its_zone_and_given_in_utc(value, expected):
    moment = read(value)
    assert moment == datetime.fromisoformat(expected + "Z")
    assert moment.tzinfo is UTC


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (datetime.fromisoformat("2030-01-01"), r"no time zone. Use datetime.now\(UTC\)"),
        (timedelta.max, "outside the years"),
        ("in 9000 years", "outside the years"),
        ("in 99999999999999999999 hours", "outside the years"),
        ("9999-12-31T23:00", "outside the years"),
        ("2026-02-30", "not a valid ISO 8601"),
        ("tomorrow at 13pm", "no time of day"),
        ("tomorrow at 9:60", "no time of day"),
        ("today at midnight", "start of today or its end"),
        ("2027-03-04T09:00Z +0200", "two offsets"),
        ("tonight at 12:30", "two dates"),
        ("tonight at 9am", "not in the night"),
        ("tonight at 07:00", "not in the night"),
        ("tonight at 12pm", "not in the night"),
        ("this evening at 2", "not in the evening"),
        ("this afternoon at 9", "not in the afternoon"),
        ("tomorrow morning at 12", '"noon" or "midnight"'),
        ("march 4th evening", "no time of day"),
        ("monday, march 10th at 9am", "2026-03-10 is a Tuesday, not a Monday"),
        ("Mon, 30 Feb 2026 09:00:00 GMT", "no such date"),
        ("Thu Mar 4 09:00:00 EST 2027", "more than one offset"),
        ("2026-07-01T09:00+01:00[Europe/Berlin]", "not that of its time zone"),
        ("tomorrow at 9:00 -10:00", r'00"\. Try'),
        ("Thu, 04 Mar 27 09:00:00 GMT", r'GMT"\. Try'),
        (1_800_000_000, "type is int"),
        (NOW.date(), "type is date"),
    ],
)
def test_a_wrong_moment_is_refused_with_its_cause(value, cause):
    with pytest.raises(InvalidSchedule, match=cause):
        read(value)


@pytest.mark.parametrize(
    "text",
    ["", "03/04/2027", "20270304", "in 5", "2027-03-04 09.30", "2027-03-04-05:00", "someday at 9"],
)
def test_an_unknown_or_ambiguous_moment_is_refused_with_examples(text):
    with pytest.raises(InvalidSchedule) as refusal:
        read(text)
    assert str(refusal.value).startswith(f'Cannot read the time "{text}". Try "in 20 minutes"')


@pytest.mark.parametrize("name", ["Europe/Berlin", " europe/berlin\n"])
def test_a_zone_is_found_in_any_letter_case(name):
    assert parse_zone(name).key == "Europe/Berlin"


@pytest.mark.parametrize("name", ["Mars/Base", "", "Europe", "../UTC", "localtime", None, []])
def test_an_unknown_zone_is_refused_with_an_example(name):
    with pytest.raises(InvalidSchedule, match=r"Cannot read the time zone .*Europe/Berlin"):
        parse_zone(name)


def test_on_a_sunday_next_week_has_two_meanings():
    with pytest.raises(InvalidSchedule, match="starts on Sunday for some"):
        parse_moment("tuesday next week at 9am", now=NOW, timezone="UTC")


def test_a_header_or_a_javascript_date_gives_back_the_moment_that_was_written():
    rng = random.Random(1)
    for _ in range(200):
        zone = timezone(timedelta(minutes=15 * rng.randint(-48, 56)))
        moment = (NOW + timedelta(seconds=rng.randrange(10**9))).astimezone(zone)
        assert read(format_datetime(moment)) == moment
        assert read(format_datetime(moment.astimezone(UTC), usegmt=True)) == moment
        assert read(f"{moment:%a %b %d %Y %H:%M:%S GMT%z} (Mitteleuropäische Zeit)") == moment
