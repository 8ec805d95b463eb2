"""A run's timeout. Time that the run spends waiting for a blocked event loop does not count."""

import asyncio
import time
from collections.abc import Callable

_CHECKS = 20
"""How often a run is checked in the course of its timeout."""


class Stopwatch:
    """How long a handler has run. The thread that first sees it return stops the watch."""

    def __init__(self) -> None:
        # The seconds of earlier calls, and when this one began. One value, so it needs no lock.
        self._state: tuple[float, float | None] = (0.0, None)

    @property
    def running(self) -> bool:
        return self._state[1] is not None

    @property
    def seconds(self) -> float:
        earlier, began = self._state
        return earlier if began is None else earlier + time.monotonic() - began

    def stop(self) -> None:
        self._state = (self.seconds, None)

    def __enter__(self) -> None:
        self._state = (self.seconds, time.monotonic())

    def __exit__(self, *_: object) -> None:
        self.stop()


class Timeout:
    """Calls `expire` when the handler has run for `seconds`, or the middleware around it has.

    The handler's time is on the stopwatch. The middleware's time is the number of checks that
    find no handler running. A blocked loop makes no checks, so a long block counts as only one.
    """

    def __init__(self, seconds: float, watch: Stopwatch, expire: Callable[[], None]) -> None:
        self._seconds = seconds
        self._watch = watch
        self._expire = expire
        self._checks_in_middleware = 0
        self._check_later()

    def close(self) -> None:
        """Call when the run ends. Its handler may have overrun while the loop was blocked."""
        self._timer.cancel()
        if self._watch.seconds >= self._seconds:
            self._expire()

    def _check_later(self) -> None:
        wait = self._seconds / _CHECKS
        if self._watch.running:
            wait = min(wait, self._seconds - self._watch.seconds)
        self._timer = asyncio.get_running_loop().call_later(wait, self._check)

    def _check(self) -> None:
        self._checks_in_middleware += not self._watch.running
        if self._watch.seconds >= self._seconds or self._checks_in_middleware >= _CHECKS:
            self._expire()
        else:
            self._check_later()
