"""The app as the routes use it: always async, and with a cache of the job counts."""

import asyncio
import inspect
import time
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any, cast

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import run_in_threadpool

from scheduler.app import Scheduler
from scheduler.blocking import run_blocking
from scheduler.client import Client
from scheduler.client.web import WebCalls
from scheduler.errors import SchedulerError
from scheduler.model.job import Job
from scheduler.model.stats import Stats, rest_after_counting
from scheduler.runtime import Calls

COUNT_TIMEOUT = 1.0
"""The seconds that a page waits for the counts before it is shown without them."""
_MIN_CACHE_SECONDS = 1.0
_QUICK_COUNT_SECONDS = 0.25


class Backend:
    """What the routes of one dashboard share."""

    def __init__(self, app: Scheduler, *, blocking: bool) -> None:
        self.app = app
        self.own = WebCalls(app._runtime, blocking=blocking)
        """The calls that are not part of the app."""
        if blocking:
            self.app = cast(Scheduler, _OnThreads(Client(app._runtime, blocking=True), app))
            self.own = cast(WebCalls, _OnThreads(self.own, app))
        self.stats = StatsCache(self.app)

    async def job(self, id: str) -> Job:
        if job := await self.app.get(id):
            return job
        why = "It may have expired, been removed, or succeeded with keep=0."
        raise HTTPException(404, f"There is no job {id}. {why}")

    async def parents(self, id: str, most: int) -> list[Job]:
        """The first of a job's parents that are kept. They are brief if they fill over a page."""
        listed = (await self.job(id)).parents
        kept = set(await self.app.ids(id=listed)) if listed else set()
        if not (ids := [one for one in listed if one in kept][:most]):
            return []
        page = await self.app.page(id=ids, limit=most + 1)
        if page.next_id:
            page = await self.app.page(id=ids, limit=most, brief=True)
        return sorted(page.jobs, key=lambda parent: ids.index(parent.id))


class _OnThreads:
    """Makes the calls on a blocking database async, by running them on threads."""

    def __init__(self, calls: Calls, app: Scheduler) -> None:
        self._calls = calls
        self._app = app

    def __getattr__(self, name: str) -> Any:
        if not inspect.iscoroutinefunction(call := getattr(self._calls, name, None)):
            return getattr(self._app, name)  # Such as the clock and the settings.
        return lambda *args, **named: run_in_threadpool(lambda: run_blocking(call(*args, **named)))


@dataclass(frozen=True)
class Counts:
    names: dict[str, Stats]
    counted_at: datetime


@dataclass(frozen=True)
class _Attempt:
    outcome: Counts | SchedulerError
    ended_at: datetime
    seconds: float


class StatsCache:
    """Lets requests share one result of `stats()`, which reads a whole index.

    The longer a count takes, the longer its result is kept.
    """

    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._counts: Counts | None = None
        self._last: _Attempt | None = None
        self._task: asyncio.Task[_Attempt] | None = None

    @property
    def error(self) -> SchedulerError | None:
        """Why the latest attempt failed."""
        outcome = self._last and self._last.outcome
        return outcome if isinstance(outcome, SchedulerError) else None

    async def current(self) -> Counts:
        """Recent counts. Waits for as long as counting takes."""
        last = self._last
        if not last or self.error or self._expired(last):
            last = await asyncio.shield(self._shared_count())
        if isinstance(last.outcome, SchedulerError):
            raise last.outcome
        return await self._with_pauses(last.outcome)

    async def latest(self) -> Counts | None:
        """The latest counts, if any. A slow count goes on in the background, for a later page."""
        last = self._last
        if not last or self._expired(last):
            slow = last and last.seconds > COUNT_TIMEOUT
            await asyncio.wait([self._shared_count()], timeout=0 if slow else COUNT_TIMEOUT)
        return await self._with_pauses(self._counts) if self._counts else None

    def invalidate(self) -> None:
        """Forget the counts so that they show a write at once, unless counting is slow."""
        if self._last and self._last.seconds < _QUICK_COUNT_SECONDS:
            self._last = self._task = None

    def _expired(self, last: _Attempt) -> bool:
        age = abs((self._app.clock.now() - last.ended_at).total_seconds())
        return age >= max(rest_after_counting(last.seconds), _MIN_CACHE_SECONDS)

    def _shared_count(self) -> asyncio.Task[_Attempt]:
        task = self._task
        if task is None or task.done() or task.get_loop() is not asyncio.get_running_loop():
            task = self._task = asyncio.create_task(self._count())
        return task

    async def _count(self) -> _Attempt:
        started, clock = time.monotonic(), self._app.clock
        outcome: Counts | SchedulerError
        try:
            outcome = self._counts = Counts(await self._app.stats(), clock.now())
        except SchedulerError as error:
            outcome = error
        self._last = _Attempt(outcome, clock.now(), time.monotonic() - started)
        return self._last

    async def _with_pauses(self, counts: Counts) -> Counts:
        """Add the paused names, read anew: that is cheap, and Pause must show its effect."""
        paused = set(await self._app.paused())
        names = {
            name: replace(counts.names.get(name, Stats()), paused=name in paused)
            for name in sorted({*counts.names, *paused})
        }
        return replace(counts, names=names)


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


WithBackend = Annotated[Backend, Depends(_backend)]
