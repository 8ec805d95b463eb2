"""One contract, on each of the three drivers."""

import asyncio
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pymongo
import pytest
from motor.motor_asyncio import AsyncIOMotorClient

from scheduler import Debounce, InvalidArguments, InvalidSettings, Scheduler, current_job
from tests.support.processes import exit_code
from tests.support.profiler import profiled
from tests.support.waiting import drain, reaches, until

KINDS = {
    "blocking": pymongo.MongoClient,
    "async": pymongo.AsyncMongoClient,
    "motor": AsyncIOMotorClient,
}


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def listed(items):
    return [item async for item in items] if hasattr(items, "__aiter__") else list(items)


@asynccontextmanager
async def transaction(client, *, commit):
    session = await done(client.start_session())
    await done(session.start_transaction(read_preference=pymongo.ReadPreference.PRIMARY))
    try:
        yield session
        await done(session.commit_transaction() if commit else session.abort_transaction())
    finally:
        await done(session.end_session())


@pytest.fixture(params=KINDS)
async def connect(request):
    clients = []

    def make(url, **options):
        clients.append(KINDS[request.param](url, **options))
        return clients[-1]

    yield make
    for client in clients:
        await done(client.close())


@pytest.fixture
def client(connect, replica_set):
    """With options that the store must not inherit."""
    return connect(replica_set.url, w=1, readPreference="secondaryPreferred")


def calls_of(app, client):
    return app.sync if isinstance(client, pymongo.MongoClient) else app


@pytest.fixture
def given(client, db):
    return calls_of(Scheduler(client[db.name]), client)


@pytest.fixture(params=["database", "url"])
def calls(request, given, client, make_app):
    return given if request.param == "database" else calls_of(make_app(), client)


async def test_every_call_works_on_the_callers_database(given, app):
    data = {"at": datetime(2027, 1, 1, tzinfo=UTC), "id": uuid4(), "price": Decimal("1.10")}
    job = await done(given.now("echo", data, unique="u"))
    assert (await done(given.get(job.id))).data == data
    assert len(await done(given.push("echo", [{}] * 300))) == 300
    await done(given.every("1 hour", "echo"))
    assert await done(given.every_many("1 hour", "echo", [("a", {}), ("b", {})])) == 2
    later = await done(given.schedule("in 1 day", "echo", debounce=Debounce("d", 1)))
    assert len(await listed(given.jobs(name="echo"))) == await done(given.count()) == 305
    for call in (given.disable, given.enable, given.cancel, given.retry, given.remove):
        assert await done(call(id=later.id)) == 1
    assert await done(given.trigger(key="a")) == await done(given.reschedule("now", key="b")) == 1
    app.job("echo")(lambda **data: data)
    await drain(app)
    assert await done(given.result(job.id)) == data
    assert [one.state for one in await listed(given.watch(job.id))] == ["succeeded"]
    assert (await done(given.stats()))["echo"].succeeded == 301


async def test_writes_are_durable_whatever_the_callers_client_says(given, db):
    await done(given.now("a"))
    with profiled(db) as profile:
        await done(given.now("a"))
    concern = profile.find_one({"op": "insert"})["command"]["writeConcern"]
    assert concern == {"w": "majority", "j": True}


async def test_the_callers_client_is_never_closed(given, client):
    await done(given.now("a"))
    await done(given.close())
    assert (await done(client.admin.command("ping")))["ok"]
    assert await done(given.count()) == 1


@pytest.mark.parametrize("commit", [True, False])
async def test_jobs_share_the_fate_of_the_callers_transaction(calls, client, db, commit):
    db.create_collection("users")
    async with transaction(client, commit=commit) as session:
        await done(client[db.name].users.insert_one({}, session=session))
        await done(calls.now("mail", session=session))  # The first use: no collection yet.
        await done(calls.push("mail", [{}] * 2, session=session))
        await done(calls.every("1 day", "digest", session=session))
        await done(calls.every_many("1 day", "digest", [("a", {})], session=session))
        assert await done(calls.cancel(name="digest", session=session)) == 2
        assert db.jobs.count_documents({}) == 0
    assert (db.users.count_documents({}), db.jobs.count_documents({})) == (commit, 5 * commit)
    assert ("key" in db.jobs.index_information()) == commit


