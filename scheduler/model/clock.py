"""The one source of time: the database's clock, as seen from this process."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_STALE_AFTER = 60.0


class Clock:
    """Follows the database's time with the monotonic clock, so a wrong host clock is harmless."""

    def __init__(self, wall: Callable[[], float] = time.time) -> None:
        self._wall = wall
        self._offset = wall() - time.monotonic()
        self._skipped = 0.0
        self._aligned_at: float | None = None
        self._latest = 0, EPOCH
        """What `now` last gave. In a flood, it is asked many times in one millisecond."""

    def seconds(self) -> float:
        """The database's time as a Unix timestamp, without what `advance` has added."""
        return time.monotonic() + self._offset

    def timestamp(self) -> float:
        """`now` as Unix seconds, not rounded."""
        return self.seconds() + self._skipped

    def now(self) -> datetime:
        """The time in UTC, in the whole milliseconds that MongoDB stores."""
        latest, milliseconds = self._latest, int(self.timestamp() * 1000)
        if latest[0] != milliseconds:
            latest = self._latest = milliseconds, EPOCH + timedelta(0, 0, 0, milliseconds)
        return latest[1]

    def advance(self, by: timedelta) -> None:
        """Jump ahead, for tests."""
        self._skipped += by.total_seconds()

    @property
    def setting(self) -> tuple[float, float]:
        """What another process on this machine needs in order to show the same time."""
        return self._offset, self._skipped

    @setting.setter
    def setting(self, value: tuple[float, float]) -> None:
        self._offset, self._skipped = value

    @property
    def stale(self) -> bool:
        """Whether it is time to compare this clock with the database's again."""
        # Wall time, because the monotonic clock stands still while a machine is suspended.
        return self._aligned_at is None or abs(self._wall() - self._aligned_at) > _STALE_AFTER

    def align(self, reading: datetime, sent: float, received: float) -> None:
        """Adjust the clock as little as possible to agree with a `reading` of the database's time.

        `sent` and `received` are the monotonic times of the request and its reply.
        """
        seconds = reading.timestamp()
        self._offset = min(max(self._offset, seconds - received), seconds + 0.001 - sent)
        self._aligned_at = self._wall()


def later(moment: datetime, delay: timedelta) -> datetime:
    """Add a delay, and round down to milliseconds. The result stops at the year 9999."""
    try:
        moment += delay
    except OverflowError:
        moment = datetime.max.replace(tzinfo=UTC)
    if excess := moment.microsecond % 1000:
        return moment.replace(microsecond=moment.microsecond - excess)
    return moment
