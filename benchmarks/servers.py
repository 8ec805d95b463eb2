"""Throwaway servers with their data on disk, so that journal flushes cost what they really do."""

import asyncio
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pymongo
from platformdirs import user_cache_path

from scheduler import Scheduler
from scheduler.local import Mongod, initiate
from scheduler.store.mongo.connections import DURABLE
from tests.matrix import from_conda_forge
from tests.support.cluster import two_shards
from tests.support.proxy import proxy_to

Measures = dict[str, tuple[Callable[[], float], Callable[[], float]]]
"""By name: ours and its baseline, each of which gives a rate."""

KINDS = ("replica-set", "standalone")
SHARDED = "sharded"


def _choose_mongod() -> None:
    """7.0 unless the user names a server, since conda-forge's 8.0 is a diagnostic build."""
    if not os.environ.get("SCHEDULER_MONGOD"):
        programs = user_cache_path("mongo-scheduler") / "matrix/mongodb-7.0/bin"
        if not (programs / "mongod").exists():
            programs = asyncio.run(from_conda_forge("mongodb", "7.0"))
        os.environ["SCHEDULER_MONGOD"] = str(programs / "mongod")


@contextmanager
def server(kind: str, round_trip: float = 0) -> Iterator[str]:
    """The URL of a new server, to which each call takes `round_trip` seconds longer."""
    _choose_mongod()
    replica_set = "bench" if kind == "replica-set" else None
    with tempfile.TemporaryDirectory(prefix="scheduler-bench-") as directory:
        made = (
            two_shards(directory) if kind == SHARDED else Mongod(directory, replica_set=replica_set)
        )
        with made as mongod:
            if replica_set:
                initiate(mongod)
            with proxy_to(mongod.url, round_trip) if round_trip else nullcontext(mongod) as reached:
                yield reached.url


def fresh_app(url: str, **settings: Any) -> Scheduler:
    app = Scheduler(url, database=f"bench{time.monotonic_ns()}", **settings)
    with pymongo.MongoClient(url) as client:
        if client.is_mongos:
            app.sync.shard()
    return app


def timed(count: int, work: Callable[[], object]) -> float:
    """Items a second."""
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


@contextmanager
def collection(app: Scheduler) -> Iterator[Any]:
    """An app's jobs through bare pymongo, with the same write concern."""
    with pymongo.MongoClient(app.settings.mongo_url.get_secret_value()) as client:
        yield client[app.settings.database_name].get_collection("jobs", write_concern=DURABLE)


async def noop() -> None:
    pass
