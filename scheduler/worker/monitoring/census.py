"""Reads the cluster's backlog for a scrape, without letting MongoDB hold the scrape up."""

import logging
import threading
import time
from collections.abc import Callable

from scheduler.errors import SchedulerError
from scheduler.model.stats import Stats, rest_after_counting

log = logging.getLogger("scheduler")

_WAIT = 1.0


class Census:
    def __init__(self, read: Callable[[], dict[str, Stats]]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None
        self._wait_until = self._rest_until = 0.0
        self._latest: dict[str, Stats] | None = None

    def latest(self) -> dict[str, Stats] | None:
        """A new reading if one comes in time, else the last. None if that one failed."""
        with self._lock:
            now, reader = time.monotonic(), self._reader
            if reader is None or (not reader.is_alive() and now >= self._rest_until):
                reader = threading.Thread(target=self._take, name="scheduler-census", daemon=True)
                self._reader, self._wait_until = reader, now + _WAIT
                reader.start()
        reader.join(max(0, self._wait_until - now))
        return self._latest

    def _take(self) -> None:
        began = time.monotonic()
        try:
            self._latest = self._read()
        except Exception as error:
            self._latest = None
            if not isinstance(error, SchedulerError):  # The worker logs an outage itself.
                log.exception("The backlog could not be read for /metrics")
        else:
            ended = time.monotonic()
            self._rest_until = ended + rest_after_counting(ended - began)
