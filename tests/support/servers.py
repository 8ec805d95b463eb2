"""Fixtures that run real MongoDB servers. Under xdist, each worker process has its own."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from scheduler.local import Mongod, initiate

TEST_ARGS = (
    "--setParameter=enableTestCommands=1",
    "--setParameter=diagnosticDataCollectionEnabled=false",
    "--setParameter=ttlMonitorSleepSecs=1",
    "--wiredTigerCacheSizeGB=0.25",
)
# Each test drops its database, which waits for the next journal flush. Servers that tests kill
# keep the default of 100 ms, so that a write which does not wait for the journal can be lost.
QUICK_FLUSH = "--journalCommitInterval=5"


def data_directory():
    """A temporary directory, in memory if there is room: each new index costs several fsyncs."""
    memory = Path("/dev/shm")
    roomy = memory.is_dir() and shutil.disk_usage(memory).free > 8 * 2**30
    return tempfile.TemporaryDirectory(prefix="scheduler-test-", dir=memory if roomy else None)


@contextmanager
def throwaway_mongod(replica_set=None, *args):
    """A running server whose data goes with it."""
    with data_directory() as directory:
        server = Mongod(directory, replica_set=replica_set, args=(*TEST_ARGS, *args))
        server.start()
        try:
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="session")
def replica_set(request):
    """A one-node replica set that tests share, or with `--sharded` a cluster's router."""
    if request.config.getoption("sharded"):
        yield request.getfixturevalue("cluster")
        return
    with throwaway_mongod("test", QUICK_FLUSH) as server:
        initiate(server)
        yield server


@pytest.fixture(scope="session")
def standalone():
    """A standalone server that tests share."""
    with throwaway_mongod(None, QUICK_FLUSH) as server:
        yield server


@pytest.fixture
def own_mongod():
    """A standalone server that the test may stop, kill and start again."""
    with throwaway_mongod() as server:
        yield server
