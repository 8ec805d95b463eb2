"""Which servers and clients the scheduler works with."""

import pymongo
import pytest
from pymongo.server_api import ServerApi

from scheduler import InvalidSettings, Limit, Rate, Scheduler
from scheduler.blocking import run_blocking
from scheduler.store.mongo.supported import check_hosts, check_wire_version


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("shop.cluster-abc.eu-west-1.docdb.amazonaws.com", "Amazon DocumentDB"),
        ("shop.mongo.cosmos.azure.com", "Azure Cosmos DB"),
        ("abc.nam5.firestore.goog", "Firestore"),
    ],
)
def test_a_look_alike_service_is_refused_by_its_domain(host, service):
    check_hosts(["shop.abc.mongodb.net", "ec2-1.compute.amazonaws.com", "docdb"])
    with pytest.raises(InvalidSettings, match=f"is {service}, which is not MongoDB"):
        check_hosts([host])


def test_a_server_before_7_0_is_refused():
    check_wire_version(21)
    with pytest.raises(InvalidSettings, match=r"needs MongoDB 7\.0"):
        check_wire_version(17)


async def test_a_client_with_the_strict_stable_api_runs_a_worker_and_every_call(
    replica_set, db, caplog
):
    api = ServerApi("1", strict=True, deprecation_errors=True)
    async with pymongo.AsyncMongoClient(replica_set.url, server_api=api) as client:
        app = Scheduler(client[db.name])
        work = app.job("work", global_limit=Limit(1, per="n"), rate_limit=Rate(100, "1 second"))(
            lambda n: n
        )
        parents = await work.push([{"n": 1}] * 3)
        child = await app.now("work", {"n": 2}, after=parents, key="a")
        await app.every("1 day", "work", {"n": 3})
        await app.tasks("pages").add("a")
        async with app.worker() as worker, app.lock("a"):
            assert await app.result(child) == 2
            await worker.drain()
            await (await app.tasks("pages").take(random=True)).finish()
            assert {finding.level for finding in await app.check()} == {"ok"}
            assert (await app.stats())["work"].succeeded == 4
            assert await app.explain(child) == await app.paused() == []
        assert await app.remove(state="succeeded") == 5
    assert not [record for record in caplog.records if record.levelname in ("WARNING", "ERROR")]


def test_distinct_values_may_pass_the_size_of_one_reply(store, db):
    keys = [f"{n:05}".ljust(1000, "x") for n in range(17_000)]
    db.jobs.insert_many({"lane": key} for key in keys)
    assert run_blocking(store.jobs.distinct("lane", {})) == keys


@pytest.mark.parametrize(("options", "name"), [("", "mongo-scheduler"), ("&APPNAME=shop", "shop")])
async def test_a_client_names_itself_unless_the_url_does(make_app, replica_set, db, options, name):
    db.command("profile", 2)
    await make_app(f"mongodb://{replica_set.address}/?retryReads=true{options}").count()
    assert {one["appName"] for one in db.system.profile.find({"ns": db.jobs.full_name})} == {name}


async def test_idle_connections_are_closed_unless_the_url_says_when(make_app, replica_set):
    for options, seconds in (("", 60), ("?maxIdleTimeMS=5000", 5)):
        app = make_app(f"mongodb://{replica_set.address}/{options}")
        client = (await app._read_store()).driver.database.client
        assert client.options.pool_options.max_idle_time_seconds == seconds
