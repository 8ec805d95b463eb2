"""The pytest fixtures."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import NoReturn

import pytest

from scheduler.app import Scheduler
from scheduler.discovery import import_app
from scheduler.errors import InvalidSettings
from scheduler.settings import load_settings
from scheduler.testing.fake import FakeJob, fake_job
from scheduler.testing.harness import SchedulerTest
from scheduler.testing.server import Server, empty_database, open_server


def _django_app() -> object:
    """The app of the Django project, if `scheduler.django` is in its `INSTALLED_APPS`."""
    return sys.modules["scheduler.django"].app if "scheduler.django.apps" in sys.modules else None


def _fail(message: str) -> NoReturn:
    # With no traceback, which would print the arguments of each call, and so a URL's password.
    pytest.fail(message, pytrace=False)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("scheduler_app", 'The Scheduler that scheduler_test uses, as "module:name".')


@pytest.fixture(name="fake_job")
def _fake_job() -> Callable[..., AbstractContextManager[FakeJob]]:
    """`scheduler.testing.fake_job`, with no import."""
    return fake_job


@pytest.fixture(scope="session")
def scheduler_app(pytestconfig: pytest.Config) -> object:
    """The fixture that gives the app under test. Define your own to choose another app.

    It imports pytest's `scheduler_app` option, or else Django's app or the `app` setting.
    """
    named = pytestconfig.getini("scheduler_app")
    if not named and (app := _django_app()):
        return app
    if str(pytestconfig.rootpath) not in sys.path:
        sys.path.append(str(pytestconfig.rootpath))
    try:
        return import_app(named or load_settings().app)
    except InvalidSettings as error:
        fault = str(error).replace("with --app ", "in pytest's configuration: scheduler_app = ")
    _fail(f"scheduler_test cannot load the app. {fault}")


@pytest.fixture
def scheduler_test(scheduler_app: object, _scheduler_server: Server) -> Iterator[SchedulerTest]:
    """The fixture that points the app at an empty database for one test."""
    if not isinstance(scheduler_app, Scheduler):
        _fail(f"scheduler_app must be a Scheduler, not a {type(scheduler_app).__name__}.")
    kind = SchedulerTest
    if scheduler_app is _django_app():
        from scheduler.django.testing import DjangoSchedulerTest

        kind = DjangoSchedulerTest
    with empty_database(scheduler_app._runtime, _scheduler_server) as (url, database):
        yield kind(scheduler_app, url, database)


@pytest.fixture(scope="session")
def _scheduler_server() -> Iterator[Server]:
    with ExitStack() as stack:
        try:
            if _django_app():
                from scheduler.django.isolation import shared_server

                server = shared_server()
            else:
                server = stack.enter_context(open_server())
        except InvalidSettings as error:
            fault = str(error)
        else:
            yield server
            return
    _fail(fault)
