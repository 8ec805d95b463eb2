import asyncio
import threading
from datetime import timedelta

from bson import ObjectId

from scheduler.worker.fetch.slots import MAX_UNSTORED
from tests.support.faults import failing, held
from tests.support.waiting import drain, reaches, until


def faulty(server):
    return f"mongodb://127.0.0.1:{server.port}/?appName=faulty&retryWrites=false"


async def test_a_worker_waits_for_a_mongodb_that_starts_late(make_app, own_mongod, caplog):
    own_mongod.kill()
    app = make_app(own_mongod.url, operation_timeout=1)
    noop = app.job("noop")(lambda: None)
    async with app.worker():
        assert f"Waiting for MongoDB. MongoDB at 127.0.0.1:{own_mongod.port}" in caplog.text
        await asyncio.to_thread(own_mongod.start)
        web = make_app(own_mongod.url)
        await reaches(web, await web.now(noop.name), "succeeded")


async def test_an_outcome_survives_an_outage_longer_than_the_lock(make_app, own_mongod, caplog):
    app, gate, calls = make_app(own_mongod.url, operation_timeout=1), asyncio.Event(), []

    @app.job
    async def work():
        calls.append(1)
        await gate.wait()
        return "done"

    web = make_app(own_mongod.url)  # A new server's first calls can take more than a second.
    job = await web.now(work.name)
    async with app.worker() as worker:
        await until(lambda: calls)
        caplog.clear()
        own_mongod.kill()
        gate.set()
        app.clock.advance(timedelta(minutes=2))
        await until(lambda: "Waiting for MongoDB" in caplog.text)
        await asyncio.to_thread(own_mongod.start)
        await worker.drain()
    job = await make_app(own_mongod.url).get(job.id)
    assert (job.state, job.result, calls) == ("succeeded", "done", [1])
    assert caplog.text.count("Waiting for MongoDB") == 1


async def test_a_worker_that_cannot_renew_stops_its_handler_before_the_lock_expires(
    make_app, replica_set, mongo, db
):
    app, stopped = make_app(faulty(replica_set), lock_lifetime=4), []

    @app.job
    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(app.clock.now())

    job = await work.now()
    async with app.worker() as worker:
        await until(lambda: worker.runs)
        with failing(mongo, ["update"], "alwaysOn", closeConnection=True):
            await until(lambda: stopped)
            assert stopped[0] < db.jobs.find_one()["lockExpiresAt"]
        await until(lambda: app.sync.get(job.id).attempt == 1 and app.sync.get(job.id).runs)


async def test_writes_whose_reply_is_lost_count_once(make_app, replica_set, mongo):
    app, calls, events = make_app(faulty(replica_set)), [], []
    app.on("succeeded")(events.append)
    work = app.job("work")(lambda n: calls.append(n))
    lost = {"writeConcernError": {"code": 64, "errmsg": "waiting for replication timed out"}}
    async with app.worker() as worker:
        for commands in (["findAndModify"], ["update"]):
            with failing(mongo, commands, {"times": 3}, **lost):
                await work.push([{"n": len(calls) + n} for n in range(10)])
                await worker.drain()
    assert (sorted(calls), len(events)) == (list(range(20)), 20)
    assert {len(job.runs) async for job in app.jobs()} == {1}


async def test_locking_stops_while_outcomes_cannot_be_stored(make_app, replica_set, mongo):
    app = make_app(faulty(replica_set))

    @app.job(lock_limit=10_000)
    async def noop(): ...

    async with app.worker() as worker:
        with failing(mongo, ["update"], "alwaysOn", errorCode=13):
            await noop.push([{}] * (MAX_UNSTORED + 200))
            await until(lambda: len(worker.held) >= MAX_UNSTORED and not worker.runs)
            assert await app.count(state="running") <= MAX_UNSTORED + 10
        await worker.drain()
    assert await app.count(state="succeeded") == MAX_UNSTORED + 200


async def test_an_open_transaction_on_one_running_job_holds_up_no_others_outcome(make_app, db):
    app, gate = make_app(operation_timeout=1), asyncio.Event()
    work = app.job("work")(gate.wait)
    stuck, free = await work.now(), await work.now()
    async with app.worker() as worker:
        await until(lambda: len(worker.runs) == 2)
        with held(db, {"_id": ObjectId(stuck.id)}):
            gate.set()
            await reaches(app, free, "succeeded")
        await reaches(app, stuck, "succeeded")


