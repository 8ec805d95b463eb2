import pytest

from scheduler.store.mongo import latency
from scheduler.store.mongo.latency import MIN_WRITE_TIMEOUT, SMALL, Latency, Window

MB = 1_000_000


@pytest.mark.parametrize(
    ("writes", "limit"),
    [
        ([], MIN_WRITE_TIMEOUT),
        ([0.55] * 5, 2.2),
        ([0.002, 0.002, 5, 5, 0.002], MIN_WRITE_TIMEOUT),
        ([5] * 5 + [0.002] * 3, MIN_WRITE_TIMEOUT),
        ([9] * 5, 10),
    ],
)
def test_the_time_limit_follows_recent_writes_and_ignores_a_few_stalls(writes, limit):
    measured = Latency(timeout=10)
    for seconds in writes:
        measured.write.add(seconds)
    assert measured.write_timeout == limit


@pytest.mark.parametrize(
    ("transfers", "size"),
    [
        ([(8 * MB, 1)], 8 * MB),
        ([(8 * MB, 10)], 2 * MB),
        ([(8 * MB, 10), (1000, 0.001)], 2 * MB),
        ([(8 * MB, 10), (2 * MB, 2)], 2.5 * MB),
        ([(8 * MB, 10), (2 * MB, 0.1)], 4 * MB),
        ([(1000, 10)], SMALL),
    ],
)
def test_the_window_is_what_the_link_carries_in_a_quarter_of_the_timeout(
    monkeypatch, transfers, size
):
    window, now = Window(timeout=10), 0
    monkeypatch.setattr(latency.time, "monotonic", lambda: now)
    for carried, seconds in transfers:
        with window.carrying(carried):
            now += seconds
    assert window.size == size


def test_a_small_transfer_that_overtakes_a_large_one_does_not_widen_the_window():
    window = Window(timeout=10)
    window.size = MB
    with window.carrying(MB):
        with window.carrying(100):
            pass
        assert window.size == MB


@pytest.mark.parametrize(
    ("sizes", "used", "count"),
    [([5, 3, 1], 0, 2), ([9, 1], 0, 1), ([9], 1, 0), ([0, 0, 1], 8, 2), ([], 0, 0)],
)
def test_items_fit_up_to_the_window_and_one_fits_alone(sizes, used, count):
    assert Window(timeout=10).fit([size * MB for size in sizes], used * MB) == count
