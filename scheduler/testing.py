"""A pytest plugin that runs an application's jobs on a throwaway database, with a movable clock.

pytest loads it in every run, so the worker and the local server are imported only on use.
"""

import asyncio
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

import pymongo
import pytest
from bson import ObjectId
from pydantic import SecretStr
from pymongo.errors import PyMongoError

from scheduler.app import Scheduler
from scheduler.discovery import import_app
from scheduler.errors import InvalidArguments, InvalidSettings, SchedulerError
from scheduler.model.checks import check_count, check_id, check_name
from scheduler.model.codec import MAX_CHECKPOINT, encode
from scheduler.model.context import JobContext, active
from scheduler.model.job import Job, State
from scheduler.model.locked_job import LockedJob
from scheduler.model.options import check_span
from scheduler.model.redact import redact
from scheduler.settings import load_settings, read_variable
from scheduler.when import Duration, parse_duration, parse_moment

__all__ = ["BlockingSchedulerTest", "FakeJob", "SchedulerTest", "fake_job"]

MAX_STEPS = 10_000
_TIMEOUT = 60
# How long to wait for a job that a rate holds back. This is longer than the margin that a rate adds
# to its period, so advancing the clock by the period is enough.
_RATE_WAIT = 1.5
_SERVER_VARIABLE = "SCHEDULER_TEST_MONGO_URL"
_NOT_STARTED = (State.WAITING, State.QUEUED)

Names = Iterable[str] | None


class SchedulerTest:
    """The value of the `scheduler_test` fixture. Jobs run only inside `drain` and `advance`."""

    def __init__(self, app: Scheduler, mongo_url: str, database: str) -> None:
        self.app = app
        """The app under test, which points at the test's database."""
        self.mongo_url = mongo_url
        """The test server's URL, for a client of your own."""
        self.database = database
        """The name of the test's database, which is dropped afterwards."""
        self.sync = BlockingSchedulerTest(self)
        """The same calls for a plain `def` test."""

    async def drain(self, *, names: Names = None, timeout: Duration = _TIMEOUT) -> None:
        """Run the jobs that are due, and those that they add, until none is due.

        A handler's error fails its job and not the test. `app.result(job)` raises it.

        Args:
            names: Run only these job names, or patterns such as "send-*".
            timeout: The longest real time to take.

        Raises:
            TimeoutError: Jobs were still due or running after `timeout`.
        """
        await self._work([], names, timeout)

    async def advance(
        self,
        by: Duration,
        *,
        step: Duration | None = None,
        names: Names = None,
        timeout: Duration = _TIMEOUT,
    ) -> None:
        """Drain, move the app's clock forward, and drain again.

        Only `app.clock` moves. One jump is like downtime, so pass `step` to see each tick or retry.

        Args:
            by: How far to move the clock.
            step: Move by this much at a time, and drain after each step.
            names: Run only these job names, or patterns such as "send-*".
            timeout: The longest real time to take.

        Raises:
            InvalidArguments: It would take more than 10,000 steps.
            TimeoutError: Jobs were still due or running after `timeout`.
        """
        span = parse_duration(by)
        if step is None:
            return await self._work([span], names, timeout)
        step_length = check_span(step, "step")
        if span / step_length > MAX_STEPS:
            raise InvalidArguments(f"That is over {MAX_STEPS:,} steps. Pass a longer step.")
        whole, rest = divmod(span, step_length)
        return await self._work([step_length] * whole + ([rest] if rest else []), names, timeout)

    async def enqueued(self, name: str | None = None) -> list[Job]:
        """Return the jobs that are still to run, due or not, oldest first: all, or of one name."""
        return [job async for job in self.app.jobs(name=name, state=_NOT_STARTED)]

    async def _work(self, jumps: list[timedelta], names: Names, timeout: Duration) -> None:
        seconds = check_span(timeout, "timeout").total_seconds()
        # A deployment's `names` and `exclude` settings must not hide jobs from its tests.
        if names is None and self.app._runtime.registry.specs:
            names = ["*"]
        async with self.app.worker(names, exclude=[]) as worker:
            try:
                async with asyncio.timeout(seconds):
                    await worker.drain(patience=_RATE_WAIT)
                    for jump in jumps:
                        self.app.clock.advance(jump)
                        await worker.drain(patience=_RATE_WAIT)
            except TimeoutError:
                running = ", ".join(sorted({run.job.name for run in worker.runs})) or "none"
                raise TimeoutError(
                    f"Jobs were still due or running after {seconds:g} s (running: {running}). "
                    "Pass a longer timeout=, or leave jobs out with names=."
                ) from None
            finally:
                worker.stop(now=True)


