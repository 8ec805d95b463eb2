import random
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from scheduler import InvalidSchedule, next_runs
from scheduler.when import SkipDays, Timetable, anchor_for, schedule_text, zone_in
from scheduler.when.durations import MAX_YEARS
from scheduler.when.zones import first_instant

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 1, 15, 10, 17, 23, 456_000, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)


def utc(texts):
    return [datetime.fromisoformat(f"{text}Z") for text in texts.split(", ")]


def ticks(timetable, moment, count):
    found = []
    while len(found) < count and (moment := timetable.after(moment)):
        found.append(moment)
    return found


def random_rule(rng):
    """A rule that fires often enough for dateutil to iterate over it quickly."""

    def some(values):
        return ",".join(map(str, rng.sample(list(values), rng.randint(1, 3))))

    days = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
    freq = rng.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY"])
    choices = [f"BYDAY={some(days)}", f"BYMONTHDAY={some([1, 2, 13, 28, -1, -3])}", ""]
    if freq in ("YEARLY", "MONTHLY"):
        choices.append(f"BYDAY={some(f'{n}{day}' for day in days for n in (1, 2, 4, -1, -2))}")
    if freq == "YEARLY":
        choices.append(f"BYYEARDAY={some([1, 60, 200, 366, -1])}")
        choices.append(f"BYWEEKNO={some([1, 20, 53, -1])};BYDAY={some(days)}")
    parts = [rng.choice(choices)]
    if not parts[0].startswith(("BYYEAR", "BYWEEK")) and rng.random() < 0.3:
        parts.append(f"BYMONTH=3,10,{some(range(1, 13))}")
    if rng.random() < 0.6:
        parts.append(f"BYHOUR={some([0, 1, 2, 3, 9, 23])}")
    if rng.random() < 0.4:
        parts.append(f"BYMINUTE={some([0, 15, 30, 59])}")
    # In its first week, dateutil counts BYSETPOS from DTSTART and not from the week's start.
    if any(parts) and freq != "WEEKLY" and rng.random() < 0.4:
        parts.append(f"BYSETPOS={rng.choice([1, -1])},{some([2, 3, -2, 9])}")
    # These steps reach every month, weekday and hour.
    interval = rng.choice({"HOURLY": [5, 11], "WEEKLY": [1, 2, 3]}.get(freq, [1, 1, 5, 11]))
    parts += [f"FREQ={freq}", f"INTERVAL={interval}", f"WKST={rng.choice(days)}"]
    return ";".join(filter(None, parts))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
def test_a_rule_ticks_as_dateutil_iterates_from_any_moment(zone):
    rng = random.Random(zone)
    for _ in range(40):
        start = datetime.fromisoformat("2026-01-01") + timedelta(seconds=rng.randrange(10**8))
        text = f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:{random_rule(rng)}"
        expected = sorted({first_instant(at, ZoneInfo(zone)) for at in islice(rrulestr(text), 30)})
        expected = [tick for tick in expected if tick.year < start.year + MAX_YEARS]
        timetable = Timetable(text, zone, NOW)
        assert ticks(timetable, NOW.replace(2020), len(expected)) == expected, text
        at = rng.randrange(1, len(expected))
        moment = expected[at - 1] + (expected[at] - expected[at - 1]) * rng.random()
        assert timetable.after(moment) == expected[at], text


@pytest.mark.parametrize(
    "rule",
    [
        "FREQ=MINUTELY;INTERVAL=97;BYHOUR=9,10,11;BYDAY=MO,WE",
        "FREQ=MINUTELY;INTERVAL=7;BYSECOND=5,10,50;BYSETPOS=-2",
        "FREQ=SECONDLY;INTERVAL=7001;BYMONTHDAY=16,18",
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TU,SU;BYHOUR=11,17;BYSETPOS=2,-1",
        "FREQ=MONTHLY;BYDAY=FR;BYMONTHDAY=13;COUNT=7",
        "FREQ=DAILY;INTERVAL=3;UNTIL=20270120T090000",
    ],
)
def test_other_rules_tick_as_dateutil_iterates(rule):
    text = f"DTSTART:20270111T090000\nRRULE:{rule}"
    expected = [at.replace(tzinfo=UTC) for at in islice(rrulestr(text), 40)]
    assert next_runs(text, after="2027-01-01", count=40) == expected


