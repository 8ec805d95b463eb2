"""A real cluster: two shards behind `mongos`. `pytest --sharded` runs any test through it."""

from contextlib import ExitStack, contextmanager
from itertools import cycle, pairwise
from pathlib import Path

import pymongo
import pytest
from bson import MaxKey, MinKey

from scheduler.local import Mongod, find_mongod, initiate
from scheduler.local.mongod import HOST
from scheduler.store.mongo.indexes import JOB_INDEXES
from tests.support.servers import TEST_ARGS, data_directory

SHARDS = ("config", "second")
# Names go to the two shards in turn: "a" to the first, "b" to "e" to the second, and so on.
BOUNDS = (MinKey(), "b", "f", "m", "r", "t", MaxKey())
# Only 7.0 needs this to let the config server hold data, which saves a process.
CONFIG_SHARD = "--setParameter=featureFlagTransitionToCatalogShard=true"

# The starts of the names of tests that `--sharded` cannot run, and what each needs.
NEEDS = {
    "test_another_process_s_signal_and_a_short_sleep_need_no_poll": "a change stream",
    "test_jobs_share_the_fate_of_the_callers_transaction": "no collection yet",
    "test_check_names_orphans_and_missing_indexes": "no collection yet",
    "test_a_caller_cancelled_during_its_write": "one server's currentOp",
    "test_mongodb_removes_jobs_after_their_keep": "one server's TTL switch",
    "test_another_process_s_jobs_start_with_no_poll": "a prompt change stream",
    "test_a_worker_rescues_a_task_as_a_task": "its own update without the shard key, on 7.0",
    "test_a_flood_closes_the_stream": "a prompt change stream",
}


class Mongos(Mongod):
    def _command(self):
        program = find_mongod().resolve().with_stem("mongos")
        return [program, f"--bind_ip={HOST}", f"--port={self.port}", "--nounixsocket", *self._args]


@pytest.fixture(scope="session")
def cluster():
    """The router of a cluster that tests share."""
    with data_directory() as directory, two_shards(directory, TEST_ARGS) as router:
        yield router


@contextmanager
def two_shards(directory, options=()):
    """A cluster's router. Its balancer is off."""
    with ExitStack() as running:

        def start(kind, name, *args, **more):
            server = kind(Path(directory, name), args=args, **more)
            running.callback(server.kill)
            server.start()
            return server

        config = start(
            Mongod, "config", "--configsvr", CONFIG_SHARD, *options, replica_set="config"
        )
        second = start(Mongod, "second", "--shardsvr", *options, replica_set="second")
        initiate(config)
        initiate(second)
        router = start(
            Mongos, "router", f"--configdb=config/{config.address}", CONFIG_SHARD, *options[:2]
        )
        router.shards = dict(zip(SHARDS, (config, second), strict=True))
        with pymongo.MongoClient(router.url) as client:
            client.admin.command("balancerStop")
            client.admin.command("transitionFromDedicatedConfigServer")
            client.admin.command("addShard", f"second/{second.address}", name="second")
            for shard in SHARDS:
                client.admin.command("addShardToZone", shard, zone=shard)
        yield router


def spread(db):
    """Shard the empty jobs collection. Zones lay its ranges out with no slow migration."""
    admin, jobs = db.client.admin, db.jobs.full_name
    db.jobs.create_indexes(JOB_INDEXES)
    for (low, high), zone in zip(pairwise(BOUNDS), cycle(SHARDS)):
        admin.command("updateZoneKeyRange", jobs, min={"name": low}, max={"name": high}, zone=zone)
    admin.command("shardCollection", jobs, key={"name": 1})


def names_on(cluster, shard, db):
    """The names that a shard itself stores, with any copies that a migration has left there."""
    with pymongo.MongoClient(cluster.shards[shard].url, directConnection=True) as client:
        return set(client[db.name].jobs.distinct("name"))


def pytest_addoption(parser):
    parser.addoption("--sharded", action="store_true", help="Use two shards behind mongos.")


def pytest_runtest_setup(item):
    for name, need in NEEDS.items():
        if item.config.getoption("sharded") and item.name.startswith(name):
            pytest.skip(f"needs {need}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except pymongo.errors.OperationFailure as error:
        if item.config.getoption("sharded") and "Profiling is not permitted" in str(error):
            pytest.skip("mongos has no profiler")
        raise
