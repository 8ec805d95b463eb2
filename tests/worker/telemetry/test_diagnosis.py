"""A worker that makes no progress says why in its log, `/readyz`, `check` and `explain`."""

import asyncio
import threading
from datetime import timedelta

import pytest

from tests.support.faults import failing, held, writes_blocked
from tests.support.probes import probed_worker
from tests.support.waiting import reaches, until


async def says(app, job, text, level):
    """Wait until both `explain` and `check` have the text."""

    async def both():
        explained = any(text in reason for reason in await app.explain(job))
        return explained and any(text in f.message and f.level == level for f in await app.check())

    await until(both)


async def all_is_well(app):
    async def no_finding():
        return {finding.level for finding in await app.check()} == {"ok"}

    await until(no_finding)


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(
    ("settings", "text"),
    [({}, 'all its slots for "hangs" (10)'), ({"max_concurrency": 4}, "all its slots (4)")],
)
async def test_an_embedded_worker_reports_hung_handlers_and_says_what_to_do(
    make_app, gate, caplog, settings, text
):
    app = make_app(lock_lifetime=1.5, **settings)
    hangs = app.job("hangs", timeout=0.05)(lambda: gate.wait(60))
    first, *_, last = [await hangs.now() for _ in range(11)]
    async with app.worker() as worker:
        await says(app, last, text, "error")
        await says(app, first, "still runs after its timeout", "warning")
        assert text in worker.stuck[0]
        assert text in caplog.text
        await until(lambda: "cannot replace its process, so restart the program" in caplog.text)
        job = await app.get(first.id)
        assert (job.state, job.stopping, job.started_at <= app.clock.now()) == (
            "running",
            True,
            True,
        )
        gate.set()
        await worker.drain()
        await all_is_well(app)
    job = await app.get(first.id)
    assert (job.stopping, job.started_at) == (False, job.runs[0].started_at)
    assert job.runs[0].duration > timedelta(seconds=1.5)
    assert job.to_dict()["runs"][0]["duration"] == job.runs[0].duration.total_seconds()
    assert caplog.text.count("restart the program. On Linux") == 1


async def test_a_schedules_run_that_hangs_and_then_ignores_a_cancel_is_reported_and_ended(
    app, deployment
):
    deployment.define("""
        @app.job
        def sync():
            time.sleep(1000)

        @app.job
        def healthy():
            while not is_open("gate"):
                time.sleep(0.01)
    """)
    await app.now("healthy")  # It keeps the old process, so that no report is missed.
    job = await app.every("1 second", "sync", run_now=True)
    probe = await probed_worker(deployment, lock_lifetime=1.5)
    await says(app, job, "holds up the schedule's tick", "warning")
    assert probe.metric("scheduler_overrunning", name="sync") == 1
    assert not (await app.get(job.id)).stopping

    await app.cancel(id=job.id)
    assert (await app.get(job.id)).stopping
    await until(lambda: probe.metric("scheduler_hung", name="sync") == 1)
    await says(app, job, "still runs after it was cancelled", "warning")
    deployment.open("gate")
    await reaches(app, job, "cancelled")
    assert probe.process.output().count("holds up the schedule's tick") == 1
    assert probe.process.output().count("still runs after it was cancelled") == 1


async def test_refused_locks_and_outcomes_are_named_in_all_four_places(
    app, deployment, replica_set, mongo, db
):
    deployment.define("""
        @app.job
        def work():
            while not is_open("gate"):
                time.sleep(0.01)
    """)
    url = f"mongodb://127.0.0.1:{replica_set.port}/?appName=faulty"
    probe = await probed_worker(deployment, mongo_url=url, lock_lifetime=3, operation_timeout=1)
    first = await reaches(app, await app.now("work"), "running")
    writes = ["update", "findAndModify"]
    with failing(mongo, writes, "alwaysOn", errorCode=8000, namespace=f"{db.name}.jobs"):
        deployment.open("gate")
        second = await app.now("work")
        for job, text in ((second, "cannot lock due jobs"), (first, "cannot store outcomes")):
            await says(app, job, text, "error")
            await probe.answers("/readyz", 503, text)
            assert text in probe.process.output()
        assert "failCommand" in (await app.explain(second))[0]
        assert probe.get("/healthz").status_code == 200
        since = probe.process.output().partition("is stuck")[2]
        assert "no longer stuck" not in since
        assert "answers again" not in since
    await reaches(app, second, "succeeded")
    await probe.answers("/readyz", 200)
    await until(lambda: "no longer stuck" in probe.process.output())


async def test_check_and_explain_find_blocked_writes_that_the_worker_cannot_report(make_app, mongo):
    app = make_app(lock_lifetime=1)
    job = await app.job("work")(lambda: None).schedule("in 1 hour")
    async with app.worker() as worker:
        with writes_blocked(mongo):
            await says(app, job, "answers reads, but takes no writes", "error")
            assert f"Worker {worker.id} has not reported" in " ".join(await app.explain(job))
            assert "User writes blocked" in worker.stuck[0]
        await all_is_well(app)


async def test_one_held_outcome_is_that_jobs_problem_while_others_are_stored(make_app, db, gate):
    app = make_app(lock_lifetime=6, operation_timeout=1)
    job = await app.job("held")(lambda: gate.wait(60)).now()
    quick = app.job("quick")(lambda: None)

    async def keep_adding():
        while True:
            await app.result(await quick.now())

    async with app.worker() as worker:
        await reaches(app, job, "running")
        adding = asyncio.create_task(keep_adding())
        with held(db, {"name": "held"}):
            gate.set()
            await says(app, job, "its outcome is not stored yet", "warning")
            assert not any("outcomes" in reason for reason in worker.stuck)
        adding.cancel()
        await reaches(app, job, "succeeded")
