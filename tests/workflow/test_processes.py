"""Workflows in child processes, and in workers that are killed or stopped."""

import json
import os
import signal
from contextlib import closing
from datetime import timedelta

import pytest
from motor.motor_asyncio import AsyncIOMotorClient

from scheduler import Retry, Scheduler, current_job
from tests.support.processes import exit_code
from tests.support.waiting import drain, reaches, until


def reserve(session, database) -> int:
    session.client[database].stock.insert_one({}, session=session)
    return 1


async def on_loop(database: str):
    job = current_job()
    done = [await job.transaction("reserve", reserve, database), await job.wait_for("ok")]
    await job.sleep("1 hour")
    return [*done, await job.step("pid", os.getpid) != os.getppid()]


def on_thread(database: str):
    job = current_job().sync
    done = [job.transaction("reserve", reserve, database), job.wait_for("ok")]
    job.sleep("1 hour")
    return [*done, job.step("pid", os.getpid) != os.getppid()]


def gives_up():
    try:
        current_job().sync.step("parse", json.loads, "{")
    finally:
        current_job().sync.step("undo", int)


def fails_after_each_step():
    job = current_job()
    for n in range(3):
        job.sync.step("one", int)
        if (job.last_checkpoint or 0) <= n:
            job.checkpoint(n + 1)
            raise ConnectionError


@pytest.mark.parametrize("handler", [on_loop, on_thread])
async def test_a_child_process_makes_steps_and_waits(app, db, handler):
    db.create_collection("stock")
    job = await app.job(run_in="process")(handler).now(db.name)
    async with app.worker() as worker:
        await worker.drain()
        await app.signal("ok", "yes", id=job.id)
        await worker.drain()
        assert (await app.get(job)).wait.kind == "sleep"
        app.clock.advance(timedelta(hours=1))
        await worker.drain()
    assert (await app.result(job), db.stock.count_documents({})) == ([1, "yes", True], 1)


async def test_a_child_s_recorded_error_is_final_and_its_steps_renew_the_attempts(app):
    define = app.job(run_in="process", retry=Retry(2, delay=0))
    jobs = await define(gives_up).now(), await define(fails_after_each_step).now()
    await drain(app)
    outcomes = [[run.outcome for run in (await app.get(job)).runs] for job in jobs]
    assert outcomes == [["failed"], ["failed"] * 3 + ["succeeded"]]


def one_step():
    return current_job().sync.step("one", int, 1)


async def test_a_child_that_cannot_import_the_given_database_says_so(replica_set, db):
    with closing(AsyncIOMotorClient(replica_set.url)) as client:
        app = Scheduler(client[db.name])
        job = await app.job(run_in="process")(one_step).now()
        await drain(app)
        assert "cannot import the database" in (await app.get(job)).error


async def test_a_child_records_in_the_given_database(app, deployment):
    url, name = deployment.settings.pop("mongo_url"), deployment.settings.pop("database")
    deployment.define(f"""
        import pymongo
        app = Scheduler(pymongo.AsyncMongoClient({url!r})[{name!r}])

        @app.job(run_in="process")
        def work():
            return current_job().sync.step("one", int, 1)
    """)
    job = await app.now("work")
    # The child then imports the app with other settings than the worker has.
    other_settings = "import os, jobs; os.environ['SCHEDULER_MAX_CONCURRENCY'] = '3'"
    deployment.python("-c", other_settings + RESUME)
    assert (await reaches(app, job, "succeeded")).result == 1


ORDER = """
def act(what):
    mark(what)
    if what == "book":
        raise LookupError("no courier")
    while what == "refund" and not is_open("gate") and not current_job().cancelled:
        time.sleep(0.01)

@app.job
async def order():
    job = current_job()
    await job.step("charge", act, "charge")
    try:
        await job.step("book", act, "book")
    except LookupError as error:
        await job.step("refund", act, "refund")
        return str(error)
    await job.step("ship", act, "ship")
"""


@pytest.mark.parametrize(("how", "refunds"), [(signal.SIGKILL, 2), (signal.SIGTERM, 1)])
async def test_an_order_does_not_ship_after_its_worker_ends_inside_the_refund(
    app, deployment, how, refunds
):
    deployment.define(ORDER)
    job = await app.now("order")
    worker = deployment.worker(shutdown_timeout=0)
    await until(lambda: deployment.marks("refund"))
    worker.send_signal(how)
    await exit_code(worker)
    deployment.open("gate")
    deployment.python("-c", RESUME)
    assert (await reaches(app, job, "succeeded")).result == "no courier"
    made = [len(deployment.marks(what)) for what in ("charge", "book", "refund", "ship")]
    assert made == [1, 1, refunds, 0]


RESUME = """
import asyncio, datetime, jobs

async def main():
    jobs.app.clock.advance(datetime.timedelta(hours=1))
    async with jobs.app.worker() as worker:
        await worker.drain()

asyncio.run(main())
"""
