"""How long MongoDB takes to answer, as measured. Waits and time limits are derived from it."""

from collections import deque
from statistics import median_high

_SAMPLES = 5


class Estimate:
    """The median of the last few measurements of a time, so that one stall changes nothing."""

    def __init__(self) -> None:
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self.seconds = 0.0

    def add(self, seconds: float) -> None:
        self._samples.append(seconds)
        self.seconds = median_high(self._samples.copy())


class Latency:
    """The estimates that all connections of one app or worker share."""

    def __init__(self) -> None:
        self.round_trip = Estimate()
        """The time of a call that gives the server no work."""
        self.write = Estimate()
        """The time of a small durable write, with its round trip."""
