"""A pytest plugin that runs an application's jobs on a throwaway database, with a movable clock.

pytest loads it in every run, so the worker and the local server are imported only on use.
"""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NoReturn

import pymongo
import pytest
from pydantic import SecretStr
from pymongo.errors import PyMongoError

from scheduler.app import Scheduler
from scheduler.discovery import import_app
from scheduler.errors import InvalidSettings, SchedulerError
from scheduler.model.redact import redact
from scheduler.settings import load_settings, read_variable
from scheduler.testing.fake import FakeJob, fake_job
from scheduler.testing.harness import BlockingSchedulerTest, SchedulerTest

__all__ = ["BlockingSchedulerTest", "FakeJob", "SchedulerTest", "fake_job"]

_SERVER_VARIABLE = "SCHEDULER_TEST_MONGO_URL"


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

    It imports pytest's `scheduler_app` option, or else the `app` setting.
    """
    if str(pytestconfig.rootpath) not in sys.path:
        sys.path.append(str(pytestconfig.rootpath))
    try:
        return import_app(pytestconfig.getini("scheduler_app") or load_settings().app)
    except InvalidSettings as error:
        fault = str(error).replace("with --app ", "in pytest's configuration: scheduler_app = ")
    _fail(f"scheduler_test cannot load the app. {fault}")


@pytest.fixture
def scheduler_test(
    scheduler_app: object, _scheduler_server: tuple[SecretStr, "pymongo.MongoClient[Any]"]
) -> Iterator[SchedulerTest]:
    """The fixture that points the app at an empty database for one test."""
    if not isinstance(scheduler_app, Scheduler):
        _fail(f"scheduler_app must be a Scheduler, not a {type(scheduler_app).__name__}.")
    secret, client = _scheduler_server
    url, database = secret.get_secret_value(), f"scheduler_test_{secrets.token_hex(8)}"
    try:
        with scheduler_app._runtime.redirected(url, database):
            yield SchedulerTest(scheduler_app, url, database)
    finally:
        client.drop_database(database)


@pytest.fixture(scope="session")
def _scheduler_server() -> Iterator[tuple[SecretStr, "pymongo.MongoClient[Any]"]]:
    with ExitStack() as stack:
        fault = None
        try:
            address = read_variable("test_mongo_url") or stack.enter_context(_local_server())
            url = load_settings(mongo_url=address).mongo_url
            client: pymongo.MongoClient[Any] = pymongo.MongoClient(url.get_secret_value())
            stack.callback(client.close)
            with pymongo.timeout(5):
                client.admin.command("ping")
        except (SchedulerError, PyMongoError) as error:
            fault = redact(str(error)).partition(" (configured timeouts")[0]
        if fault:
            _fail(
                f"scheduler_test has no MongoDB: {fault}\nSet {_SERVER_VARIABLE} to a server "
                "that is running, or unset it to have one started."
            )
        yield url, client


@contextmanager
def _local_server() -> Iterator[str]:
    """Start a replica set, so that transactions work.

    Its files are kept in memory if there is room, because creating each index waits for the disk.
    """
    from scheduler.local import Mongod, initiate

    memory = "/dev/shm"
    has_room = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 2 * 2**30
    options = [
        "--wiredTigerCacheSizeGB=0.25",
        "--setParameter=diagnosticDataCollectionEnabled=false",
        # Otherwise a dropped database keeps its files open for five minutes.
        "--setParameter=minSnapshotHistoryWindowInSeconds=0",
        "--syncdelay=5",
        # Dropping a database waits for the next journal flush.
        "--journalCommitInterval=5",
    ]
    with tempfile.TemporaryDirectory(
        prefix="scheduler-", dir=memory if has_room else None
    ) as folder:
        server = Mongod(folder, replica_set="test", args=options)
        try:
            server.start()
            yield initiate(server)
        finally:
            server.kill()
