import asyncio
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import current_job
from scheduler.worker.fetch.sources import Sources
from tests.support.waiting import drain, reaches, until

HOUR = timedelta(hours=1)


@pytest.fixture
async def mid_run(app):
    """A schedule in the middle of a run that swallows cancellation, and a way to end the run."""
    gate = asyncio.Event()

    @app.job
    async def work():
        while not gate.is_set():
            try:
                await gate.wait()
            except asyncio.CancelledError:
                continue

    job = await work.every("1 hour")
    app.clock.advance(HOUR)
    async with app.worker() as worker:
        await until(lambda: worker.runs)

        async def finish():
            assert (await app.get(job.id)).state == "running"
            gate.set()
            await worker.drain()
            return await app.get(job.id)

        yield finish
        gate.set()


async def test_a_disable_during_a_run_stands(app, mid_run):
    assert await app.disable(name="work") == 1
    job = await mid_run()
    app.clock.advance(HOUR)
    await drain(app)
    assert (job.disabled, await app.get(job.id)) == (True, job)
    assert [await app.enable(name="work") for _ in range(2)] == [1, 0]
    await drain(app)
    assert len((await app.get(job.id)).runs) == 2


async def test_a_removal_during_a_run_stands(app, mid_run):
    assert await app.remove(name="work") == 1
    assert await mid_run() is None


async def test_a_cancel_during_a_run_stands(app, mid_run):
    assert [await app.cancel(name="work") for _ in range(2)] == [1, 0]
    assert (await mid_run()).state == "cancelled"


async def test_a_new_schedule_during_a_run_stands(app, mid_run):
    await app.every("0 0 1 1 *", "work")
    job = await mid_run()
    assert (job.every, job.next_run_at.timetuple()[1:5]) == ("0 0 1 1 *", (1, 1, 0, 0))


async def test_a_reschedule_during_a_run_stands(app, mid_run):
    at = app.clock.now() + 99 * HOUR
    assert await app.reschedule(at, name="work") == 1
    assert (await mid_run()).next_run_at == at


@pytest.mark.parametrize("plain", [False, True])
async def test_cancel_interrupts_a_run_on_another_worker(app, make_app, plain):
    def on_thread():
        while not current_job().cancelled:
            current_job().progress(1)

    async def on_loop():
        await asyncio.Event().wait()

    job = await app.job("endless", retry=3)(on_thread if plain else on_loop).now()
    async with app.worker() as worker:
        await until(lambda: worker.runs)
        assert await make_app().cancel(id=job.id) == 1
        job = await reaches(app, job, "cancelled")
    assert [run.outcome for run in job.runs] == ["interrupted"]


async def test_a_job_cancelled_between_its_lock_and_its_start_does_not_start(app, monkeypatch):
    started = []
    work = app.job("work")(lambda: started.append(1))

    async def cancel_meanwhile(self, execution):
        await app.cancel(name="work")
        await until(lambda: execution.stopped)

    monkeypatch.setattr(Sources, "gate", cancel_meanwhile)
    async with app.worker():
        job = await reaches(app, await work.now(), "cancelled")
    assert (started, job.runs, job.attempt) == ([], (), 0)


async def test_mongodb_removes_jobs_after_their_keep_but_no_live_or_failed_one(app, make_app, db):
    def work(fail: bool = False):
        assert not fail

    brief, kept = app.job("brief", keep=0.001)(work), app.job("kept", keep="forever")(work)
    admin = db.client.admin
    admin.command("setParameter", ttlMonitorEnabled=False)
    await drain(app)
    revived, cancelled = await brief.now(), await brief.now()
    assert await make_app().cancel(name="brief") == 2
    assert await app.retry(id=revived.id) == 1
    await app.disable(id=revived.id)
    done, failed, forever = await brief.now(), await brief.now(fail=True), await kept.now()
    await drain(app)
    admin.command("setParameter", ttlMonitorEnabled=True)
    gone = [ObjectId(done.id), ObjectId(cancelled.id)]
    await until(lambda: not db.jobs.count_documents({"_id": {"$in": gone}}))
    assert [job.id async for job in app.jobs()] == [revived.id, failed.id, forever.id]
