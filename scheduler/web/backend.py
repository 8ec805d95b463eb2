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
from scheduler.job import Job
from scheduler.stats import Stats

# A reading serves for this many times what it took, so that counting stays a small load.
_REST = 20
_SHORTEST, _LONGEST = 1.0, 60.0
_CHEAP = 0.25


@dataclass(frozen=True)
class Counts:
    names: dict[str, Stats]
    counted_at: datetime
    seconds: float


class Backend:
    def __init__(self, app: Scheduler, *, blocking: bool) -> None:
        self.app = cast(Scheduler, _OnThreads(app)) if blocking else app
        self._counts: Counts | None = None
        self._counting: asyncio.Task[Counts] | None = None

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

    async def counts(self) -> Counts:
        """`stats()` reads a whole index, so requests share one reading. Pauses are current."""
        counts = self._counts
        if counts is None or not self._serves(counts):
            task = self._counting
            if task is None or task.done() or task.get_loop() is not asyncio.get_running_loop():
                task = self._counting = asyncio.create_task(self._count())
            counts = await asyncio.shield(task)
        paused = set(await self.app.paused())
        names = {
            name: replace(counts.names.get(name, Stats()), paused=name in paused)
            for name in sorted({*counts.names, *paused})
        }
        return replace(counts, names=names)

    def changed(self) -> None:
        """Have the counts show a write at once, where counting is cheap."""
        if self._counts and self._counts.seconds < _CHEAP:
            self._counts = self._counting = None

    def _serves(self, counts: Counts) -> bool:
        age = abs((self.app.clock.now() - counts.counted_at).total_seconds())
        return age < min(max(counts.seconds * _REST, _SHORTEST), _LONGEST)

    async def _count(self) -> Counts:
        started = time.monotonic()
        names = await self.app.stats()
        self._counts = Counts(names, self.app.clock.now(), time.monotonic() - started)
        return self._counts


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
