import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

import pytest

from scheduler import InvalidSchedule
from scheduler.when import SkipDays, Timetable, describe, schedule_text

ZONE = "Europe/Berlin"
NOW = datetime(2027, 1, 15, 9, tzinfo=UTC)
REAL_TIME = "but a clock change may repeat or skip a tick"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("daily", "Every day, counted from Fri 2027-01-15 10:00"),
        ("24 hours", "Every 24 hours, counted from Fri 2027-01-15 10:00"),
        ("P1Y14D", "Every 1 year 2 weeks, counted from Fri 2027-01-15 10:00"),
        ("day at 9:30am and 17:00:05", "At 09:30 and 17:00:05 every day"),
        ("0 9 * * FRI-MON", "At 09:00 on Friday to Monday"),
        ("0 9 * nov-feb *", "At 09:00 every day in November to February"),
        ("0 9 15W * *", "At 09:00 on the weekday nearest to the 15th of the month"),
        ("0 9 1,L-1 * *", "At 09:00 on the 1st and second to last day of the month"),
        ("0 9 31 * *", "At 09:00 on the 31st of the month"),
        (
            "month on the 31st",
            "At 00:00 on the 31st of the month or the last day of a shorter month",
        ),
        ("0 9 1 3 5", "At 09:00 on the 1st of March and also on Friday in March"),
        ("0 9 */15 * 1", "At 09:00 on the 1st, 16th and 31st of the month if that is Monday"),
        ("0 9 1-31 * 1", "At 09:00 every day"),
        ("fourth thursday of november at 9am", "At 09:00 on the fourth Thursday of November"),
        ("0 0-23 * * *", "Every hour from 00:00 to 23:00 every day"),
        ("*/30 2 * * *", f"At 02:00 and 02:30 every day, {REAL_TIME}"),
        ("*/30 5 * * *", "At 05:00 and 05:30 every day"),
        ("5,20 8-18 * * *", "At minutes 5 and 20 of hours 8 to 18 every day"),
        ("30 minutes between 9am and 5:10pm", "Every 30 minutes from 09:00 to 17:00 every day"),
        ("hour from 10pm to 1am", "Every hour from 22:00 to 01:00 every day"),
        ("every business day at 9am", "At 09:00 on business days"),
        ("last weekday of the quarter", "At 00:00 on the last weekday of the quarter"),
        ("FREQ=MONTHLY", "At 10:00 on the 15th of the month, starting Fri 2027-01-15 10:00"),
        ("FREQ=YEARLY;BYMONTH=11;BYDAY=4TH", "At 00:00 on the fourth Thursday of November"),
        ("FREQ=YEARLY;BYMONTH=3;BYMONTHDAY=4", "At 00:00 on the 4th of March"),
        ("FREQ=DAILY;UNTIL=20200101", "At 10:00 every day, until Wed 2020-01-01 23:59:59"),
        ("FREQ=YEARLY;BYWEEKNO=20;BYDAY=MO", "At 00:00 on Monday in the 20th week of the year"),
        (
            "FREQ=MINUTELY;INTERVAL=20;BYHOUR=9,10,11;BYDAY=MO;COUNT=4",
            "Every 20 minutes, only in hours 9 to 11, on Monday, starting Mon 2027-01-18 09:00, "
            "for 4 ticks",
        ),
        (
            "FREQ=MONTHLY;BYDAY=TU,TH;BYSETPOS=3,-1;BYHOUR=9",
            "At 09:00 on Tuesday and Thursday, but only the third and last of these in each month",
        ),
        (
            "DTSTART:20270301T090000\nRRULE:FREQ=DAILY;INTERVAL=3;UNTIL=20280101T000000Z\n"
            "EXDATE:20270304",
            "At 09:00 every 3 days, starting Mon 2027-03-01 09:00, until Sat 2028-01-01 01:00, "
            "leaving out 2027-03-04",
        ),
    ],
)
def test_a_schedule_is_said_back_from_what_was_read(text, words):
    assert describe(Timetable(text, ZONE, NOW)) == f"{words} ({ZONE})"


@pytest.mark.parametrize(("zone", "name"), [("in Asia/Tokyo", "Asia/Tokyo"), ("UTC+2", "UTC+2")])
def test_the_zone_of_the_text_is_the_one_that_is_named(zone, name):
    assert describe(Timetable(f"9am {zone}", ZONE, NOW)) == f"At 09:00 every day ({name})"


