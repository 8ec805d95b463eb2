"""The servers that hold the backlogs, behind the few calls that a race needs."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import pymongo

from benchmarks import servers
from benchmarks.peers.install import postgres_programs, redis_programs
from scheduler.local.mongod import HOST, free_port
from tests.support.postgres import postgres

TITLES = {
    "standalone": "MongoDB standalone, journaled",
    "replica-set": "MongoDB replica set of one, majority and journaled",
    "redis": "Redis, in memory only",
    "redis-fsync": "Redis, appendfsync always",
    "postgres": "PostgreSQL, synchronous commits",
}


class Mongo:
    """Every contender keeps its jobs in `peers.jobs`."""

    def __init__(self, url: str, client: pymongo.MongoClient[Any]) -> None:
        self.fill_url = f"{url}/peers?w=1"
        self.work_url = f"{url}/peers?w=majority&journal=true"
        self._client = client

    def clear(self) -> None:
        self._client.drop_database("peers")

    def settle(self) -> None:
        """Flush the backlog now, so that the worker does not pay for it."""
        self._client.admin.command("fsync")

    def count(self, query: dict[str, Any]) -> int:
        return self._client.peers.jobs.count_documents(query)


class Redis:
    def __init__(self, port: int) -> None:
        self.fill_url = self.work_url = f"redis://{HOST}:{port}"
        self._cli = [redis_programs() / "redis-cli", "-e", "-u", self.work_url]

    def clear(self) -> None:
        self._call("FLUSHALL")
        self._call("CONFIG", "SET", "appendfsync", "no")  # Filling is not timed.

    def settle(self) -> None:
        """From here on every write waits for the disk, if the server has an append-only file."""
        self._call("CONFIG", "SET", "appendfsync", "always")

    def count(self, query: dict[str, str]) -> int:
        """The sum of the keys' sizes at one instant, given each key's command for its size."""
        sizes = (f"redis.call('{command}', '{key}')" for key, command in query.items())
        return int(self._call("EVAL", f"return {' + '.join(sizes)}", "0"))

    def answers(self) -> bool:
        return subprocess.run([*self._cli, "PING"], capture_output=True).returncode == 0

    def _call(self, *command: str) -> str:
        return subprocess.check_output([*self._cli, *command], text=True)


class Postgres:
    def __init__(self, url: str, connection: psycopg.Connection[Any]) -> None:
        self.fill_url = self.work_url = url
        self._execute = connection.execute

    def clear(self) -> None:
        self._execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    def settle(self) -> None:
        """Give the planner its statistics, as autovacuum would in time, and flush the backlog."""
        self._execute("VACUUM ANALYZE")
        self._execute("CHECKPOINT")

    def count(self, query: dict[str, str]) -> int:
        """The number of rows, given a condition for each table."""
        counts = (f"(SELECT count(*) FROM {table} WHERE {rows})" for table, rows in query.items())
        return int(self._execute(f"SELECT {' + '.join(counts)}").fetchall()[0][0])


Store = Mongo | Redis | Postgres


@contextmanager
def store(kind: str) -> Iterator[Store]:
    """A new server of one of the kinds in `TITLES`."""
    if kind in servers.KINDS:
        with servers.server(kind) as url, pymongo.MongoClient(url) as client:
            yield Mongo(url, client)
    elif kind == "postgres":
        with (
            postgres(postgres_programs()) as server,
            psycopg.connect(server.url, autocommit=True) as connection,
        ):
            yield Postgres(server.url, connection)
    else:
        with _redis(on_disk=kind == "redis-fsync") as redis:
            yield redis


@contextmanager
def _redis(*, on_disk: bool) -> Iterator[Redis]:
    port = free_port()
    command = [redis_programs() / "redis-server", "--bind", HOST, "--port", str(port)]
    command += ["--save", "", "--appendonly", "yes" if on_disk else "no"]
    with (
        tempfile.TemporaryDirectory(prefix="scheduler-bench-") as directory,
        subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process,
    ):
        try:
            redis, deadline = Redis(port), time.monotonic() + 30
            while not redis.answers():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start on port {port}.")
                time.sleep(0.05)
            yield redis
        finally:
            process.kill()
