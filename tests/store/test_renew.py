import pytest

from scheduler.store import renew
from scheduler.store.mongo.latency import Latency


@pytest.mark.parametrize(
    ("round_trips", "pause", "due"),
    [
        ([0.0005], 0.001, False),
        ([0.0005], 0.01, True),
        ([0.05], 0.04, False),
        ([0.05], 0.06, True),
        ([0.5, 0.0005, 0.5], 0.01, True),  # A busy event loop made two readings late.
    ],
)
def test_a_pause_longer_than_the_round_trip_calls_for_an_edit_check(
    monkeypatch, round_trips, pause, due
):
    latency, now = Latency(timeout=10), 100
    for seconds in round_trips:
        latency.round_trip.add(seconds)
    monkeypatch.setattr(renew.time, "monotonic", lambda: now)
    check = renew.EditCheck(latency)
    check.reset()
    now += pause
    assert check.due_before_start() is due
