"""Lets a Django test run the jobs that it added, on its own database connections."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from asgiref.sync import ThreadSensitiveContext
from django.db import DatabaseError, connections, transaction
from django.test import TestCase

from scheduler.app import Scheduler
from scheduler.django import app
from scheduler.django.isolation import shared_server
from scheduler.model.context import JobContext
from scheduler.model.handlers import await_result
from scheduler.model.hooks import CallNext, Event
from scheduler.model.registry import Spec
from scheduler.testing.harness import Names, SchedulerTest
from scheduler.testing.server import empty_database

if TYPE_CHECKING:
    from scheduler.worker.worker import Worker

__all__ = ["JobsTestCase"]


class JobsTestCase(TestCase):
    """A `TestCase` in which each test starts with no jobs, and can run those that it adds."""

    scheduler_test: SchedulerTest
    """The same calls as the pytest fixture has, as in `self.scheduler_test.sync.drain()`."""

    def _callSetUp(self) -> None:
        # Not in setUp, which subclasses often replace without calling super().
        url, database = self.enterContext(empty_database(app._runtime, shared_server()))
        self.scheduler_test = DjangoSchedulerTest(app, url, database)
        super()._callSetUp()  # type: ignore[misc]


class DjangoSchedulerTest(SchedulerTest):
    """Runs one job at a time, on the connections of the thread that made this object."""

    def __init__(self, app: Scheduler, mongo_url: str, database: str) -> None:
        super().__init__(app, mongo_url, database)
        self._connections: list[Any] = list(connections.all())
        # Those of setUpTestData, whose jobs are not this test's.
        self._earlier_callbacks = {one.alias: len(one.run_on_commit) for one in self._connections}

    def _add_pending(self) -> None:
        for connection in self._connections:
            pending = connection.run_on_commit
            for index in range(self._earlier_callbacks[connection.alias], len(pending)):
                savepoints, callback, robust = pending[index]
                if _adds_jobs(callback):
                    # It keeps its place, because captureOnCommitCallbacks counts the entries.
                    pending[index] = savepoints, lambda: None, robust
                    callback()

    def _adapt(self, spec: Spec) -> Spec:
        """A child process would connect to the project's real database, so use none."""
        spec = replace(super()._adapt(spec), concurrency=1)
        if spec.run_in != "process":
            return spec
        return replace(
            spec, run_in="loop" if inspect.iscoroutinefunction(spec.function) else "thread"
        )

    @asynccontextmanager
    async def _worker(self, names: Names) -> AsyncIterator["Worker"]:
        runtime = self.app._runtime
        await asyncio.to_thread(self._add_pending)
        # The transactions of two handlers on one connection would mix.
        one_at_a_time = runtime.settings.model_copy(update={"max_concurrency": 1})
        middlewares = [self._as_if_committed, *runtime.registry.middlewares]
        listeners = [
            one._replace(function=partial(self._listen, one.function))
            for one in runtime.registry.listeners
        ]
        self._turn = asyncio.Lock()
        with (
            patch.object(runtime, "settings", one_at_a_time),
            patch.object(runtime.registry, "listeners", listeners),
            patch.object(runtime.registry, "middlewares", middlewares),
            _shared_by_all_threads(self._connections),
        ):
            # With one thread for the async ORM, no run has a thread to clean up after it ends.
            async with ThreadSensitiveContext(), super()._worker(names) as worker:
                yield worker

    async def _as_if_committed(self, job: JobContext, call_next: CallNext) -> Any:
        async with self._own_savepoints():
            return await call_next()

    async def _listen(self, listener: Callable[[Event], object], event: Event) -> None:
        async with self._own_savepoints():
            await await_result(await asyncio.to_thread(listener, event))

    @asynccontextmanager
    async def _own_savepoints(self) -> AsyncIterator[None]:
        """Handlers and listeners take turns, since they share the connections."""
        savepoints = ExitStack()
        async with self._turn:
            try:
                for one in self._connections:
                    if one.in_atomic_block:
                        await asyncio.to_thread(savepoints.enter_context, _savepoint(one.alias))
                yield
            finally:
                await asyncio.to_thread(savepoints.close)
                await asyncio.to_thread(self._add_pending)


def _adds_jobs(callback: Any) -> bool:
    module = getattr(getattr(callback, "func", callback), "__module__", None) or ""
    return module.startswith("scheduler.")


@contextmanager
def _savepoint(alias: str) -> Iterator[None]:
    """Undo a run's writes only if a failed query has broken the test's transaction."""
    block: Any = transaction.atomic(alias)
    block._from_testcase = True  # So a handler may still use atomic(durable=True).
    with suppress(DatabaseError), block:
        yield


@contextmanager
def _shared_by_all_threads(shared: list[Any]) -> Iterator[None]:
    """Give every thread these connections, and let nothing close them.

    Handlers, steps, listeners and the async ORM each run on threads of their own.
    """
    with ExitStack() as stack:
        by_alias = SimpleNamespace(**{connection.alias: connection for connection in shared})
        stack.enter_context(patch.object(connections, "_connections", by_alias))
        for connection in shared:
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
            for closing in ("close", "close_if_unusable_or_obsolete"):
                stack.enter_context(patch.object(connection, closing, lambda: None))
        yield
