"""Definitions with `keep=0`."""

from datetime import timedelta

import pytest

from scheduler import InvalidArguments, InvalidSettings, current_job
from tests.support.faults import failing
from tests.support.waiting import drain


@pytest.mark.parametrize("batch_lock", [False, True])
async def test_succeeded_jobs_are_deleted_and_counted_and_failed_ones_stay(app, caplog, batch_lock):
    events = []
    app.on("succeeded")(events.append)

    @app.job(keep=0, batch_lock=batch_lock)
    async def invert(n: int):
        return 60 // n

    await invert.push({"n": n} for n in range(30))
    await drain(app)
    assert [(job.state, job.data) async for job in app.jobs()] == [("failed", {"n": 0})]
    assert {(e.job.data["n"], e.job.state, e.job.result) for e in events} == {
        (n, "succeeded", 60 // n) for n in range(1, 30)
    }
    assert sum(tally.succeeded for tally in await app.history()) == len(events) == 29
    assert "lock was lost" not in caplog.text


async def test_a_delete_whose_reply_is_lost_counts_once(make_app, replica_set, mongo, db, caplog):
    app, events = make_app(f"{replica_set.url}?appName=faulty"), []
    app.on("succeeded")(events.append)
    await app.job("work", keep=0)(lambda: None).now()
    unconfirmed = {"code": 91, "errmsg": "The server is shutting down."}
    namespace = f"{db.name}.jobs"
    with failing(
        mongo, ["delete"], {"times": 1}, writeConcernError=unconfirmed, namespace=namespace
    ):
        await drain(app)
    assert (len(events), await app.count()) == (1, 0)
    assert "lock was lost" not in caplog.text


async def test_a_frozen_run_does_not_count_if_another_worker_has_finished_the_job(app, db, caplog):
    events = []
    app.on("succeeded")(events.append)

    @app.job(keep=0)
    async def work():
        db.jobs.delete_many({})
        (run,) = worker.runs
        run.lease.renewed -= app.settings.lock_lifetime.total_seconds()

    await work.now()
    async with app.worker() as worker:
        await worker.drain()
    assert not events
    assert "lock was lost" in caplog.text


async def test_an_edit_during_the_run_wins(app):
    @app.job(keep=0)
    async def work():
        await app.reschedule("in 1 hour", id=current_job().id)

    job = await work.now()
    await drain(app)
    job = await app.get(job.id)
    assert (job.state, len(job.runs)) == ("queued", 1)


async def test_a_schedule_goes_on_and_stays_after_its_last_run(app):
    job = await app.job("work", keep=0)(lambda: 7).options(times=2, key="a").every("1 hour")
    for state in ("queued", "succeeded"):
        app.clock.advance(timedelta(hours=1))
        await drain(app)
        assert (await app.get(job.id)).state == state
    assert await app.result(job) == 7


async def test_a_workflow_is_deleted_with_its_records(app, db):
    @app.job(keep=0)
    async def flow():
        await current_job().step("one", lambda: 1)
        recorded.append(db.jobs_steps.count_documents({}))

    recorded = []
    await flow.now()
    await drain(app)
    assert (recorded, await app.count(), db.jobs_steps.count_documents({})) == ([1], 0, 0)


@pytest.mark.parametrize("imported", [True, False])
async def test_calls_that_need_the_job_after_its_end_are_refused(app, make_app, imported):
    work = app.job("work", keep=0)(lambda: None)
    done = await work.now()
    await drain(app)
    waiting, caller = await work.schedule("in 1 hour"), app if imported else make_app()
    with pytest.raises(InvalidArguments, match=r'key= needs .* "work" has keep=0'):
        await caller.now("work", key="a")
    for job in (waiting, done):
        for call in (
            caller.now("other", after=job),
            caller.push("other", [{}], after=job),
            caller.result(job),
            anext(caller.watch(job)),
        ):
            with pytest.raises(InvalidArguments, match="keep=0"):
                await call
    assert await app.count() == 1
    assert (await caller.now("work", unique="a")).created


async def test_a_join_is_refused(app):
    job = await app.job("work", keep=0)(lambda: None).schedule("in 1 hour")

    @app.job
    async def flow():
        await current_job().join([job.id])

    joining = await flow.now()
    await drain(app)
    assert '"work" has keep=0' in (await app.get(joining.id)).error


def test_the_setting_cannot_be_zero(make_app):
    with pytest.raises(InvalidSettings, match="longer than zero"):
        make_app(keep=0)
