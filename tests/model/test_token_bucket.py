import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler import InvalidArguments, InvalidSchedule, Limit, Rate
from scheduler.model.token_bucket import Delays, TokenBucket

DELAYS = Delays(write=0.005, wake=0.001)


def grant(rate, asks):
    entries, now, permits = [], 0.0, []
    for pause, count in asks:
        now += pause
        bucket = TokenBucket(rate, entries, now)
        available = bucket.available(DELAYS.lead_time)
        taken = bucket.take(count, DELAYS)
        assert len(taken) >= min(count, available)
        permits += taken
        entries = bucket.entries
        assert len(entries) <= 200
    return permits


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.integers(1, 30),
    st.sampled_from([0.01, 1, 60]),
    st.lists(st.tuples(st.floats(0, 0.7), st.integers(1, 40)), max_size=40),
)
def test_no_window_can_hold_more_than_n_starts_wherever_in_its_permit_each_falls(n, period, asks):
    permits = grant(Rate(n, period), [(pause * period, count) for pause, count in asks])
    for start in {permit.closes for permit in permits}:
        assert sum(p.closes >= start and p.opens <= start + period for p in permits) <= n


@pytest.mark.parametrize("n", [1, 7, 1000])
def test_a_backlog_uses_nine_tenths_of_the_rate(n):
    permits = grant(Rate(n, 1), [(0.002, 2)] * 10_000)
    assert 0.9 * 20 * n <= sum(permit.opens < 20 for permit in permits) <= 20 * n


def test_a_lowered_rate_waits_for_the_latest_starts():
    assert TokenBucket(Rate(2, 60), [(10, 5), (20, 1), (30, 1)], now=0).opens == 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"global_limit": 0}, "from 1 up"),
        (lambda: {"global_limit": Limit(0, per="a")}, "from 1 up"),
        (lambda: {"global_limit": Limit(1, per="acount")}, "per='acount' is not an argument"),
        (lambda: {"global_limit": Limit(1, per="a.b")}, "name of one of"),
        (lambda: {"rate_limit": Rate(0, 1)}, "from 1 up"),
        (lambda: {"rate_limit": Rate(1, 0)}, "period"),
        (lambda: {"rate_limit": Rate(1, "a whle")}, "a whle"),
        (lambda: {"rate_limit": 5}, r"Rate\(100"),
        (lambda: {"rate_limit": Rate(1, 1, per="c")}, "per='c'"),
        (lambda: {"rate_limit": Rate(1, 1, "a"), "global_limit": Limit(1, "b")}, "different"),
    ],
)
def test_a_wrong_limit_is_refused_with_the_reason(app, options, message):
    with pytest.raises((InvalidArguments, InvalidSchedule), match=message):
        app.job("limited", **options())(lambda a, b: None)
