import pymongo
import pytest
from motor.motor_asyncio import AsyncIOMotorClient

from scheduler import JobFailed, Retry, Scheduler, current_job
from tests.support.faults import failing
from tests.support.waiting import drain, reaches, until


def stock(session, db):
    return session.client[db.name].stock


@pytest.fixture
def reserve(db):
    """The function of a transaction, plain and async."""
    db.stock.insert_one({"_id": "a", "left": 100})

    def plain(session) -> int:
        change = {"$inc": {"left": -1}}
        return stock(session, db).find_one_and_update({}, change, session=session)["left"]

    async def awaited(session) -> int:
        change = {"$inc": {"left": -1}}
        return (await stock(session, db).find_one_and_update({}, change, session=session))["left"]

    return {"plain": plain, "async": awaited}


@pytest.mark.parametrize("handler", ["async", "def"])
@pytest.mark.parametrize("kind", ["plain", "async"])
async def test_conflicting_transactions_are_each_applied_once(app, db, reserve, handler, kind):
    async def on_loop():
        return await current_job().transaction("reserve", reserve[kind])

    def on_thread():
        return current_job().sync.transaction("reserve", reserve[kind])

    await app.job("work")(on_loop if handler == "async" else on_thread).push([{}] * 20)
    await drain(app)
    assert sorted([job.result async for job in app.jobs()]) == list(range(81, 101))
    assert db.stock.find_one()["left"] == 80


@pytest.mark.parametrize(
    ("client", "kind"),
    [
        (AsyncIOMotorClient, "async"),
        (AsyncIOMotorClient, "plain"),
        (pymongo.AsyncMongoClient, "async"),
    ],
)
async def test_the_session_is_from_the_client_that_the_app_was_given(
    replica_set, db, reserve, client, kind
):
    given = client(replica_set.url)
    app = Scheduler(given[db.name])

    @app.job
    def work():
        job = current_job().sync
        return job.step("first", lambda: 1) + job.transaction("reserve", reserve[kind])

    job = await work.now()
    await drain(app)
    assert (await app.result(job), db.stock.find_one()["left"]) == (101, 99)
    await (given.close() or nothing())


async def nothing(): ...


async def test_an_error_undoes_the_writes_and_the_jobs_of_a_transaction(app, db, reserve):
    mail = app.job("mail")(nothing)

    async def order(session, fails):
        await reserve["async"](session)
        await mail.options(session=session).now()
        if fails:
            raise LookupError("out of stock")

    @app.job
    async def work():
        with pytest.raises(LookupError):
            await current_job().transaction("order", order, True)
        await current_job().transaction("order", order, False)

    job = await work.now()
    await drain(app)
    assert [step.error for step in await app.steps(job)] == ["LookupError: out of stock", None]
    assert (db.stock.find_one()["left"], await app.count(name="mail")) == (99, 1)


async def test_a_commit_whose_reply_is_lost_is_applied_once(
    make_app, replica_set, mongo, db, reserve
):
    app = make_app(f"mongodb://127.0.0.1:{replica_set.port}/?appName=faulty")
    work = app.job("work")(lambda: current_job().sync.transaction("reserve", reserve["plain"]))
    lost = {"writeConcernError": {"code": 64, "errmsg": "waiting for replication timed out"}}
    job = await work.now()
    with failing(mongo, ["commitTransaction"], {"times": 2}, **lost):
        await drain(app)
    assert (await app.result(job), db.stock.find_one()["left"]) == (100, 99)


async def test_a_former_holder_of_the_lock_cannot_commit(app, db, reserve):
    tries = []

    async def robbed(session):
        tries.append(await reserve["async"](session))
        if len(tries) == 1:
            unlock = {"$set": {"state": "queued"}, "$unset": {"lockToken": 1, "lockedAt": 1}}
            db.jobs.update_many({"name": "work"}, unlock)

    @app.job(retry=Retry(2, delay=0))
    async def work():
        await current_job().transaction("reserve", robbed)

    job = await work.now()
    async with app.worker() as worker:
        await reaches(app, job, "succeeded")
        await until(lambda: not worker.held)
    assert (tries, db.stock.find_one()["left"]) == ([100, 100], 99)


async def test_a_standalone_server_runs_steps_and_refuses_a_transaction(
    make_app, standalone, reserve
):
    app = make_app(standalone.url)

    @app.job
    async def work():
        await current_job().step("first", nothing)
        await current_job().transaction("reserve", reserve["async"])

    job = await work.now()
    await drain(app)
    with pytest.raises(JobFailed, match="needs a replica set"):
        await app.result(job)
    assert len(await app.steps(job)) == 1


async def test_a_transaction_renews_its_job_s_lock_so_the_heartbeat_need_not(app, db, reserve):
    seen = []

    @app.job
    async def work():
        lease, expiry = worker.runs[0].lease, db.jobs.find_one()["lockExpiresAt"]
        renewed = lease.renewed
        await current_job().transaction("reserve", reserve["async"])
        seen.append(db.jobs.find_one()["lockExpiresAt"] > expiry)
        await until(lambda: lease.renewed == lease.notes.renewed > renewed)

    async with app.worker() as worker:
        await work.now()
        await worker.drain()
    assert (seen, db.jobs.find_one()["commits"]) == ([True], 1)
