import asyncio
import inspect

from scheduler.client import Client
from scheduler.client.definition import BlockingScheduled, Scheduled
from scheduler.client.sync import BlockingClient
from tests.support.waiting import until


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def test_every_call_has_a_blocking_twin_with_the_same_parameters():
    for kind, twin in ((Client, BlockingClient), (Scheduled, BlockingScheduled)):
        assert public(twin) == public(kind) - {"sync"}
        for name in public(twin):
            pair = [list(inspect.signature(getattr(k, name)).parameters) for k in (kind, twin)]
            assert pair[0] == pair[1]


def test_blocking_calls_work_with_no_event_loop(app):
    @app.job
    def greet(user_id: str): ...

    job = greet.options(priority=5).sync.now(user_id="u1")
    greet.sync.push([{"user_id": "u2"}])
    greet.sync.every("1 hour", user_id="u3")
    assert app.sync.get(job.id) == job
    assert [job.data["user_id"] for job in app.sync.jobs(name="greet")] == ["u1", "u2", "u3"]
    assert app.sync.cancel(name="greet") == 3


async def test_blocking_calls_work_inside_an_event_loop(app):
    assert await app.get(app.sync.now("a").id)


def test_one_app_serves_one_event_loop_after_another_and_closes_each_client(
    app, make_app, replica_set, mongo
):
    looping = make_app(f"{replica_set.url}/?appName=looping")

    def connections():
        everything = {"$currentOp": {"allUsers": True, "idleConnections": True, "localOps": True}}
        return list(mongo.admin.aggregate([everything, {"$match": {"appName": "looping"}}]))

    async def add_a_job():
        await looping.now("a")
        assert connections()

    for _ in range(3):
        asyncio.run(add_a_job())
    assert app.sync.count() == 3
    asyncio.run(until(lambda: not connections()))
