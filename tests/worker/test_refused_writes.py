"""A server that answers, but refuses for a time."""

import asyncio
import time
from contextlib import AsyncExitStack
from datetime import timedelta
from decimal import Decimal
from functools import partial

import pytest

from scheduler import Unavailable, current_job
from tests.support.faults import fail_point, failing, writes_blocked
from tests.support.waiting import reaches, until
from tests.worker.test_outages import faulty


@pytest.fixture(params=["a write block", "an unknown error for each write"])
def refusing(request, mongo):
    if request.param == "a write block":
        return partial(writes_blocked, mongo)
    return partial(fail_point, mongo, "failAllUpdates")


async def test_outcomes_are_stored_when_writes_return(app, refusing, caplog):
    gate, calls = asyncio.Event(), []

    @app.job
    async def work(n: int):
        calls.append(n)
        await gate.wait()
        return n

    await work.push({"n": n} for n in range(10))
    async with app.worker() as worker:
        await until(lambda: len(calls) == 10)
        with refusing():
            gate.set()
            await until(lambda: not worker.runs and not worker.connected)
            assert len(worker.held) == 10
        await worker.drain()
    assert [job.result async for job in app.jobs(state="succeeded")] == calls == list(range(10))
    assert "refused the outcome" not in caplog.text


async def test_a_checkpoint_is_stored_when_writes_return(app, db, refusing, caplog):
    caplog.set_level("DEBUG", "scheduler")
    gate = asyncio.Event()

    @app.job
    async def work():
        await gate.wait()
        current_job().checkpoint({"page": 7})
        await asyncio.Event().wait()

    await work.now()
    async with app.worker() as worker:
        await until(lambda: worker.runs)
        with refusing():
            gate.set()
            await until(lambda: "Could not renew" in caplog.text)
        await until(lambda: db.jobs.find_one().get("checkpoint") == {"page": 7})


async def test_a_result_survives_a_few_writes_that_fail_with_an_unknown_error(app, mongo):
    gate = asyncio.Event()
    job = await app.job("work")(gate.wait).now()
    async with app.worker() as worker:
        await until(lambda: worker.runs)
        with fail_point(mongo, "failAllUpdates", {"times": 1}):
            gate.set()
            assert await app.result(job) is True


@pytest.mark.parametrize("rule", ["validator", "index"])
async def test_a_result_that_its_document_cannot_take_is_left_out(app, db, rule):
    job = await app.job("work")(lambda: {"a": [1, 2], "b": [3, 4]}).now()
    if rule == "validator":
        db.command("collMod", "jobs", validator={"result": {"$exists": False}})
    else:  # Its error code is in none of the store's lists.
        db.jobs.create_index(["result.a", "result.b"])
    async with app.worker():
        assert "refused its result" in (await reaches(app, job, "succeeded")).error


async def test_a_task_list_stores_its_outcomes_when_writes_return(app, refusing, caplog):
    pages, gate, calls = app.tasks("pages"), asyncio.Event(), []
    await pages.add_many(range(4))
    task = await pages.take()

    async def fetch(task):
        calls.append(task.id)
        await gate.wait()

    run = asyncio.create_task(pages.run(fetch))
    await until(lambda: len(calls) == 3)
    with refusing():
        finish = asyncio.create_task(task.finish())
        gate.set()
        await until(lambda: "waits for MongoDB" in caplog.text)
    await asyncio.gather(finish, run)
    assert ((await pages.counts()).finished, len(calls)) == (4, 3)


async def test_finish_gives_up_when_the_lock_is_about_to_expire(make_app, mongo):
    pages = make_app(lock_lifetime=1).tasks("pages")
    await pages.add("a")
    task = await pages.take()
    with writes_blocked(mongo), pytest.raises(Unavailable, match="error 371"):
        await task.finish()


async def test_a_lock_that_expired_in_a_write_block_gets_a_grace_period(make_app, db, mongo):
    holder, app = make_app(), make_app(lock_lifetime=2)
    await holder.tasks("pages").add("a")
    assert await holder.tasks("pages").take()
    async with app.worker() as worker:
        blocked_at = time.monotonic()
        with writes_blocked(mongo):
            await until(lambda: not worker.connected)
            app.clock.advance(timedelta(minutes=2))
        await until(lambda: db.jobs.find_one()["state"] == "queued")
        # The grace period is 1 s. Without it, the rescuer's next look would come after 0.5 s.
        assert time.monotonic() - blocked_at > 1


@pytest.mark.parametrize(
    "error",
    [{"errorCode": code} for code in (202, 365, 371, 462, 11601)]
    + [{"errorCode": 8, "errorLabels": ["SystemOverloadedError"]}],
    ids=str,
)
async def test_a_worker_that_starts_waits_out_a_passing_error(make_app, replica_set, mongo, error):
    app = make_app(faulty(replica_set))
    work = app.job("work")(lambda: None)
    async with AsyncExitStack() as stack:
        with failing(mongo, ["insert", "findAndModify"], "alwaysOn", **error):
            await stack.enter_async_context(app.worker())
            with pytest.raises(Unavailable, match=f"error {error['errorCode']}"):
                await work.now()
        await reaches(app, await work.now(), "succeeded")


async def test_a_server_that_stops_during_an_upsert_is_unavailable(make_app, replica_set, mongo):
    app = make_app(faulty(replica_set), operation_timeout=1)
    await app.now("work")
    stopping = {"code": 11600, "errmsg": "interrupted at shutdown"}
    how = {"writeConcernError": stopping, "errorLabels": ["RetryableWriteError"]}
    with failing(mongo, ["findAndModify"], "alwaysOn", **how), pytest.raises(Unavailable):
        await app.now("work", {"price": Decimal("1.5")}, key="a")
    assert (await make_app().now("work", key="a")).data == {"price": Decimal("1.5")}