def test_bounds_and_skipped_days_are_said_too():
    skip = SkipDays(frozenset({6, 7}), frozenset(date(2027, 12, day) for day in range(24, 31)))
    end = datetime.max.replace(tzinfo=UTC)
    assert describe(Timetable("1h", ZONE, NOW, skip), NOW, end, 3, timedelta(seconds=90)) == (
        "Every hour, starting Fri 2027-01-15 10:00, except on Saturday, Sunday, 2027-12-24, "
        "2027-12-25, 2027-12-26, 2027-12-27, 2027-12-28 and 2 later dates, "
        "not after Fri 9999-12-31 23:59:59 UTC, for 3 runs in all, "
        "delayed by 1 minute 30 seconds (Europe/Berlin)"
    )


def test_a_holiday_is_not_counted_among_business_days():
    skip = SkipDays(dates=frozenset({date(2027, 3, 1)}))
    assert describe(Timetable("first business day of the month", "UTC", NOW, skip)) == (
        "At 00:00 on the first business day of the month, not counting 2027-03-01 (UTC)"
    )


# Each form is a list of choices. There are few of them, so that many schedules nearly agree.
CRON = [
    "0|0|0|30|*/30|*",
    " 0| 0| 30| *| */30| 0,30| 0-59| 50-10/10",
    " 2| 9| *| 0-23| */2| 0-22/2| 22-2",
    " *| *| *| 1| 31| 1-31| */15| 1,16,31| L| L-1| LW| 1W| 1,LW",
    " *| *| *| 3| nov-feb",
    " *| *| *| mon| 0-6| */2| fri-mon| mon#1| monL| fri,mon#1",
]
PHRASE = [
    "day|weekday|business day|monday|other monday|2 days|month on the 31st|2 months on the 31st"
    "|last day of the month|last weekday of the month|last business day of the month|march 1"
    "|first monday of the month|first monday of the quarter|first monday of march",
    "| at 2am| at 9am| at 2:00 and 2:30",
]
WINDOW = [
    "30 minutes|hour|2 hours|45 minutes",
    "| on weekdays| on monday",
    "| between 2am and 2:30am| between 9am and 5pm| between 5pm and 9am| from 0:00 to 23:30",
]
INTERVAL = ["1|2|7|12|24|60", " seconds| minutes| hours| days| weeks| months| years"]
RULE = [
    "|||DTSTART:20270131T023000 ",
    "FREQ=YEARLY|FREQ=MONTHLY|FREQ=WEEKLY|FREQ=DAILY|FREQ=HOURLY|FREQ=MINUTELY",
    "||;INTERVAL=2",
    "||;BYDAY=MO|;BYDAY=MO,SU|;BYDAY=1MO|;BYDAY=MO,TU,WE,TH,FR",
    "||||;BYMONTHDAY=31|;BYMONTHDAY=-1|;BYMONTH=3|;BYYEARDAY=60|;BYWEEKNO=1",
    "||;BYHOUR=2|;BYHOUR=2,9|;BYMINUTE=0,30",
    "|||||;BYSETPOS=1|;BYSETPOS=-1|;WKST=SU|;COUNT=2|;UNTIL=20270401",
]
# The start, the clock changes of that year, a February, and a new year.
MOMENTS = [NOW] + [
    datetime.fromisoformat(f"{at}Z")
    for at in ("2027-03-28T00:58", "2027-10-31T00:58", "2028-02-25T00:00", "2028-12-25T00:00")
]


def ticks(timetable):
    found = []
    for moment in MOMENTS:
        for _ in range(6):
            found.append(moment := moment and timetable.after(moment))
    return tuple(found)


def test_schedules_with_different_ticks_have_different_descriptions():
    rng, alike = random.Random(1), defaultdict(dict)
    for form in [CRON] * 1500 + [RULE] * 700 + [PHRASE, WINDOW, INTERVAL] * 150:
        text = "".join(rng.choice(choices.split("|")) for choices in form)
        try:
            timetable = Timetable(schedule_text(text), ZONE, NOW)
        except InvalidSchedule:
            continue
        words = describe(timetable)
        assert words.startswith(("At ", "Every ")), text
        alike[words][text] = timetable
    shared = [group for group in alike.values() if len(group) > 1]
    for group in shared:
        assert len(set(map(ticks, group.values()))) == 1, list(group)
    assert len(alike) > 1500
    assert len(shared) > 50


def test_a_rule_names_its_start_only_if_that_is_later_than_its_first_tick():
    timetable = Timetable("DTSTART:20270301T090000 FREQ=DAILY", ZONE, NOW)
    assert "not before" not in describe(timetable, NOW)
    assert "not before Thu 2027-04-01" in describe(timetable, datetime(2027, 4, 1, tzinfo=UTC))