@pytest.mark.parametrize("after", ["2027-03-27 22:50", "2027-10-30 22:50"])
@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("FREQ=DAILY;BYHOUR=2;BYMINUTE=30", "30 2 * * *"),
        ("FREQ=MINUTELY;BYHOUR=2;BYMINUTE=30", "30 2 * * *"),
        ("FREQ=HOURLY;BYMINUTE=30", "30 * * * *"),
        ("DTSTART:20200101 FREQ=MINUTELY;INTERVAL=20", "*/20 * * * *"),
        ("every 20 minutes on weekends", "*/20 * * * sat,sun"),
        ("every 20 minutes between 1am and 3:40am", "*/20 1-3 * * *"),
    ],
)
def test_a_clock_change_does_what_it_does_to_a_cron_line(text, line, after):
    assert next_runs(text, BERLIN.key, after, 20) == next_runs(line, BERLIN.key, after, 20)


@pytest.mark.parametrize("after", ["2027-03-28 00:10", "2027-10-31 00:10"])
def test_count_is_the_number_of_ticks_across_a_clock_change(after):
    assert len(next_runs("FREQ=HOURLY;COUNT=5", BERLIN.key, after, 9)) == 5


@pytest.mark.parametrize(
    "text",
    [
        "DTSTART;TZID=Asia/Tokyo:20270104T090000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2\r\n",
        "RRULE:FREQ=WEEKLY;INTERVAL=2;\nDTSTART;TZID=Asia/Tokyo:20270104T090000",
        "DTSTART;TZID=Asia/To\r\n kyo:202701\r\n\t04T090000\r\nRRULE:FR\r\n EQ=WEEKLY;INTERVAL=2",
        "\n    dtstart;tzid=asia/tokyo:20270104t090000\n    freq=weekly; interval=2\n",
        'DTSTART;VALUE=DATE-TIME;TZID="Asia/Tokyo":20270104T090000\\nRRULE:FREQ=WEEKLY;INTERVAL=2',
        "FREQ=WEEKLY;DTSTART=20270104T090000;INTERVAL=2 in Asia/Tokyo",
        "TZ=Asia/Tokyo DTSTART;VALUE=DATE:20270104 RRULE:FREQ=WEEKLY;INTERVAL=2;BYHOUR=9",
    ],
)
def test_a_rule_is_read_as_people_paste_it(text):
    assert zone_in(text) == "Asia/Tokyo"
    assert next_runs(text, after=NOW, count=2) == utc("2027-01-18 00:00, 2027-02-01 00:00")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FREQ=DAILY;COUNT=2", "2027-01-16 10:17:23, 2027-01-17 10:17:23"),
        ("FREQ=DAILY;BYHOUR=9;COUNT=2", "2027-01-16 09:00, 2027-01-17 09:00"),
        ("FREQ=WEEKLY;BYDAY=MO;UNTIL=20270125", "2027-01-18 00:00, 2027-01-25 00:00"),
        ("DTSTART:20270116T083015 FREQ=DAILY;BYHOUR=9;COUNT=1", "2027-01-16 09:30:15"),
        ("DTSTART:20270113T090000 FREQ=DAILY;COUNT=4", "2027-01-16 09:00"),
        (
            "FREQ=MONTHLY;BYDAY=SU,-1FR;COUNT=3",
            "2027-01-17 00:00, 2027-01-24 00:00, 2027-01-29 00:00",
        ),
        (
            "DTSTART:20270116T090000Z RRULE:FREQ=DAILY;COUNT=5 EXDATE;VALUE=DATE:20270116\n"
            "EXDATE:20270117T090000Z,20270119T090000\nEXDATE;TZID=Asia/Tokyo:20270120T180000",
            "2027-01-18 09:00",
        ),
        ("DTSTART:00010101T000000 FREQ=SECONDLY;UNTIL=20270115T101724Z", "2027-01-15 10:17:24"),
    ],
)
def test_a_rule_that_ends_has_exactly_these_ticks(text, expected):
    assert next_runs(text, after=NOW, count=9) == utc(expected)


