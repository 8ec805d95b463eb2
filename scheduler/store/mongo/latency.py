"""How fast MongoDB answers, as measured. Waits, time limits and batch sizes are derived from it."""

from collections import deque
from collections.abc import Iterable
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
    counts as if it had ended then, so each timeout makes the next transfer a quarter as large.
    """

    def __init__(self, timeout: float) -> None:
        self._seconds = timeout / 4
        self.size = MAX_BYTES

    def fit(self, sizes: Iterable[int], used: int = 0) -> int:
        """How many of the first items fit beside `used` bytes. An item alone always fits."""
        count = 0
        for size in sizes:
            if used and size and used + size > self.size:
                break
            count, used = count + 1, used + size
        return count

    def carried(self, size: int, seconds: float) -> None:
        """Note that a transfer has ended or timed out."""
        # A small, quick transfer says nothing about the link's bandwidth.
        if seconds > self._seconds or size > self.size / 2:
            possible = size * self._seconds / max(seconds, 0.001)
            self.size = int(min(max(possible, SMALL), MAX_BYTES))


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