class BlockingSchedulerTest:
    """`scheduler_test.sync`: the same calls, for a plain `def` test."""

    def __init__(self, inner: SchedulerTest) -> None:
        self._inner = inner

    def drain(self, *, names: Names = None, timeout: Duration = _TIMEOUT) -> None:
        """The blocking form of `SchedulerTest.drain`."""
        _run(self._inner.drain(names=names, timeout=timeout))

    def advance(
        self,
        by: Duration,
        *,
        step: Duration | None = None,
        names: Names = None,
        timeout: Duration = _TIMEOUT,
    ) -> None:
        """The blocking form of `SchedulerTest.advance`."""
        _run(self._inner.advance(by, step=step, names=names, timeout=timeout))

    def enqueued(self, name: str | None = None) -> list[Job]:
        """The blocking form of `SchedulerTest.enqueued`."""
        return list(self._inner.app.sync.jobs(name=name, state=_NOT_STARTED))


def _run(work: Coroutine[Any, Any, None]) -> None:
    """Run on a new thread: a worker needs an event loop, and this thread may already have one."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()


class FakeJob(JobContext):
    """A `current_job()` that also shows what the handler reported."""

    @property
    def logs(self) -> list[str]:
        """The lines that the handler passed to `log`."""
        return list(self.notes.snapshot().get("logs", ()))

    @property
    def last_progress(self) -> float | None:
        """The latest percentage that the handler passed to `progress`, or None."""
        return self.notes.snapshot().get("progress")


@contextmanager
def fake_job(
    name: str = "test",
    *,
    attempt: int = 1,
    id: str | None = None,
    data: Mapping[str, Any] | None = None,
    meta: Mapping[str, Any] | None = None,
    scheduled_at: datetime | None = None,
    last_checkpoint: object = None,
    cancelled: bool = False,
) -> Iterator[FakeJob]:
    """Give a handler that you call directly a `current_job()`, with no database.

    Args:
        name: The job's name.
        attempt: The number of the attempt, from 1.
        id: The job's id. The default is a new one.
        data: The job's `data`. It is not passed to the handler.
        meta: The job's `meta`.
        scheduled_at: The time that the run stands for. The default is now.
        last_checkpoint: The checkpoint of an earlier attempt.
        cancelled: Whether the run has been told to stop.

    Yields:
        The job, whose `logs`, `last_progress` and `last_checkpoint` show what the handler reported.
    """
    now = datetime.now(UTC)
    at = now if scheduled_at is None else parse_moment(scheduled_at, now=now, timezone="UTC")
    job = FakeJob(
        LockedJob(
            id=ObjectId() if id is None else check_id(id),
            name=check_name(name),
            token=ObjectId(),
            due_at=at,
            scheduled_at=at,
            attempt=check_count(attempt, "attempt"),
            data=dict(data or {}),
            meta=dict(meta or {}),
            checkpoint=encode(last_checkpoint, "last_checkpoint", MAX_CHECKPOINT),
        ),
        lambda _: _fail("fake_job has no steps."),
    )
    job.cancelled = cancelled
    before = active.set(job)
    try:
        yield job
    finally:
        active.reset(before)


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
