"""The app as the routes use it."""

import inspect
from functools import partial
from typing import Annotated, Any, cast

from fastapi import Depends, HTTPException, Request
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

from scheduler.app import Scheduler
from scheduler.model.job import Job
from scheduler.web.counting import Counter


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