def test_a_rule_that_has_ended_is_not_an_error():
    assert next_runs("FREQ=DAILY;UNTIL=20200101") == []


def test_the_day_of_a_declaration_leaves_out_no_month():
    runs = next_runs("FREQ=MONTHLY;BYHOUR=9", after="2027-01-31 10:00", count=2)
    assert runs == utc("2027-02-28 09:00, 2027-03-31 09:00")


def test_a_rule_ticks_at_its_start_even_within_a_second():
    timetable = Timetable("FREQ=DAILY", "UTC", anchor_for("FREQ=DAILY", NOW, NOW.replace(2026)))
    assert [timetable.after(NOW - MILLISECOND)] == utc("2027-01-15 10:17:24")


@pytest.mark.parametrize(
    ("text", "has_phase"),
    [
        ("other friday", True),
        ("FREQ=WEEKLY;BYHOUR=9", True),
        ("FREQ=DAILY;BYHOUR=9;COUNT=3", True),
        ("FREQ=DAILY;BYHOUR=9", False),
        ("DTSTART:20270101 FREQ=DAILY;INTERVAL=2", False),
        ("last business day of the month", False),
    ],
)
def test_a_timetable_knows_whether_its_anchor_matters(text, has_phase):
    one, other = (Timetable(text, "UTC", NOW - timedelta(days)) for days in (1, 9))
    assert one.has_phase == has_phase == (one.after(NOW) != other.after(NOW))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("first business day of the month", "2027-02-03 00:00, 2027-03-01 00:00"),
        ("last working day of the quarter at 5pm", "2027-03-30 17:00, 2027-06-30 17:00"),
        ("2nd business day of the month at 9:30 and 17:00", "2027-02-04 09:30, 2027-02-04 17:00"),
        ("every business day", "2027-01-19 00:00, 2027-01-20 00:00"),
        ("first weekday of the month", "2027-02-01 00:00, 2027-03-01 00:00"),
    ],
)
def test_a_business_day_moves_past_skipped_days(text, expected):
    holidays = {date(2027, 1, 18), date(2027, 2, 1), date(2027, 2, 2), date(2027, 3, 31)}
    timetable = Timetable(text, "UTC", NOW, SkipDays(dates=frozenset(holidays)))
    assert ticks(timetable, NOW, 2) == utc(expected)


