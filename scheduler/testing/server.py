"""The MongoDB server that tests use, and the throwaway databases on it."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pymongo
from pydantic import SecretStr
from pymongo.errors import PyMongoError

from scheduler.errors import InvalidSettings, SchedulerError
from scheduler.model.redact import redact
from scheduler.runtime import Runtime
from scheduler.settings import load_settings, read_variable

Server = tuple[SecretStr, "pymongo.MongoClient[Any]"]

_REMOVE_SERVER = """
import os, shutil, signal, sys, time
sys.stdin.read()
os.kill(int(sys.argv[1]), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
time.sleep(0.5)
shutil.rmtree(sys.argv[2])
"""


@contextmanager
def open_server(url: str | None = None) -> Iterator[Server]:
    """The server at `url` or at SCHEDULER_TEST_MONGO_URL, or else one that is started here.

    Raises:
        InvalidSettings: The server does not answer, or cannot be started.
    """
    with ExitStack() as stack:
        try:
            url = url or read_variable("test_mongo_url") or stack.enter_context(_local_server())
            secret = load_settings(mongo_url=url).mongo_url
            client: pymongo.MongoClient[Any] = pymongo.MongoClient(secret.get_secret_value())
            stack.callback(client.close)
            with pymongo.timeout(5):
                client.admin.command("ping")
        except (SchedulerError, PyMongoError) as error:
            fault = redact(str(error)).partition(" (configured timeouts")[0]
            raise InvalidSettings(
                f"scheduler_test has no MongoDB: {fault}\nSet SCHEDULER_TEST_MONGO_URL to a server "
                "that is running, or unset it to have one started."
            ) from None
        yield secret, client


@contextmanager
def empty_database(runtime: Runtime, server: Server) -> Iterator[tuple[str, str]]:
    """Point an app at a new database, which is dropped afterwards. Yields the URL and the name."""
    secret, client = server
    url, database = secret.get_secret_value(), f"scheduler_test_{secrets.token_hex(8)}"
    try:
        with runtime.redirected(url, database):
            yield url, database
    finally:
        client.drop_database(database)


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
            with _removed_if_killed(server.pid, folder):
                yield initiate(server)
        finally:
            server.kill()


@contextmanager
def _removed_if_killed(pid: int | None, folder: str) -> Iterator[None]:
    """Leave no server behind when a test process is killed, as parallel runners do to stop early.

    A small process waits until its input is closed, which happens when this process ends.
    """
    command = [sys.executable, "-I", "-S", "-c", _REMOVE_SERVER, str(pid), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()
