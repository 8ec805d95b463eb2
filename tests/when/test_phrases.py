import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from scheduler import InvalidArguments, InvalidSchedule, next_runs
from scheduler.when import parse_duration, parse_moment, parse_skip_days, parse_zone, schedule_text

NOW = datetime(2027, 1, 15, 10, tzinfo=UTC)


def moment(text):
    return parse_moment(text, now=NOW, timezone="UTC")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("minute", 60),
        ("one minute", 60),
        ("three minutes", 180),
        ("five minutes", 300),
        ("1.5 minutes", 90),
        ("twenty-five seconds", 25),
        ("30 seconds", 30),
        ("15 minutes", 900),
        ("1 hour", 3600),
        ("1 week", 604_800),
        ("3 days and 4 hours", 273_600),
        ("3 days, 4 hours and 36 seconds", 273_636),
        # January 15 to May 15 is 120 days.
        ("4 months, 3 days, 5 hours and forty-five seconds", 10_645_245),
    ],
)
def test_a_phrase_of_agenda_or_human_interval_works_in_every_place(text, seconds):
    length = timedelta(seconds=seconds)
    assert parse_duration(text) == length
    assert moment(text) == moment(f"in {text}") == NOW + length
    assert next_runs(text, after=NOW, count=1) == [NOW + length]


@pytest.mark.parametrize(
    ("words", "number"),
    [
        ("seventeen", 17),
        ("sixty six", 66),
        ("twenty\u2011one", 21),
        ("a hundred", 100),
        ("nine hundred nineteen", 919),
        ("a thousand and one", 1001),
        ("eighty-six thousand four hundred", 86_400),
        ("nine hundred and ninety-nine thousand nine hundred and ninety-nine", 999_999),
    ],
)
def test_a_number_may_be_written_in_words(words, number):
    assert parse_duration(f"{words} seconds") == timedelta(seconds=number)


@pytest.mark.parametrize(
    "text",
    [
        "day at five thirty",
        "day at 9.5",
        "day at 0am",
        "day at 12 in the morning",
        "day at 9am to 5pm",
        "5 minutes at 9am",
        "hourly at 9:30",
        "monday 9",
        "monday at",
        "twenty twenty seconds",
        "second day",
        "second 5 minutes",
        "6th monday of the month",
        "0th of the month",
        "february 30",
        "every",
    ],
)
def test_a_near_miss_is_refused_and_not_guessed(text):
    with pytest.raises(InvalidSchedule, match="Try an interval"):
        schedule_text(text)


@pytest.mark.parametrize(
    ("days", "numbers"),
    [
        (["Saturday", "sun"], {6, 7}),
        ("weekends", {6, 7}),
        ("fri to mon", {5, 6, 7, 1}),
        ("tues, and thursdays", {2, 4}),
        ([], set()),
    ],
)
def test_weekdays_are_read_as_iso_numbers(days, numbers):
    assert parse_skip_days(days).weekdays == numbers


READERS = [parse_duration, moment, schedule_text, parse_zone, parse_skip_days]


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(
    "value",
    ["mongodb://u:hunter2" + "x" * 80 + "@db", "a://u:hunter2@db * * * *", b"a://u:hunter2@db"],
)
def test_a_refusal_never_shows_a_url(read, value):
    with pytest.raises(InvalidSchedule, match="a URL") as refusal:
        read(value)
    assert "hunter" not in str(refusal.value)


def test_any_mix_of_known_words_is_read_or_refused_cleanly():
    vocabulary = (
        "at on the of month every and , - in ago next last first 0 1 12 31st 99 0000 9999 9am 9:30 "
        "noon monday day year years march half a hundred 2027-13-01 0001-01-01 * ? L 5#2 */2 ²"
    )
    words = vocabulary.split()
    rng, read = random.Random(1), 0
    for _ in range(4000):
        text = " ".join(rng.choices(words, k=rng.randint(1, 5)))
        for reader in (parse_duration, moment, lambda text: next_runs(text, after=NOW, count=1)):
            with suppress(InvalidSchedule):
                reader(text)
                read += 1
    assert read > 100


def test_next_runs_gives_five_ticks_from_now_in_utc():
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    ticks = next_runs(timedelta(hours=1), "Asia/Tokyo")
    assert before <= ticks[0] - timedelta(hours=1) <= datetime.now(UTC)
    assert [tick.tzinfo for tick in ticks] == [UTC] * 5


def test_next_runs_stops_at_the_end_of_the_calendar():
    assert [tick.year for tick in next_runs("@yearly", after="9997-06-01")] == [9998, 9999]


def test_next_runs_refuses_a_naive_start():
    with pytest.raises(InvalidSchedule, match="no time zone"):
        next_runs("daily", after=NOW.replace(tzinfo=None))


@pytest.mark.parametrize("count", [0, -1, 10_001, 2.0, True, "5", None])
def test_next_runs_refuses_a_wrong_count(count):
    with pytest.raises(InvalidArguments, match="1 to 10000"):
        next_runs("daily", count=count)
