import math
import random
from bisect import bisect
from collections import Counter
from datetime import timedelta

import pytest

from scheduler.model.timings import BOUNDS, percentile


@pytest.mark.parametrize("percent", [50, 95])
def test_a_percentile_is_within_its_stated_precision(percent):
    rng = random.Random(1)
    for size in range(1, 300):
        times = sorted(timedelta(milliseconds=int(2 ** rng.uniform(0, 35))) for _ in range(size))
        exact = times[math.ceil(size * percent / 100) - 1]
        found = percentile(Counter(bisect(BOUNDS, one) for one in times), percent)
        assert abs(found / exact - 1) <= 0.045


def test_no_run_has_no_percentile_and_a_clock_that_was_set_back_gives_zero():
    assert percentile({}, 50) is None
    assert percentile({bisect(BOUNDS, timedelta(seconds=-3)): 1}, 50) == timedelta(0)