async def test_a_write_that_hangs_holds_up_no_later_outcome(make_app, db):
    app, gate = make_app(operation_timeout="1 hour"), asyncio.Event()
    work = app.job("work")(gate.wait)
    stuck, waiting = await work.now(), {"op": "update", "ns": db.jobs.full_name}
    async with app.worker() as worker:
        await until(lambda: worker.runs)
        with held(db, {"_id": ObjectId(stuck.id)}):
            gate.set()
            await until(lambda: db.client.admin.command("currentOp", **waiting)["inprog"])
            await reaches(app, await work.now(), "succeeded")
        await reaches(app, stuck, "succeeded")


async def test_an_embedded_worker_leaves_a_stubborn_thread_its_lock_until_it_returns(app, caplog):
    gate = threading.Event()
    job = await app.job("stubborn")(lambda: gate.wait()).now()
    async with app.worker() as worker:
        await until(lambda: worker.runs)
    locked = await app.get(job.id)
    gate.set()
    assert (locked.state, worker.stopped) == ("running", True)
    assert "did not stop" in caplog.text
    await reaches(app, job, "queued")
    await drain(app)
    assert (await app.get(job.id)).state == "succeeded"


async def test_many_locks_that_cannot_be_renewed_do_not_cost_a_later_job_its_own(make_app, db):
    app, stopped = make_app(lock_lifetime=4), []

    @app.job(concurrency=50)
    async def endless(held: bool):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(held)

    await endless.push([{"held": True}] * 40)
    async with app.worker() as worker:
        await until(lambda: len(worker.runs) == 40)
        with db.client.start_session() as session, session.start_transaction():
            app.sync.disable(name="endless", session=session)
            await until(lambda: len(stopped) == 40)
            await reaches(app, await endless.now(False), "running")
            later = {"data.held": False}
            expiry = db.jobs.find_one(later)["lockExpiresAt"]
            await until(lambda: db.jobs.find_one(later).get("lockExpiresAt") != expiry)
            assert app.clock.now() < expiry


async def test_a_held_job_costs_no_other_running_job_its_lock(make_app, db):
    app, stopped = make_app(lock_lifetime=5), []

    @app.job(concurrency=50)
    async def endless(n: int):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(n)

    await endless.push({"n": n} for n in range(40))
    async with app.worker() as worker:
        await until(lambda: len(worker.runs) == 40)
        with held(db, {"data.n": 0}):
            await until(lambda: stopped)
            assert stopped == [0]
            expiry = db.jobs.find_one({"data.n": 0})["lockExpiresAt"]
            assert db.jobs.count_documents({"lockExpiresAt": {"$gt": expiry}}) == 39


async def test_a_held_job_does_not_stop_the_rescue_of_others(app, db):
    pages = app.tasks("list")
    await pages.add_many(range(5))
    assert all([await pages.take() for _ in range(5)])
    app.job("other")(lambda: None)
    async with app.worker():
        with held(db, {"key": "0"}):
            app.clock.advance(timedelta(minutes=2))
            await until(lambda: app.sync.count(state="queued") == 4)
        await until(lambda: app.sync.count(state="queued") == 5)


async def test_a_worker_that_starts_in_an_outage_lets_others_store_their_outcomes_first(
    make_app, own_mongod
):
    holder, late = make_app(own_mongod.url), make_app(own_mongod.url)
    await holder.tasks("list").add("a")
    task = await holder.tasks("list").take()
    noop = late.job("noop")(lambda: None)
    late.clock.advance(timedelta(minutes=2))
    own_mongod.kill()
    async with late.worker():
        await asyncio.to_thread(own_mongod.start)
        for _ in range(5):  # By then, the worker has looked for expired locks.
            await reaches(late, await noop.now(), "succeeded")
        await task.finish()


async def test_slow_writes_of_outcomes_are_not_cut_short(make_app, replica_set, mongo):
    app = make_app(faulty(replica_set))
    work = app.job("work")(lambda: None)
    async with app.worker() as worker:
        with failing(mongo, ["update"], "alwaysOn", blockConnection=True, blockTimeMS=1000):
            await work.push([{}] * 5)
            await worker.drain()
    assert [len(job.runs) async for job in app.jobs(state="succeeded")] == [1] * 5


async def test_an_outcome_that_cannot_be_encoded_holds_up_no_other(app, caplog):
    gate = asyncio.Event()
    work = app.job("work", concurrency=20)(gate.wait)
    await work.push([{}] * 20)
    async with app.worker() as worker:
        await until(lambda: len(worker.runs) == 20)
        worker.runs[7].job.document["lockedBy"] = worker.runs[7].job.locked_by = object()
        gate.set()
        await until(lambda: not worker.held)
    assert (await app.count(state="succeeded"), caplog.text.count("cannot be written")) == (19, 1)
