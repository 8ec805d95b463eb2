"""A write to all shards can miss a job that moves: it reaches each shard at the wrong moment."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pymongo
from bson import ObjectId

from scheduler.heartbeat import Lease
from scheduler.store import dependencies, renew


@asynccontextmanager
async def overtaken(app, db, cluster):
    """Delay the next update of jobs on the first shard, and meanwhile move "a" to the second."""
    delay = {"failCommands": ["update"], "namespace": db.jobs.full_name, "blockTimeMS": 2000}
    delay |= {"blockConnection": True, "failInternalCommands": True}

    async def move(entered):
        await admin.command(
            "waitForFailPoint", "failCommand", timesEntered=entered, maxTimeMS=30_000
        )
        await app.shard(place={"a": "second"})

    url = cluster.shards["config"].url
    async with pymongo.AsyncMongoClient(url, directConnection=True) as client:
        admin = client.admin
        reply = await admin.command(
            "configureFailPoint", "failCommand", mode={"times": 1}, data=delay
        )
        moving = asyncio.create_task(move(reply["count"] + 1))
        yield
        await moving


async def test_a_child_that_moves_as_its_parent_ends_is_told(app, db, cluster, monkeypatch):
    monkeypatch.setattr("scheduler.store.mongo.latency.MIN_WRITE_TIMEOUT", 30)
    child = await app.now("a", after=[await app.now("b")])
    db.jobs.update_many({"name": "b"}, {"$set": {"state": "succeeded", "tendAt": app.clock.now()}})
    async with overtaken(app, db, cluster):
        store = await app._read_store()
        resolver = dependencies.Resolver(lambda name, at: None, lambda: app._runtime.keep_of(store))
        await dependencies.resolve(store, resolver)
    assert (await app.get(child.id)).state == "queued"


async def test_a_lock_that_moves_as_it_is_renewed_is_renewed(app, db, cluster):
    job, token, store = await app.now("a"), ObjectId(), await app._read_store()
    db.jobs.update_many({"name": "a"}, {"$set": {"lockToken": token}})
    until = app.clock.now() + timedelta(hours=1)
    async with overtaken(app, db, cluster):
        await renew.renew(store.jobs, [Lease(ObjectId(job.id), token, 0, print)], until)
    assert db.jobs.count_documents({"lockExpiresAt": until}) == 1