async def test_a_duplicate_key_does_not_abort_the_transaction(calls, client, db):
    old = await done(calls.now("mail", unique="u"))
    await done(calls.cancel(id=old.id))
    first = await done(calls.now("mail", unique="u"))
    async with transaction(client, commit=True) as session:
        again = await done(calls.now("mail", unique="u", session=session))
        assert await done(calls.retry(id=old.id, session=session)) == 0
        for option in ({"key": "k"}, {"debounce": Debounce("d", 5)}) * 2:
            await done(calls.now("mail", session=session, **option))
    assert (again.id, again.created, db.jobs.count_documents({})) == (first.id, False, 4)


async def test_a_write_conflict_keeps_the_label_that_with_transaction_retries_on(calls, client):
    job = await done(calls.now("mail"))
    async with (
        transaction(client, commit=True) as first,
        transaction(client, commit=False) as second,
    ):
        await done(calls.disable(id=job.id, session=first))
        with pytest.raises(pymongo.errors.PyMongoError) as caught:
            await done(calls.cancel(id=job.id, session=second))
    assert caught.value.has_error_label("TransientTransactionError")


async def test_a_session_from_another_client_is_refused(given, connect, replica_set, db):
    async with transaction(connect(replica_set.url), commit=True) as session:
        with pytest.raises(InvalidArguments, match="another client"):
            await done(given.now("mail", session=session))
    assert db.jobs.count_documents({}) == 0


async def test_a_session_on_another_server_is_refused(app, connect, standalone):
    stranger = connect(standalone.url)
    session = await done(stranger.start_session())
    with pytest.raises(InvalidArguments, match="another MongoDB"):
        await done(calls_of(app, stranger).now("mail", session=session))


async def test_the_other_kind_of_call_needs_a_url_and_its_own_kind_of_session(
    client, db, replica_set
):
    def other(app):
        return app if isinstance(client, pymongo.MongoClient) else app.sync

    with pytest.raises(InvalidSettings, match="also set mongo_url"):
        await done(other(Scheduler(client[db.name])).now("a"))
    both = Scheduler(client[db.name], mongo_url=replica_set.url)
    await done(other(both).now("a"))
    assert await done(calls_of(both, client).count()) == 1
    for session in (await done(client.start_session()), "session"):
        with pytest.raises(InvalidArguments, match="session"):
            await done(other(both).now("a", session=session))
    await both.close()
    with pytest.raises(InvalidSettings, match="not a"):
        Scheduler(client)


@pytest.mark.parametrize("connect", ["async", "motor"], indirect=True)
async def test_a_worker_runs_and_renews_on_the_callers_database(client, db):
    app = Scheduler(client[db.name], lock_lifetime=3)

    @app.job
    async def endless(price: Decimal):
        current_job().progress(int(price))
        await asyncio.Event().wait()

    job = await endless.now(Decimal(7))
    async with app.worker():
        await reaches(app, job, "running")
        renewed = {"$expr": {"$gt": ["$lockExpiresAt", {"$add": ["$lockedAt", 3000]}]}}
        await until(lambda: db.jobs.find_one({"progress": 7, **renewed}))
        await app.cancel(id=job.id)
        await reaches(app, job, "cancelled")
    assert (await client.admin.command("ping"))["ok"]


def test_blocking_calls_work_from_many_threads(app):
    with ThreadPoolExecutor(16) as pool:
        jobs = list(pool.map(lambda n: app.sync.schedule(timedelta(days=1), "a"), range(400)))
    assert len({job.id for job in jobs}) == app.sync.count() == 400


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
async def test_blocking_calls_work_on_both_sides_of_a_fork(app, deployment):
    deployment.define("""
        app.sync.now("a")
        child = os.fork()
        for _ in range(50):
            app.sync.now("a")
        sys.exit(child and os.waitpid(child, 0)[1])
    """)
    assert await exit_code(deployment.python("jobs.py")) == 0
    assert await app.count() == 101


def test_importing_the_scheduler_loads_no_worker_command_line_or_web_code():
    script = "import sys; from scheduler import Scheduler; Scheduler(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = ("scheduler.worker", "scheduler.cli", "scheduler.web", "typer", "fastapi", "motor")
    assert [m for m in loaded if m in heavy or m.startswith(tuple(f"{h}." for h in heavy))] == []
    assert "scheduler.client" in loaded
