"""Counts runs in memory for `app.history()`, and stores the counts every few seconds."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime

from scheduler.model.outcome import FAILURES
from scheduler.store import stats
from scheduler.store.release import Released
from scheduler.store.store import Store


@dataclass(slots=True)
class _Minute:
    """This worker's totals for one minute.

    They are stored under `token`, so that a repeated write counts nothing twice. If a run is
    counted after its minute was saved and forgotten, it starts from zero under a new token.
    """

    token: str = field(default_factory=lambda: secrets.token_hex(6))
    succeeded: int = 0
    failed: int = 0
    saved: bool = False


class RunStats:
    """Counts the succeeded and failed runs of each minute, and notes each name's last success."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._minutes: defaultdict[datetime, _Minute] = defaultdict(_Minute)
        self._successes: dict[str, datetime] = {}

    def released(self, released: Released) -> None:
        kind, at = released.report.outcome.kind, released.report.finished_at
        if kind != "succeeded" and kind not in FAILURES:
            return
        # Not `at.replace`, which takes several times as long.
        minute = self._minutes[datetime(at.year, at.month, at.day, at.hour, at.minute, 0, 0, UTC)]
        minute.saved = False
        if kind == "succeeded":
            minute.succeeded += 1
            self._successes[released.job.name] = at
        else:
            minute.failed += 1

    async def save(self) -> None:
        """Store what has changed, and forget the past minutes. Runs may end in the meantime."""
        latest = max(self._minutes, default=None)
        for start, minute in list(self._minutes.items()):
            if not minute.saved:
                counts = minute.succeeded, minute.failed
                await stats.record(self._store, minute.token, {start: counts})
                minute.saved = counts == (minute.succeeded, minute.failed)
            if minute.saved and start != latest:
                del self._minutes[start]
        if successes := self._successes.copy():
            await stats.record_successes(self._store, successes)
            self._successes = dict(self._successes.items() - successes.items())
