"""How fast MongoDB answers, as measured. Waits, time limits and batch sizes are derived from it."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import median_high

from scheduler.model.batches import MAX_BYTES

MIN_WRITE_TIMEOUT = 0.75
"""Under concurrent writes, MongoDB 8.3 may fail a write at once if its limit is below 0.6 s."""
_SAMPLES = 5
SMALL = 100_000
"""So many bytes are taken to cost no time on any link."""


class Estimate:
    """The median of the last few measurements of a time, so that one stall changes nothing."""

    def __init__(self) -> None:
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self.seconds = 0.0

    @property
    def least(self) -> float:
        return min(self._samples.copy(), default=0.0)

    def add(self, seconds: float) -> None:
        self._samples.append(seconds)
        self.seconds = median_high(self._samples.copy())

    def reset(self, seconds: float) -> None:
        """Forget the earlier measurements, because they are known to be out of date."""
        self._samples.clear()
        self.add(seconds)


class Window:
    """How many bytes may be under way at once in one direction, so that no call times out.

    It is what the link has last carried in a quarter of the timeout. A transfer that timed out
    counts as if it had ended then, so after a timeout a quarter as much is sent at once.
    """

    def __init__(self, timeout: float) -> None:
        self._seconds = timeout / 4
        self._transfers: dict[object, int] = {}  # Threads share it, so it is copied to be read.
        self.size = MAX_BYTES

    def fit(self, sizes: Iterable[int], used: int = 0) -> int:
        """How many of the first items fit beside `used` bytes. An item alone always fits."""
        count = 0
        for size in sizes:
            if used and size and used + size > self.size:
                break
            count, used = count + 1, used + size
        return count

    @contextmanager
    def carrying(self, size: int) -> Iterator[None]:
        """Time a transfer. The others that are under way share the link with it."""
        self._transfers[this := object()] = size
        total, began = self._carried_with(size), time.monotonic()
        try:
            yield
        finally:
            total, seconds = max(total, self._carried_with(size)), time.monotonic() - began
            del self._transfers[this]
            possible = int(min(max(total * self._seconds / max(seconds, 0.001), SMALL), MAX_BYTES))
            if seconds > self._seconds:
                self.size = min(self.size, possible)
            elif total > self.size / 2:  # A small transfer says nothing about the bandwidth.
                self.size = max(self.size, min(possible, 2 * total))

    def _carried_with(self, size: int) -> int:
        """The bytes that pass while one transfer does. A larger one does not end in that time."""
        return sum(min(other, size) for other in self._transfers.copy().values())


class Latency:
    """The estimates that all connections of one app or worker share."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.round_trip = Estimate()
        """The time of a call that gives the server no work."""
        self.write = Estimate()
        """The time of a small durable write, with its round trip."""
        self.upload = Window(timeout)
        self.download = Window(timeout)

    @property
    def write_timeout(self) -> float:
        """Seconds after which a write is taken to wait for a transaction."""
        return min(max(4 * self.write.seconds, MIN_WRITE_TIMEOUT), self._timeout)
