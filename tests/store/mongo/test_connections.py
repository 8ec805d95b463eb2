"""Which failures to connect are a wrong setting, and which may pass."""

import sys

import dns.asyncresolver
import dns.exception
import pymongo
import pytest

from scheduler import InvalidSettings, Scheduler, Unavailable
from tests.support.processes import exit_code
from tests.support.waiting import drain


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mongodb://{}/?loadBalanced=true", "load balancing mode"),
        ("mongodb://{}/?authMechanism=MONGODB-AWS", "pymongo-auth-aws"),
    ],
)
async def test_a_url_that_can_never_work_is_a_settings_error(
    make_app, standalone, monkeypatch, url, cause
):
    # Even where the package is installed, it is not imported and looks for no credentials.
    monkeypatch.setitem(sys.modules, "pymongo_auth_aws", None)
    app = make_app(url.format(standalone.address))
    with pytest.raises(InvalidSettings, match=cause):
        await app.now("work")
    with pytest.raises(InvalidSettings, match=cause):
        app.sync.count()
    with pytest.raises(InvalidSettings, match=cause):
        async with app.worker():
            pass


async def test_a_worker_with_such_a_url_exits_with_the_cause(deployment, standalone):
    deployment.define("")
    worker = deployment.worker(mongo_url=f"mongodb://{standalone.address}/?loadBalanced=true")
    assert await exit_code(worker) == 1
    assert "Error: mongo_url cannot be used" in worker.output()


async def test_a_failed_dns_lookup_is_an_outage(make_app, monkeypatch):
    def time_out(*args, **options):
        raise dns.exception.Timeout

    monkeypatch.setattr(dns.asyncresolver, "resolve", time_out)
    with pytest.raises(Unavailable, match="DNS"):
        await make_app("mongodb+srv://db.example.invalid").count()


async def test_a_worker_refuses_a_url_of_another_cluster_than_its_database(
    db, replica_set, standalone
):
    await drain(Scheduler(db, mongo_url=replica_set.url))
    with pytest.raises(InvalidSettings, match="names another MongoDB"):
        await drain(Scheduler(db, mongo_url=standalone.url))
    async with pymongo.AsyncMongoClient(standalone.url) as client:
        await client.drop_database(db.name)
        with pytest.raises(InvalidSettings, match="names another MongoDB"):
            await drain(Scheduler(client[db.name], mongo_url=replica_set.url))
        await client.drop_database(db.name)
