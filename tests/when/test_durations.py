from datetime import timedelta

import pytest

from scheduler.errors import InvalidSchedule
from scheduler.when import parse_duration


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (0, 0),
        (90, 90),
        (0.25, 0.25),
        (timedelta(minutes=2), 120),
        ("0.5", 0.5),
        (" 30\n", 30),
        ("0 seconds", 0),
        ("200ms", 0.2),
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5 hours", 5400),
        ("1 hour 30 minutes", 5400),
        ("1  HOUR,\u00a0and 30 Seconds", 3630),
        ("1.5 days", 36 * 3600),
        ("2 weeks", 14 * 86400),
        ("1 month", 30 * 86400),
        ("100 years", 36500 * 86400),
        ("PT5M", 300),
        ("PT0.5S", 0.5),
        ("P1M", 30 * 86400),
        ("P1DT1H", 25 * 3600),
    ],
)
def test_a_duration_is_read_as_elapsed_time(value, seconds):
    assert parse_duration(value) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (-1e-9, "negative"),
        (timedelta(seconds=-1), "negative"),
        ("-5 minutes", "negative"),
        (True, "type is bool"),
        (None, "type is NoneType"),
        (b"5s", "type is bytes"),
        (float("nan"), "not a number"),
        (float("inf"), "longer than 100 years"),
        pytest.param(10**5000, "longer than 100 years", id="huge"),
        (timedelta.max, "longer than 100 years"),
        ("101 years", "longer than 100 years"),
        pytest.param("9" * 900 + " days", "longer than 100 years", id="many digits"),
        pytest.param("1s " * 400, "longer than 1000 characters", id="long text"),
        ("1.5 months", "Part of a month"),
    ],
)
def test_a_wrong_duration_is_refused_with_its_cause(value, cause):
    with pytest.raises(InvalidSchedule, match=cause) as refusal:
        parse_duration(value)
    assert len(str(refusal.value)) < 250


@pytest.mark.parametrize(
    "text", ["", "soon", "nan", "5 parsecs", "1 hour 30", "1,5 hours", "1:30", "P", "PT", "P1H"]
)
def test_an_unknown_form_of_duration_is_refused_with_examples(text):
    with pytest.raises(InvalidSchedule) as refusal:
        parse_duration(text)
    assert str(refusal.value).startswith(f'Cannot read the duration "{text}". Try ')


def test_a_refusal_stays_on_one_line():
    with pytest.raises(InvalidSchedule) as refusal:
        parse_duration("soon\nERROR")
    assert r'"soon\nERROR"' in str(refusal.value)
