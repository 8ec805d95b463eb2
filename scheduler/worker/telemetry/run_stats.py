"""Counts runs in memory, and stores the counts now and then."""

import secrets
from collections import defaultdict
from datetime import datetime, timedelta

from scheduler.model.clock import EPOCH
from scheduler.model.outcome import Failed, Lost, Succeeded
from scheduler.store import stats
from scheduler.store.release import Released
from scheduler.store.store import Store


class RunStats:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._token = secrets.token_hex(6)
        self._minutes: defaultdict[datetime, list[int]] = defaultdict(lambda: [0, 0])
        self._successes: dict[str, datetime] = {}
        self._minute = self._next_minute = EPOCH
        self._unsaved = False

    def released(self, released: Released) -> None:
        outcome, at = released.report.outcome, released.report.finished_at
        succeeded = isinstance(outcome, Succeeded)
        if succeeded:
            self._successes[released.job.name] = at
        if succeeded or isinstance(outcome, Failed | Lost):
            if not self._minute <= at < self._next_minute:
                self._minute = at.replace(second=0, microsecond=0)
                self._next_minute = self._minute + timedelta(minutes=1)
            self._minutes[self._minute][not succeeded] += 1
            self._unsaved = True

    async def save(self) -> None:
        if not self._unsaved:
            return
        minutes = {minute: counts.copy() for minute, counts in self._minutes.items()}
        successes = self._successes.copy()
        await stats.record(self._store, self._token, minutes)
        if successes:
            await stats.record_successes(self._store, successes)
        self._successes = dict(self._successes.items() - successes.items())
        self._unsaved = minutes != self._minutes
        if not self._unsaved and len(minutes) > 1:
            self._minutes.clear()
            self._token = secrets.token_hex(6)  # Its counts start from zero.
