"""Slow is not stuck: a far, slow or narrow link makes the work slower, and nothing else."""

import asyncio

import pytest

from scheduler import Limit
from scheduler.store.mongo.latency import MIN_WRITE_TIMEOUT
from scheduler.worker.execute.completer import Completer
from tests.support.faults import failing, held
from tests.support.proxy import proxy_to
from tests.support.waiting import reaches, until

WRITES = ["insert", "update", "delete", "findAndModify"]
KINDS = [{}, {"batch_lock": True}, {"global_limit": Limit(1, per="n")}]


def faulty(server):
    return f"mongodb://127.0.0.1:{server.port}/?appName=faulty"


async def runs_of(app):
    return [[run.outcome for run in job.runs] async for job in app.jobs()]


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_jobs_run_when_every_write_becomes_slow_and_the_limit_shrinks_afterwards(
    app, make_app, replica_set, mongo, options
):
    slow = make_app(faulty(replica_set))
    slow.job("work", **options)(lambda n: None)
    async with slow.worker() as worker:
        latency = worker._launcher.store.driver.latency
        with failing(mongo, WRITES, "alwaysOn", blockConnection=True, blockTimeMS=900):
            await app.push("work", [{"n": n} for n in range(3)])
            await until(lambda: app.sync.count(state="succeeded") == 3)
            assert latency.write_timeout > 1.8
        for n in range(3):
            await app.result(await app.now("work", {"n": n}))
        assert latency.write_timeout == MIN_WRITE_TIMEOUT
    assert await runs_of(app) == [["succeeded"]] * 6


@pytest.fixture
def narrow(make_app, replica_set):
    """An app whose link carries 4 MB within `operation_timeout`: half of what it first assumes."""
    with proxy_to(replica_set.url, bytes_per_second=4e6) as proxy:
        yield make_app(proxy.url, operation_timeout=1)


@pytest.mark.parametrize("options", KINDS, ids=str)
async def test_large_jobs_pass_a_narrow_link_a_few_at_a_time(app, narrow, options):
    narrow.job("work", **options)(lambda n, text: None)
    await app.push("work", [{"n": n, "text": "x" * 600_000} for n in range(10)])
    async with narrow.worker():
        await until(lambda: app.sync.count(state="succeeded") == 10)
    assert await runs_of(app) == [["succeeded"]] * 10


async def test_large_results_pass_a_narrow_link_a_few_at_a_time(app, narrow):
    narrow.job("work")(lambda: "x" * 600_000)
    await app.push("work", [{}] * 10)
    async with narrow.worker():
        await until(lambda: app.sync.count(state="succeeded") == 10)
    assert await runs_of(app) == [["succeeded"]] * 10


async def test_large_results_of_tasks_pass_a_narrow_link_a_few_at_a_time(app, narrow):
    await app.tasks("list").add_many(range(10))
    async with asyncio.timeout(45):
        await narrow.tasks("list").run(lambda task: "x" * 600_000, concurrency=10)
    assert await runs_of(app) == [["succeeded"]] * 10


async def test_no_job_starts_while_many_bytes_of_outcomes_wait(app, monkeypatch):
    may_store, release, most = asyncio.Event(), Completer._release, 0

    async def held_back(*args):
        await may_store.wait()
        return await release(*args)

    @app.job(batch_lock=True, concurrency=1)
    async def work():
        nonlocal most
        most = max(most, sum(one.report is not None for one in worker.held))
        return "x" * 3_900_000

    monkeypatch.setattr(Completer, "_release", held_back)
    await work.push([{}] * 12)
    async with app.worker() as worker:
        await until(lambda: len(worker.held) >= 9 and not worker._launcher.slots.free)
        may_store.set()
        await worker.drain()
    assert most == 8


async def test_a_large_outcome_that_a_transaction_holds_delays_no_other(make_app, db):
    app, may_end = make_app(operation_timeout=1), asyncio.Event()

    @app.job
    async def large():
        await may_end.wait()
        return "x" * 500_000

    app.job("small")(lambda: "done")
    async with app.worker() as worker:
        job = await reaches(app, await large.now(), "running")
        with held(db, {"name": "large"}):
            may_end.set()
            await until(lambda: worker._launcher.store.driver.latency.upload.size < 500_000)
            assert await app.result(await app.now("small"), timeout=20) == "done"
        await reaches(app, job, "succeeded")
