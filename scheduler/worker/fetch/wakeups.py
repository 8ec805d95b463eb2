"""Where all parts of a worker leave news for the dispatcher: which names may have due jobs."""

import asyncio
from collections.abc import Container, Iterable
from contextlib import suppress
from datetime import datetime, timedelta

from scheduler.model.clock import Clock
from scheduler.model.transitions import NextRun, Requeue
from scheduler.store.fetch import Candidate
from scheduler.store.release import Released

_MAX_TIMERS = 1000


class Wakeups:
    """The poll alone guarantees that a due job is seen. All other news only makes that sooner."""

    def __init__(self, names: Container[str], clock: Clock, poll_interval: timedelta) -> None:
        self._names = names
        self._clock = clock
        self.poll_interval = poll_interval
        self._loop = asyncio.get_running_loop()
        self._news: dict[str, Candidate | None] = {}
        self._timers: dict[tuple[str, datetime], asyncio.TimerHandle] = {}
        self._awake = asyncio.Event()

    def wake(self) -> None:
        """Have the dispatcher run another round, as when a slot has become free."""
        self._awake.set()

    def due(self, names: Iterable[str]) -> None:
        self._news.update((name, None) for name in names if name in self._names)
        self.wake()

    def due_at(self, name: str, at: datetime) -> None:
        """A job is due at that time. If that is after the next poll, the poll will report it."""
        wait = at - self._clock.now()
        if wait <= timedelta(0):
            self.due([name])
        elif (
            wait <= self.poll_interval * 2
            and (name, at) not in self._timers
            and len(self._timers) < _MAX_TIMERS
        ):
            timer = self._loop.call_later(wait.total_seconds(), self._on_timer, name, at)
            self._timers[name, at] = timer

    def due_at_threadsafe(self, name: str, at: datetime) -> None:
        if name in self._names:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.due_at, name, at)

    def added(self, job: Candidate) -> None:
        """This job has just been added by another process, or queued after its parent."""
        if job.due_at > self._clock.now() or job.name in self._news:
            self.due_at(job.name, job.due_at)
        elif job.name in self._names:
            self._news[job.name] = job
            self.wake()

    def released(self, released: Released) -> None:
        if isinstance(released.transition, (Requeue, NextRun)):
            self.due_at(released.job.name, released.transition.at)

    def wake_after(self, seconds: float) -> None:
        self._loop.call_later(seconds, self.wake)

    async def wait(self) -> None:
        await self._awake.wait()
        self._awake.clear()

    def take_news(self) -> dict[str, Candidate | None]:
        """The names with news. Each has its job, if the news is of one added job alone."""
        news, self._news = self._news, {}
        return news

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _on_timer(self, name: str, at: datetime) -> None:
        del self._timers[name, at]
        self.due_at(name, at)
