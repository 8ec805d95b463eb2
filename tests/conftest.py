import itertools
import os

import pymongo
import pytest

from scheduler import Scheduler
from scheduler.blocking import run_blocking
from scheduler.model.codec import BSON
from scheduler.store.mongo.connections import Connections

pytest.register_assert_rewrite("tests.support")  # Plugins that are imported before they load.

from tests.support.cluster import spread  # noqa: E402

pytest_plugins = ["tests.support.servers", "tests.support.cluster", "tests.support.processes"]

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _no_settings_from_the_developers_shell(monkeypatch):
    for name in os.environ:
        if name.startswith("SCHEDULER_") and name != "SCHEDULER_MONGOD":
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def mongo(replica_set):
    with pymongo.MongoClient(replica_set.url) as client:
        yield client


@pytest.fixture
def db(mongo, pytestconfig):
    """An empty database for this test."""
    database = mongo.get_database(f"test{next(_numbers)}", codec_options=BSON)
    if pytestconfig.getoption("sharded"):
        spread(database)
    yield database
    mongo.drop_database(database.name)


@pytest.fixture
def make_app(replica_set, db):
    """Makes apps on the test's database, each as if it were in another process."""
    apps = []

    def make(url=None, **settings):
        settings = {"database": db.name, "shutdown_timeout": 0} | settings
        apps.append(Scheduler(url or replica_set.url, **settings))
        return apps[-1]

    yield make
    for app in apps:
        app.sync.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def store(app):
    """The app's collections through a blocking driver, for `run_blocking(query(store))`."""
    connections = Connections(app.settings, app.clock)
    yield run_blocking(connections.store(blocking=True))
    run_blocking(connections.close(blocking=True))
