"""Counts and times runs in memory for `app.history()`, and stores that every few seconds."""

import asyncio
import secrets
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from scheduler.model.batches import MAX_ITEMS
from scheduler.model.clock import EPOCH
from scheduler.model.outcome import FAILURES, Lost
from scheduler.model.timings import BOUNDS, Timings
from scheduler.store import history, stats
from scheduler.store.history import MINUTE, Increment, minute_of
from scheduler.store.release import Released
from scheduler.store.store import Store

_MAX_UNSAVED = 60
"""How many minutes a worker remembers while it cannot store them."""


@dataclass(slots=True)
class _Minute:
    """This worker's runs in one minute.

    If a run is counted after its minute was saved and forgotten, it starts from zero under a new
    token.
    """

    start: datetime
    end: datetime
    token: str = field(default_factory=lambda: secrets.token_hex(6))
    new: defaultdict[str, Timings] = field(default_factory=lambda: defaultdict(Timings))
    """By name, the runs that are in no increment yet."""
    totals: dict[str | None, tuple[int, int]] = field(default_factory=dict)

    def take_increments(self) -> list[Increment]:
        if not self.new:
            return []
        all_names = Timings()
        for timings in self.new.values():
            all_names.add(timings)
        increments = [
            Increment(self.start, name, self.token, self.totals.get(name, (0, 0)), timings)
            for name, timings in [(None, all_names), *self.new.items()]
        ]
        self.totals |= {one.name: one.after for one in increments}
        self.new.clear()
        return increments


class RunStats:
    """Counts the succeeded and failed runs of each minute, and notes each name's last success."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._minutes: dict[datetime, _Minute] = {}
        self._current = _Minute(EPOCH, EPOCH)
        self._unconfirmed: list[Increment] = []
        self._successes: dict[str, datetime] = {}
        self._saving = asyncio.Lock()

    def released(self, released: Released) -> None:
        """This runs for every job, so it calls no Python function in the usual case."""
        job, report, minute = released.job, released.report, self._current
        kind, started_at, at = report.outcome.kind, report.started_at, report.finished_at
        if kind != "succeeded" and kind not in FAILURES:
            return
        if not minute.start <= at < minute.end:
            start = minute_of(at)
            minute = self._current = self._minutes.setdefault(start, _Minute(start, start + MINUTE))
        timings = minute.new[job.name]
        if kind == "succeeded":
            timings.succeeded += 1
            self._successes[job.name] = at
        else:
            timings.failed += 1
            if isinstance(report.outcome, Lost):  # Nobody knows when it ended.
                return
        if started_at:
            timings.run_times[bisect(BOUNDS, at - started_at)] += 1
            timings.lateness[bisect(BOUNDS, started_at - job.due_at)] += 1

    async def save(self) -> None:
        """Store what has changed, and forget the past minutes. Runs may end in the meantime."""
        async with self._saving:
            if self._unconfirmed:  # An earlier call has failed, and its increments must come first.
                self._minutes = dict(list(self._minutes.items())[-_MAX_UNSAVED:])
                await self._send()
            for minute in self._minutes.values():
                self._unconfirmed += minute.take_increments()
            self._minutes = {self._current.start: self._current}
            await self._send()
            if successes := self._successes.copy():
                await stats.record_successes(self._store, successes)
                self._successes = dict(self._successes.items() - successes.items())

    async def _send(self) -> None:
        while some := self._unconfirmed[:MAX_ITEMS]:
            await history.record(self._store, some)
            del self._unconfirmed[:MAX_ITEMS]
