from datetime import UTC, date, datetime, timedelta

import pytest

from scheduler import InvalidSchedule
from scheduler.model.recurring import Repeat
from scheduler.model.skip_changes import next_tick
from scheduler.when import SkipDays, Timetable, parse_skip_days
from scheduler.when.skip_days import MAX_DATES

CHRISTMAS = date(2030, 12, 25)


@pytest.mark.parametrize(
    "days",
    [
        ["weekend", CHRISTMAS],
        ("Sat", "sunday", " 2030-12-25\n"),
        {"weekend": "", CHRISTMAS: "Christmas Day"},
        {"weekend": "", CHRISTMAS: "Christmas Day"}.keys(),
        "sat,sun,2030-12-25",
        "\ufeff2030\u201112\u201125;\r\nsat - sun,",
        "saturday, sunday and 2030/12/25",
        ["weekend", "25 December 2030"],
        "Dec 25th, 2030 and weekends",
    ],
)
def test_weekdays_and_dates_are_read_as_people_give_them(days):
    read = parse_skip_days(days)
    assert read == SkipDays(frozenset({6, 7}), frozenset({CHRISTMAS}))
    assert read.words() == ["saturday", "sunday", "2030-12-25"]


class Calendar(dict):
    years = frozenset()


@pytest.mark.parametrize(
    ("days", "cause"),
    [
        ([datetime(2030, 12, 25, tzinfo=UTC)], r"\.date\(\)"),
        ("2030-12-25T00:00:00Z", "time of day"),
        ("2030-12-25 09:00", "time of day"),
        (["03/04/2027"], "day or the month comes first"),
        ("25.12.2030", "day or the month comes first"),
        ("december 25", "a year"),
        ("2030-02-30", "no date"),
        ("2030-12-24 to 2030-12-31", "range"),
        ("Wednesday, December 25, 2030", "every week"),
        ("wed 2030-12-25", "every week"),
        ([0, 6], "Name them"),
        (iter(["monday"]), "list_iterator"),
        (Calendar(), "years="),
        ([CHRISTMAS + timedelta(n) for n in range(MAX_DATES + 1)], "at most 5,000"),
    ],
)
def test_a_day_that_is_not_clear_is_refused_with_the_cause(days, cause):
    with pytest.raises(InvalidSchedule, match=cause):
        parse_skip_days(days)


def test_one_text_may_hold_all_the_dates():
    dates = {CHRISTMAS + timedelta(n) for n in range(MAX_DATES)}
    assert parse_skip_days(", ".join(map(str, dates))).dates == dates


def test_a_day_that_stops_being_a_holiday_runs_though_the_last_run_is_now_on_one():
    ran, freed, waiting = (datetime(2027, 1, day, 9, tzinfo=UTC) for day in (19, 20, 21))
    old = Repeat(Timetable("business days at 9am", "UTC", ran, parse_skip_days("2027-01-20")))
    new = old.skipping(parse_skip_days("2027-01-19"))
    assert next_tick(old, new, waiting, ran, ran + timedelta(hours=1)) == freed


def test_a_quarter_has_one_run_when_its_business_day_moves_into_another_month():
    friday, monday = datetime(2027, 1, 29, tzinfo=UTC), datetime(2027, 2, 1, tzinfo=UTC)
    plain = Repeat(Timetable("21st business day of the quarter", "UTC", friday))
    holiday = plain.skipping(parse_skip_days("2027-01-01"))
    saturday, next_quarter = friday + timedelta(1), datetime(2027, 4, 29, tzinfo=UTC)
    assert next_tick(plain, holiday, next_quarter, friday, saturday) == next_quarter
    assert next_tick(holiday, plain, monday, None, saturday) == monday