def test_a_new_holiday_does_not_change_which_months_are_the_other_ones():
    text, anchor = "first business day of every other month", NOW.replace(day=1)
    for days in (SkipDays(), SkipDays(dates=frozenset({date(2027, 1, 1)}))):
        assert Timetable(text, "UTC", anchor, days).after(anchor).month == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("FREQ=WEEKLY;BYDAY=MO,TU;BYSETPOS=3", "never fires"),
        ("FREQ=SECONDLY;BYSECOND=1;BYSETPOS=2", "never fires"),
        ("DTSTART:20270101 FREQ=MINUTELY;INTERVAL=2;BYMINUTE=1", "never fires"),
        ("DTSTART:20270101 FREQ=DAILY;UNTIL=20260101", "from DTSTART to UNTIL"),
        ("FREQ=YEARLY;COUNT=500", "not reached within 100 years"),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL takes 1 to"),
        ("FREQ=DAILY;BYHOUR=", "BYHOUR takes 0 to 23"),
        ("FREQ=DAILY;BYHOUR=1 2", "commas"),
        ("FREQ=MONTHLY;BYMONTHDAY=0", "1 to 31 or -1 to -31"),
        ("FREQ=MONTHLY;BYDAY=53MO", "1 to 5"),
        ("FREQ=WEEKLY;BYDAY=2MO", "Only BYDAY with"),
        ("FREQ=WEEKLY;BYDAY=MON", "A weekday is MO"),
        ("FREQ=YEARLY;BYWEEKNO=3", "BYWEEKNO needs"),
        ("FREQ=DAILY;BYSETPOS=1", "needs another BY part"),
        ("FREQ=DAILY;BYHOUR=1;BYHOUR=2", "BYHOUR twice"),
        ("FREQ=YEARLY;BYEASTER=0", "no part 'BYEASTER'"),
        ("RRULE:BYHOUR=9", "needs a FREQ"),
        ("RRULE:FREQ=DAILY\nRRULE:FREQ=WEEKLY", "one RRULE"),
        ("FREQ=DAILY;UNTIL=2030-01-01", "Write a date as in"),
        ("DTSTART:2027-01-01 FREQ=DAILY", "Write its date as in"),
        ("DTSTART:20270230 FREQ=DAILY", "no such date"),
        ("DTSTART;TZID=W. Europe Standard Time:20270101T090000 FREQ=DAILY", "zone is unknown"),
        ("DTSTART;TZID=EST:20270101T090000 FREQ=DAILY", "more than one offset"),
        ("DTSTART;TZID=Asia/Tokyo:20270101T090000Z FREQ=DAILY", "not both"),
        ("TZ=Asia/Tokyo DTSTART:20270101T090000Z FREQ=DAILY", "two time zones"),
        ("0 days at 9am", "number of days is 1 to"),
        ("99999999999999 hours on weekdays", "longer than 100 years"),
        ("@every 99999999999999h", "longer than 100 years"),
        ("99999999999999 hours", "longer than 100 years"),
        ("second, tuesday", "Try an interval"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidSchedule, match=cause):
        schedule_text(text)


def test_a_zone_in_the_text_is_used_and_must_not_contradict_the_argument():
    assert next_runs("CRON_TZ=Asia/Tokyo 0 6 * * *", after=NOW, count=1) == utc("2027-01-15 21:00")
    assert next_runs("day at 9am GMT", "Etc/UTC", NOW, 1) == utc("2027-01-16 09:00")
    with pytest.raises(InvalidSchedule, match="Asia/Tokyo, but timezone is UTC"):
        next_runs("day at 6am in Asia/Tokyo", "UTC")


async def test_a_declared_rule_runs_count_times_and_then_ends(app):
    seen = []
    app.job("tick")(lambda: seen.append(1))
    job = await app.every("FREQ=DAILY;COUNT=2", "tick")
    async with app.worker() as worker:
        for _ in range(2):
            app.clock.advance(job.next_run_at - app.clock.now())
            await worker.drain()
            job = await app.get(job.id)
    assert (len(seen), job.state) == (2, "succeeded")


def test_next_runs_moves_a_business_day_and_drops_other_ticks_on_skipped_days():
    options = {"after": NOW, "count": 2, "skip_days": ["2027-01-29", "monday"]}
    assert next_runs("last business day of the month", **options) == utc(
        "2027-01-28T00:00, 2027-02-26T00:00"
    )
    assert next_runs("0 0 * * mon,fri", **options) == utc("2027-01-22T00:00, 2027-02-05T00:00")


@pytest.mark.parametrize(
    ("one", "other"),
    [("Asia/Calcutta", "Asia/Kolkata"), ("America/New_York", "US/Eastern"), ("UTC", "Etc/GMT")],
)
def test_two_names_of_one_zone_do_not_contradict_each_other(one, other):
    assert next_runs(f"day at 9am {one}", other, NOW) == next_runs("day at 9am", one, NOW)
    with pytest.raises(InvalidSchedule, match="but timezone is Europe/London"):
        next_runs(f"day at 9am {one}", "Europe/London", NOW)
