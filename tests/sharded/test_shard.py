import json

import pytest

from scheduler import InvalidArguments, InvalidSettings, Refused
from scheduler.store.mongo.indexes import JOB_INDEXES
from tests.support.cluster import names_on
from tests.support.processes import exit_code


@pytest.fixture
def db(unsharded_db):
    return unsharded_db


def key_of(db):
    entry = db.client.config.collections.find_one({"_id": db.jobs.full_name})
    return entry and entry["key"]


async def test_a_collection_with_jobs_is_sharded_once_and_a_name_moves_alone(app, db, cluster):
    jobs = [await app.now(name, unique="u") for name in ("mai", "mail", "mail ", "mail2")]
    db.jobs.drop_index("listing")
    assert await app.shard() is True
    assert key_of(db) == {"name": 1}
    for _ in range(2):
        assert app.sync.shard(place={"mail": "second"}) is False
    assert names_on(cluster, "second", db) == {"mail"}
    assert [(await app.now(job.name, unique="u")).id for job in jobs] == [job.id for job in jobs]
    assert await app.count() == 4


async def test_the_command_places_a_name_that_has_no_jobs_yet(app, db, cluster, deployment):
    command = deployment.python("-m", "scheduler", "shard", "--place", "a=b=second", "--json")
    assert await exit_code(command) == 0
    report = {"collection": db.jobs.full_name, "changed": True, "placed": {"a=b": "second"}}
    assert json.loads(command.output().splitlines()[-1]) == report
    assert len(db.jobs.index_information()) == len(JOB_INDEXES) + 1
    for name in ("a=b", "c"):
        await app.now(name)
    assert (names_on(cluster, "config", db), names_on(cluster, "second", db)) == ({"c"}, {"a=b"})


async def test_another_programs_collection_is_not_sharded(app, db):
    db.jobs.insert_one({"title": "Plumber"})
    with pytest.raises(InvalidSettings, match="SCHEDULER_COLLECTION"):
        await app.shard()
    assert (key_of(db), list(db.jobs.index_information())) == (None, ["_id_"])


async def test_a_wrong_place_is_refused_before_anything_changes(app, db):
    with pytest.raises(InvalidArguments, match=r"no shard 'third'. The shards are config, second"):
        await app.shard(place={"a": "second", "b": "third"})
    for wrong in (["a"], {"a": 1}, {"": "second"}):
        with pytest.raises(InvalidArguments, match=r"maps names to shards|A name is"):
            await app.shard(place=wrong)
    assert db.list_collection_names() == []


async def test_another_shard_key_is_refused_and_left_alone(app, db):
    db.client.admin.command("shardCollection", db.jobs.full_name, key={"name": "hashed"})
    with pytest.raises(Refused, match=r"is sharded on \{'name': 'hashed'\}"):
        await app.shard()
    assert key_of(db) == {"name": "hashed"}


async def test_a_server_that_is_no_router_is_refused(make_app, standalone):
    with pytest.raises(Refused, match=r"is a standalone server. Set mongo_url to .* mongos"):
        await make_app(standalone.url).shard()


async def test_a_move_that_a_busy_shard_gives_up_is_tried_again(app, db, cluster):
    await app.now("mail")
    busy = {"failCommands": ["moveRange"], "errorCode": 24}
    db.client.admin.command("configureFailPoint", "failCommand", mode={"times": 2}, data=busy)
    await app.shard(place={"mail": "second"})
    assert names_on(cluster, "second", db) == {"mail"}
