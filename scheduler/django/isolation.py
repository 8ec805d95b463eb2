"""Keeps the jobs of a project's tests out of the configured database, with no set-up.

Django sends no signal when tests begin, so the app checks before each use of the database. A test
run that adds no job therefore needs no MongoDB.
"""

import os
import sys
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from scheduler.app import Scheduler
from scheduler.django.conf import mongodb_backend
from scheduler.runtime import Runtime
from scheduler.settings import read_variable

if TYPE_CHECKING:
    from scheduler.testing.server import Server

T = TypeVar("T")

_redirecting = threading.Lock()


def isolated(app: Scheduler) -> Scheduler:
    """The app, which from now on moves to a throwaway database if it is used under tests."""
    app._runtime.before_use = partial(_redirect_under_tests, app._runtime)
    return app


def shared_server() -> "Server":
    """The server for all the tests of this process."""
    return _server_of(os.getpid())


@cache
def _server_of(pid: int) -> "Server":
    from scheduler.testing.server import open_server

    # A job can only join a transaction of django-mongodb-backend on that backend's server.
    url = read_variable("test_mongo_url") or mongodb_backend().get("mongo_url")
    return _enter_until_exit(open_server(url), exit_priority=0)


def _redirect_under_tests(runtime: Runtime) -> None:
    if _under_tests():
        from scheduler.testing.server import empty_database

        with _redirecting:
            if runtime.before_use:
                _enter_until_exit(empty_database(runtime, shared_server()), exit_priority=1)


def _under_tests() -> bool:
    # Every runner calls setup_test_environment. `mail.outbox` is no proof of that, because the
    # in-memory mail backend also sets it.
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    if hasattr(state, "saved_data"):
        return True
    # Apps and tests are imported before that call, and may already add jobs.
    return "pytest_django.plugin" in sys.modules or (
        sys.argv[1:2] == ["test"]
        and any(map(Path(sys.argv[0]).match, ("manage.py", "django-admin*", "django/__main__.py")))
    )


def _enter_until_exit(manager: AbstractContextManager[T], exit_priority: int) -> T:
    """The highest priority exits first. `atexit` would not run in the processes of --parallel."""
    from multiprocessing.util import Finalize

    stack = ExitStack()
    Finalize(None, stack.close, exitpriority=exit_priority)
    return stack.enter_context(manager)
