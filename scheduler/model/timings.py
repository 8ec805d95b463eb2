"""Histograms of durations that can be added up across workers and minutes.

Each doubling from 1 ms has 8 buckets, so a bucket's middle is within 4.5% of all its values.
Bucket numbers are stored, so `BOUNDS` must not change.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import accumulate
from typing import TypedDict

_PER_DOUBLING = 8


def _bound(position: float) -> timedelta:
    return timedelta(milliseconds=2 ** (position / _PER_DOUBLING))


BOUNDS = [_bound(n) for n in range(36 * _PER_DOUBLING)]
"""A duration's bucket is `bisect(BOUNDS, duration)`. The last bucket begins at two years."""


class Percentiles(TypedDict):
    run_time_p50: timedelta | None
    run_time_p95: timedelta | None
    lateness_p50: timedelta | None
    lateness_p95: timedelta | None


@dataclass(slots=True)
class Timings:
    """The number of some runs, and how many of them are in each bucket."""

    succeeded: int = 0
    failed: int = 0
    run_times: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    lateness: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, other: "Timings") -> None:
        self.succeeded += other.succeeded
        self.failed += other.failed
        for ours, theirs in ((self.run_times, other.run_times), (self.lateness, other.lateness)):
            for bucket, count in theirs.items():
                ours[bucket] += count

    def percentiles(self) -> Percentiles:
        return {
            "run_time_p50": percentile(self.run_times, 50),
            "run_time_p95": percentile(self.run_times, 95),
            "lateness_p50": percentile(self.lateness, 50),
            "lateness_p95": percentile(self.lateness, 95),
        }


def percentile(counts: Mapping[int, int], percent: int) -> timedelta | None:
    """The shortest duration that `percent` of the runs do not exceed. Under 1 ms it is zero."""
    if not (buckets := sorted(counts)):
        return None
    totals = list(accumulate(counts[bucket] for bucket in buckets))
    bucket = buckets[bisect_left(totals, math.ceil(totals[-1] * percent / 100))]
    return _bound(bucket - 0.5) if bucket else timedelta(0)
