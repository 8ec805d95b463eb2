"""The app as the routes use it."""

import asyncio
import inspect
import time
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any, cast

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

from scheduler.app import Scheduler
from scheduler.errors import SchedulerError
from scheduler.model.job import Job
from scheduler.model.stats import Stats, rest_after_counting


class Backend:
    def __init__(self, app: Scheduler, *, blocking: bool) -> None:
        self.app = cast(Scheduler, _OnThreads(app)) if blocking else app
        self.counter = Counter(self.app)

    async def job(self, id: str) -> Job:
        if job := await self.app.get(id):
            return job
        raise HTTPException(404, f"There is no job {id}. It may have expired or been removed.")

    async def parents(self, id: str, most: int) -> list[Job]:
        found: list[Job] = []
        async for parent in self.app.parents(id):
            found.append(parent)
            if len(found) == most:
                break
        return found


class _OnThreads:
    """An app that has only a blocking database, behind the async calls' names."""

    def __init__(self, app: Scheduler) -> None:
        self._app = app

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._app, name)
        if inspect.iscoroutinefunction(own):
            return partial(run_in_threadpool, getattr(self._app.sync, name))
        if inspect.isasyncgenfunction(own):
            return lambda *args: iterate_in_threadpool(getattr(self._app.sync, name)(*args))
        return own


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


WithBackend = Annotated[Backend, Depends(_backend)]


PATIENCE = 1.0
"""The seconds that a page waits for a reading."""
_SHORTEST = 1.0
_CHEAP = 0.25


@dataclass(frozen=True)
class Counts:
    names: dict[str, Stats]
    counted_at: datetime


@dataclass(frozen=True)
class _Attempt:
    outcome: Counts | SchedulerError
    ended_at: datetime
    seconds: float


class Counter:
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
        """A recent reading, however long it takes."""
        last = self._last
        if not last or self.error or self._expired(last):
            last = await asyncio.shield(self._counting())
        if isinstance(last.outcome, SchedulerError):
            raise last.outcome
        return await self._with_pauses(last.outcome)

    async def at_hand(self) -> Counts | None:
        """The latest reading, if any. A slow one goes on behind the page, for a later refresh."""
        last = self._last
        if not last or self._expired(last):
            slow = last and last.seconds > PATIENCE
            await asyncio.wait([self._counting()], timeout=0 if slow else PATIENCE)
        return await self._with_pauses(self._counts) if self._counts else None

    def changed(self) -> None:
        """Have the counts show a write at once, where counting is cheap."""
        if self._last and self._last.seconds < _CHEAP:
            self._last = self._task = None

    def _expired(self, last: _Attempt) -> bool:
        age = abs((self._app.clock.now() - last.ended_at).total_seconds())
        return age >= max(rest_after_counting(last.seconds), _SHORTEST)

    def _counting(self) -> asyncio.Task[_Attempt]:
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
        """They cost little, and a button must show its effect."""
        paused = set(await self._app.paused())
        names = {
            name: replace(counts.names.get(name, Stats()), paused=name in paused)
            for name in sorted({*counts.names, *paused})
        }
        return replace(counts, names=names)
