from datetime import timedelta

import pytest

from scheduler import InvalidArguments, Rate
from scheduler.model.limits import format_rate, parse_rate


@pytest.mark.parametrize(
    ("period", "text"),
    [
        (60, "5/minute"),
        (90, "5/90 seconds"),
        (7200, "5/2 hours"),
        (timedelta(days=3660), "5/3660 days"),
        (0.001, "5/0.001 seconds"),
        (timedelta(days=3000, milliseconds=1), "5/259200000.001 seconds"),
    ],
)
def test_a_rate_is_written_as_text_that_gives_the_same_rate(period, text):
    assert format_rate(Rate(5, period)) == text
    assert parse_rate(text) == Rate(5, period)


@pytest.mark.parametrize("text", ["5 per minute", " 5 / 1m ", "5/60"])
def test_a_rate_may_be_typed_in_several_ways(text):
    assert parse_rate(text) == Rate(5, 60)


@pytest.mark.parametrize("text", ["", "5", "5/", "/minute", "0/minute", "-1/minute", "1.5/minute"])
def test_text_that_is_no_rate_is_refused(text):
    with pytest.raises(InvalidArguments, match="rate"):
        parse_rate(text)
