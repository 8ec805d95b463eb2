"""Learns which names have due work. The poll is the guarantee; timers only make it sooner."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta

from scheduler.model.registry import Spec
from scheduler.store import fetch
from scheduler.store.store import Store

_MAX_TIMERS = 1000


class Poller:
    def __init__(
        self,
        store: Store,
        specs: Mapping[str, Spec],
        interval: timedelta,
        note_due: Callable[[Iterable[str]], None],
    ) -> None:
        self._store = store
        self._specs = specs
        self._interval = interval
        self._note_due = note_due
        self._timers: dict[tuple[str, datetime], asyncio.TimerHandle] = {}

    async def poll(self) -> None:
        now = self._store.clock.now()
        self._note_due(await fetch.due_names(self._store, now))
        for job in await fetch.upcoming(self._store, list(self._specs), now, now + self._interval):
            self.expect(job.name, job.due_at)

    def expect(self, name: str, at: datetime) -> None:
        """Look at `name` when `at` comes, unless a poll comes first."""
        wait = at - self._store.clock.now()
        if wait <= timedelta(0):
            self._note_due([name])
        elif (
            wait <= self._interval * 2
            and (name, at) not in self._timers
            and len(self._timers) < _MAX_TIMERS
        ):
            loop = asyncio.get_running_loop()
            self._timers[name, at] = loop.call_later(wait.total_seconds(), self._ring, name, at)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _ring(self, name: str, at: datetime) -> None:
        del self._timers[name, at]
        self.expect(name, at)
