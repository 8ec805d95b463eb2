"""Compares cron lines with cronsim, a second reading of Debian's Vixie cron."""

import random
from calendar import monthrange
from datetime import UTC, datetime, timedelta
from itertools import islice, product
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError

from scheduler import InvalidSchedule, next_runs

MONTHS = ["jan", "FEB", "Mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
WEEKDAYS = ["sun", "MON", "Tue", "wed", "thu", "fri", "sat"]
START = datetime(2026, 1, 1, tzinfo=UTC)


def field(rng, low, high, names=(), extras=()):
    def spelt(number):
        return names[number - low] if number - low < len(names) and rng.random() < 0.4 else number

    def term():
        first, last = map(spelt, sorted(rng.choices(range(low, high + 1), k=2)))
        step = rng.randint(1, high - low + 1)
        forms = [first, f"{first}-{last}", f"{first}-{last}/{step}", f"*/{step}", f"{first}/{step}"]
        return str(rng.choice([*forms, *extras]))

    return "*" if rng.random() < 0.3 else ",".join(term() for _ in range(rng.choice([1, 1, 2, 3])))


def line(rng):
    day = rng.randint(0, 7)
    fields = [
        field(rng, 0, 59),
        field(rng, 0, 59),
        field(rng, 0, 23),
        field(rng, 1, 31, extras=["L"]),
        field(rng, 1, 12, MONTHS),
        field(rng, 0, 7, WEEKDAYS, [f"{day}L", f"{day}#{rng.randint(1, 5)}"]),
    ]
    return " ".join(fields[rng.random() < 0.8 :])


def theirs(text, start, count=8):
    try:
        return [tick.astimezone(UTC) for tick in islice(CronSim(text, start), count)]
    except CronSimError:
        return []


def ours(text, start, count=8):
    try:
        return next_runs(text, str(start.tzinfo), start, count)
    except InvalidSchedule as error:
        if "never fires" not in str(error):
            raise
        return []


def test_random_lines_tick_as_in_cronsim():
    rng, compared = random.Random(1), 0
    for _ in range(1500):
        text, start = line(rng), START + timedelta(seconds=rng.randrange(10**8))
        wanted = theirs(text, start)
        assert ours(text, start, len(wanted) or 1) == wanted, (text, start)
        compared += bool(wanted)
    assert compared > 1450


@pytest.mark.parametrize("day", ["2026-03-28T22:00Z", "2026-10-24T22:00Z"])
def test_random_lines_cross_a_clock_change_as_in_cronsim(day):
    rng, start = random.Random(2), datetime.fromisoformat(day).astimezone(ZoneInfo("Europe/Berlin"))
    for _ in range(150):
        text = f"{field(rng, 0, 59)} {field(rng, 0, 4)} * * *"
        # cronsim gives the moment of the jump once for each skipped time.
        wanted = list(dict.fromkeys(theirs(text, start, 30)))
        assert ours(text, start, len(wanted)) == wanted, text


def test_a_range_may_end_on_sunday_though_cronsim_refuses_it():
    # crontab(5): 0 and 7 are both Sunday, so this range is 5-7.
    assert theirs("0 0 * * fri-sun", START) == []
    assert ours("0 0 * * fri-sun", START) == theirs("0 0 * * 5-7", START) != []


def nearest_weekday(day):
    month = (day + timedelta(n) for n in range(-2, 3))
    working = [other for other in month if other.month == day.month and other.weekday() < 5]
    return min(working, key=lambda other: abs(other - day))


@pytest.mark.parametrize("term", ["1", "2", "15", "30", "31", "L", "L-1", "L-3", "L-27", "L-30"])
def test_w_moves_a_day_to_the_nearest_weekday_of_its_month(term):
    days = []
    for year, month in product(range(2026, 2034), range(1, 13)):
        length = monthrange(year, month)[1]
        number = length + int(term[1:] or 0) if term[0] == "L" else int(term)
        if 1 <= number <= length:
            days.append(datetime(year, month, number, 9, tzinfo=UTC))
    assert ours(f"0 9 {term} * *", START, len(days)) == days
    assert ours(f"0 9 {term}W * *", START, len(days)) == list(map(nearest_weekday, days))


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("58-1 * * * *", "58,59,0,1 * * * *"),
        ("50-10/5 23-1 * * *", "50,55,0,5,10 23,0,1 * * *"),
        ("0 0 30-2 dec-jan *", "0 0 30,31,1,2 12,1 *"),
        ("0 0 * * sat-mon", "0 0 * * 6,0,1"),
        ("0 0 * * 7-2", "0 0 * * 0-2"),
        ("0 0 9 ? * FRI#2 *", "0 9 * * 5#2"),
    ],
)
def test_a_range_that_wraps_or_a_year_field_ticks_as_its_plain_form(text, plain):
    assert ours(text, START, 40) == theirs(plain, START, 40) != []
