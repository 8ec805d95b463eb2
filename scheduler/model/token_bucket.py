"""The arithmetic of a rate. No I/O; times are Unix seconds.

A rate of n is n tokens. A start takes one, and it comes back a period after the last moment at
which that start may happen. So no token is used twice in a window, however late a start is.
"""

import math
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scheduler.model.limits import Rate

_MAX_ENTRIES = 200


class Permit(NamedTuple):
    """Allows one start between two times."""

    opens: float
    closes: float
    back: float
    """When its token comes back."""


class Pace(NamedTuple):
    """How slow the taker of permits is, in seconds."""

    write: float
    """To store the ledger and hear back."""
    wake: float
    """To wake from a sleep."""

    @property
    def horizon(self) -> float:
        """How long before a permit opens it is taken."""
        return min(0.04 + 2 * self.write, 1)


class TokenBucket:
    def __init__(self, rate: Rate, entries: Iterable[Sequence[float]], now: float) -> None:
        self._n = rate.n
        self._period = rate.period.total_seconds()
        self._now = now
        self.entries = [(back, int(count)) for back, count in entries if back > now]
        """When tokens come back and how many, soonest first."""
        while (surplus := self._out - self._n) > 0:  # The rate was lowered.
            self._take_soonest(surplus)

    @property
    def opens(self) -> float:
        """When the next start is allowed."""
        return self._now if self._out < self._n else self.entries[0][0]

    def available(self, within: float) -> int:
        return self._n - sum(count for back, count in self.entries if back > self._now + within)

    def take(self, count: int, pace: Pace) -> list[Permit]:
        """Up to `count` permits that open within the horizon, in order."""
        slack = max(min(self._period * 0.06, 1), 2 * pace.wake)
        permits: list[Permit] = []
        while (wanted := count - len(permits)) and self.opens <= self._now + pace.horizon:
            opens = self.opens
            taken = min(self._n - self._out, wanted) or self._take_soonest(wanted)
            closes = max(opens + slack * 0.6, self._now + 2 * pace.write + slack * 0.2)
            # The rest of the slack is for the way from the last check to the handler's first line.
            back = closes + slack * 0.4 + self._period
            insort(self.entries, (back, taken))
            permits += [Permit(opens, closes, back)] * taken
        if len(self.entries) > _MAX_ENTRIES:
            self._merge()
        return permits

    def refund(self, unused: Iterable[Permit]) -> None:
        backs = Counter(permit.back for permit in unused)
        left = ((back, count - backs.pop(back, 0)) for back, count in self.entries)
        self.entries = [(back, count) for back, count in left if count > 0]

    @property
    def _out(self) -> int:
        return sum(count for _, count in self.entries)

    def _take_soonest(self, most: int) -> int:
        back, count = self.entries[0]
        self.entries[:1] = [(back, count - most)] if count > most else []
        return min(count, most)

    def _merge(self) -> None:
        """Tokens that come back within the same hundredth of a period come with the last."""
        cells: dict[int, tuple[float, int]] = {}
        for back, count in self.entries:
            cell = math.floor(back * 100 / self._period)
            cells[cell] = back, count + cells.get(cell, (0, 0))[1]
        self.entries = list(cells.values())
