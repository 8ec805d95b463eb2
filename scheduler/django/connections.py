"""Treats Django's database connections around a run as Django does around a request.

A connection belongs to a thread. A run may use its handler's thread, the threads of its steps,
and the thread on which `sync_to_async` and the async ORM work.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, nullcontext

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections, reset_queries

from scheduler.model.context import JobContext


async def check_health() -> AsyncIterator[None]:
    """A lifespan. Without the check, each kept or pooled connection fails a job after a restart."""
    for database in connections.settings.values():
        database["CONN_HEALTH_CHECKS"] = True
    yield


def around_run(job: JobContext) -> Iterator[None]:
    """A wrapper. The event loop's thread has no connections, as Django refuses queries there."""
    with nullcontext() if asyncio._get_running_loop() else on_this_thread(), _own_sync_thread():
        yield


@contextmanager
def on_this_thread() -> Iterator[None]:
    _close_old()
    try:
        yield
    finally:
        _close_old()
        reset_queries()  # With DEBUG, Django keeps each query.


def _close_old() -> None:
    for connection in connections.all(initialized_only=True):
        # A test shares its connection with the handlers, to show them its uncommitted rows.
        if not (connection.in_atomic_block or connection.allow_thread_sharing):
            connection.health_check_enabled = True  # It may be older than `check_health`.
            connection.close_if_unusable_or_obsolete()


@contextmanager
def _own_sync_thread() -> Iterator[None]:
    """Give the run its own thread for `sync_to_async`, as a request has under ASGI.

    Otherwise all runs would share one thread and one connection. This is `ThreadSensitiveContext`
    for code that cannot await. The thread starts only if the run needs it.
    """
    variable = SyncToAsync.thread_sensitive_context
    if variable.get(None):  # The caller has chosen the thread, as a test does.
        yield
        return
    token = variable.set(context := ThreadSensitiveContext())
    try:
        yield
    finally:
        variable.reset(token)
        if thread := SyncToAsync.context_to_thread_executor.pop(context, None):
            thread.submit(connections.close_all)
            thread.shutdown(wait=False)
