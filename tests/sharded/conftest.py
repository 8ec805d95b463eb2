"""Here the usual fixtures lead through mongos, with or without `--sharded`."""

import itertools

import pymongo
import pytest

from scheduler.model.codec import BSON
from tests.support.cluster import spread

_numbers = itertools.count()


@pytest.fixture
def replica_set(cluster):
    return cluster


@pytest.fixture
def mongo(cluster):
    with pymongo.MongoClient(cluster.url) as client:
        yield client


@pytest.fixture
def unsharded_db(mongo):
    database = mongo.get_database(f"sharded{next(_numbers)}", codec_options=BSON)
    mongo.admin.command("enableSharding", database.name, primaryShard="config")
    yield database
    mongo.drop_database(database.name)


@pytest.fixture
def db(unsharded_db):
    spread(unsharded_db)
    return unsharded_db
