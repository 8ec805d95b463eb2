"""The arithmetic of a rate. There is no I/O here, and times are Unix seconds.

A rate of n starts in a period has n tokens. Taking a token gives a permit: a short window of time
in which one start may happen. The token returns one period after that window has closed. So
wherever in its window each start falls, no period holds more than n starts. Unlike the usual token
bucket, this one has no steady refill, which would allow up to 2n starts in one period.

For example, take `Rate(2, "10 seconds")`, whose margin is 0.6 seconds:

    time 0     Two tokens are taken. Their permits open at 0 and close at 0.36.
               The bucket stores one entry, (10.6, 2): two tokens return at 10.6.
    time 5     No token is free. `opens` is 10.6, so the caller sleeps.
    time 10.55 The return is near, so a token is taken ahead. Its permit opens at 10.6.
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
    returns_at: float
    """When the permit's token returns to the bucket."""


class Delays(NamedTuple):
    """The delays of the process that takes permits, in seconds."""

    write: float
    """How long it takes to store the bucket and get the reply."""
    wake: float
    """How late a sleep ends."""

    @property
    def lead_time(self) -> float:
        """How long before a permit opens it may be taken, so that the write ends in time.

        A job needs two more calls before that write: it is read, and then locked.
        """
        return min(0.04 + 3 * self.write, 1)


class TokenBucket:
    """The tokens of one rate at the moment `now`. Only the tokens in use are stored."""

    def __init__(self, rate: Rate, entries: Iterable[Sequence[float]], now: float) -> None:
        self._n = rate.n
        self._period = rate.period.total_seconds()
        self._now = now
        self.entries = [(at, int(count)) for at, count in entries if at > now]
        """The tokens in use: when they return and how many, soonest first."""
        while (surplus := self._in_use - self._n) > 0:  # The rate was lowered.
            self._take_soonest(surplus)

    @property
    def opens(self) -> float:
        """When the next start is allowed."""
        return self._now if self._in_use < self._n else self.entries[0][0]

    def available(self, within: float) -> int:
        """How many tokens are free, or return within so many seconds."""
        return self._n - sum(count for at, count in self.entries if at > self._now + within)

    def take(self, count: int, delays: Delays) -> list[Permit]:
        """Take up to `count` permits that are open or open soon, in order."""
        margin = max(min(self._period * 0.06, 1), 2 * delays.wake)
        permits: list[Permit] = []
        while (wanted := count - len(permits)) and self.opens <= self._now + delays.lead_time:
            opens = self.opens
            taken = min(self._n - self._in_use, wanted) or self._take_soonest(wanted)
            closes = max(opens + margin * 0.6, self._now + 1.5 * delays.write + margin * 0.2)
            # The rest of the margin covers the time from the last check to the handler's start.
            returns_at = closes + margin * 0.4 + self._period
            insort(self.entries, (returns_at, taken))
            permits += [Permit(opens, closes, returns_at)] * taken
        if len(self.entries) > _MAX_ENTRIES:
            self._merge_entries()
        return permits

    def refund(self, unused: Iterable[Permit]) -> None:
        """Free the tokens of permits that were not used."""
        refunds = Counter(permit.returns_at for permit in unused)
        left = ((at, count - refunds.pop(at, 0)) for at, count in self.entries)
        self.entries = [(at, count) for at, count in left if count > 0]

    @property
    def _in_use(self) -> int:
        return sum(count for _, count in self.entries)

    def _take_soonest(self, most: int) -> int:
        """Remove up to `most` tokens from the first entry, and return how many."""
        returns_at, count = self.entries[0]
        self.entries[:1] = [(returns_at, count - most)] if count > most else []
        return min(count, most)

    def _merge_entries(self) -> None:
        """Bound the size: entries in the same hundredth of a period join the latest of them."""
        groups: dict[int, tuple[float, int]] = {}
        for returns_at, count in self.entries:
            group = math.floor(returns_at * 100 / self._period)
            groups[group] = returns_at, count + groups.get(group, (0, 0))[1]
        self.entries = list(groups.values())
