import asyncio
import signal
from datetime import timedelta

import pytest

from scheduler import InvalidArguments, Rate, Retry, current_job
from scheduler.store.mongo.driver import Collection
from scheduler.worker.execute.completer import Completer
from tests.support.profiler import profiled
from tests.support.waiting import drain, reaches, until


async def test_a_flood_runs_once_in_order_with_few_writes_and_its_own_outcomes(app, db):
    ran = []

    @app.job(batch_lock=True, retry=Retry(2, delay=0))
    async def tiny(n: int):
        if current_job().attempt == 1:
            ran.append(n)
            assert n % 500
        return [None, True, 1, {"$set": "$name"}, "x" * 30_000][n % 5] if n < 100 else n

    await tiny.push({"n": n} for n in range(3000))
    with profiled(db) as profile:
        await drain(app)
    assert ran == list(range(3000))
    jobs = [job async for job in app.jobs(state="succeeded")]
    assert repr([job.result for job in jobs[:4]]) == "[None, True, 1, {'$set': '$name'}]"
    assert [job.result for job in jobs[100:]] == list(range(100, 3000))
    assert [len(job.runs) for job in jobs] == [1 + (n % 500 == 0) for n in range(3000)]
    assert profile.count_documents({"op": "update"}) < 1000


async def test_runs_that_share_a_write_read_like_any_others(app, db):
    seen, events = {}, []

    @app.job(batch_lock=True)
    async def tiny(n: int):
        seen[n] = app.clock.now(), current_job().scheduled_at
        if n % 100 == 0:
            app.clock.advance(timedelta(milliseconds=20))

    @app.on("succeeded")
    async def note(event):
        events.append(event.job)

    await tiny.push({"n": n} for n in range(500))
    for n in range(500, 540):
        await (tiny.now(n) if n < 520 else tiny.schedule(app.clock.now() - timedelta(n % 2), n))
    await drain(app)
    jobs = [job async for job in app.jobs(state="succeeded")]
    assert sorted(events, key=lambda job: job.id) == jobs
    assert len(jobs) == 540
    for job in jobs:
        (run,), (at, scheduled_at) = job.runs, seen[job.data["n"]]
        assert (run.outcome, run.attempt, run.scheduled_at) == ("succeeded", 1, scheduled_at)
        assert run.started_at <= at <= run.finished_at <= job.finished_at
    assert db.jobs.count_documents({"runs.scheduledAt": None}) > 400, "Few shared a write."


async def test_competing_workers_run_each_job_of_a_flood_once(app):
    ran = []

    @app.job(batch_lock=True)
    async def tiny(n: int):
        ran.append(n)

    await tiny.push({"n": n} for n in range(3000))
    await asyncio.gather(*(drain(app) for _ in range(3)))
    assert sorted(ran) == list(range(3000))


def prefetched(worker):
    return [one.job for one in worker.held if one not in worker.runs and one.report is None]


@pytest.fixture
async def stalled(make_app):
    """A worker with one slot, whose flood has stopped at a job with others prefetched behind it."""
    app, ran, gate = make_app(max_concurrency=1), [], asyncio.Event()

    @app.job(batch_lock=True, lock_limit=40)
    async def tiny(n: int):
        ran.append(n)
        if not gate.is_set() and len(jobs := prefetched(worker)) > 2:
            prefetched_jobs.set_result(jobs)
            await gate.wait()

    app.job("urgent", priority="high")(lambda: ran.append("urgent"))
    prefetched_jobs = asyncio.get_running_loop().create_future()
    await tiny.push({"n": n} for n in range(1500))
    async with app.worker() as worker:
        yield app, worker, ran, gate, await prefetched_jobs


@pytest.mark.parametrize("edit", ["cancel", "disable", "remove"])
async def test_a_job_that_is_edited_while_it_is_prefetched_does_not_start(
    stalled, edit, monkeypatch
):
    app, worker, ran, gate, (job, *_) = stalled
    # An edit can take less than the usual pause.
    monkeypatch.setattr("scheduler.store.renew.CHECK_AFTER_PAUSE", 0)
    assert await getattr(app, edit)(id=job.id) == 1
    gate.set()
    await worker.drain()
    assert ran == [n for n in range(1500) if n != job.data["n"]]


async def test_prefetched_jobs_go_back_when_they_wait_and_keep_their_place(stalled):
    app, worker, _, _, (job, *_) = stalled
    assert len(worker.held) <= 40
    back = await reaches(app, job, "queued")
    assert (back.next_run_at, back.attempt, back.runs) == (job.due_at, 0, ())
    await until(lambda: app.sync.count(state="running") == 1)


async def test_an_urgent_job_takes_the_next_slot_ahead_of_prefetched_jobs(stalled):
    app, worker, ran, gate, _ = stalled
    position = len(ran)
    await app.now("urgent")
    gate.set()
    await worker.drain()
    assert ran[position] == "urgent"


@pytest.mark.parametrize(("seconds", "prefetches"), [(0, True), (0.11, False)])
async def test_only_quick_jobs_are_prefetched(app, seconds, prefetches):
    seen = []

    @app.job(batch_lock=True, concurrency=20)
    async def work():
        app.clock.advance(timedelta(seconds=seconds))
        seen.append(bool(prefetched(worker)))

    await work.push([{}] * 1000)
    async with app.worker() as worker:
        await worker.drain()
    assert any(seen) == prefetches


async def test_a_possible_poison_job_is_not_prefetched(app, db):
    ahead = set()

    @app.job(batch_lock=True)
    async def work(n: int):
        ahead.update(job.data["n"] for job in prefetched(worker))

    await work.push({"n": n} for n in range(1500))
    db.jobs.update_one({"data.n": 700}, {"$set": {"losses": 2}})
    async with app.worker() as worker:
        await worker.drain()
    assert max(ahead) > 700 not in ahead
    assert await app.count(state="succeeded") == 1500


async def test_an_urgent_job_does_not_wait_for_a_poll_in_a_flood_of_its_own_name(make_app):
    app, ran = make_app(process_every="1 hour"), []

    @app.job(batch_lock=True, lock_limit=200)
    async def work(n: int):
        ran.append(n)
        if n == 500:
            await work.options(priority="high").now(-1)
            ran.append("added")

    await work.push({"n": n} for n in range(3000))
    async with app.worker():
        await until(lambda: -1 in ran)
    assert ran.index(-1) - ran.index("added") <= 200


@pytest.mark.parametrize("held", [0, 100])
async def test_a_batch_goes_past_a_job_that_an_open_transaction_holds(app, mongo, held):
    ran = []

    @app.job(batch_lock=True, concurrency=20)
    async def tiny(n: int):
        ran.append(n)

    ids = await tiny.push({"n": n} for n in range(300))
    with mongo.start_session() as session, session.start_transaction():
        app.sync.disable(id=ids[held], session=session)
        async with app.worker():
            await until(lambda: app.sync.count(state="succeeded") == 299)
    assert ran == [n for n in range(300) if n != held]


async def test_sigterm_in_a_flood_leaves_no_job_locked(deployment, app):
    deployment.define('app.job("tiny", batch_lock=True)(lambda: None)')
    await app.push("tiny", [{}] * 20_000)
    worker = deployment.worker()
    await until(lambda: app.sync.count(state="succeeded") > 1000)
    worker.send_signal(signal.SIGTERM)
    await until(lambda: worker.poll() == 0)
    assert await app.count(state="running") == 0 < await app.count(state="queued")


def test_limits_that_admit_jobs_singly_are_refused(app):
    for limit in ({"global_limit": 1}, {"rate_limit": Rate(1, 1)}):
        with pytest.raises(InvalidArguments, match="batch_lock does not combine"):
            app.job("tiny", batch_lock=True, **limit)(lambda: None)


@pytest.mark.parametrize("options", [{"batch_lock": True}, {"lock_limit": 5}])
async def test_a_flood_that_waits_for_a_write_is_not_overtaken(make_app, options):
    app, ran = make_app(max_concurrency=5), []

    async def note():
        ran.append(current_job().name)

    app.job("high", priority="high", concurrency=5, **options)(note)
    app.job("low")(note)
    await app.push("low", [{}] * 20)
    await app.push("high", [{}] * 1000)
    await drain(app)
    assert ran == ["high"] * 1000 + ["low"] * 20


async def test_a_cancel_between_a_batchs_lock_and_its_reading_prevents_the_run(app, monkeypatch):
    ran, update_many = [], Collection.update_many
    app.job("tiny", batch_lock=True)(lambda n: ran.append(n))
    ids = await app.push("tiny", [{"n": n} for n in range(3)])

    async def then_cancel(*args, **how):
        count = await update_many(*args, **how)
        if "lockToken" in str(args[2]):
            await app.cancel(id=ids[1])
        return count

    monkeypatch.setattr(Collection, "update_many", then_cancel)
    await drain(app)
    assert (sorted(ran), (await app.get(ids[1])).state) == ([0, 2], "cancelled")


async def test_no_later_job_starts_while_prefetched_jobs_are_being_given_back(stalled, monkeypatch):
    _, worker, ran, gate, _ = stalled
    may_store, release = asyncio.Event(), Completer._release

    async def held_back(*args):
        await may_store.wait()
        return await release(*args)

    monkeypatch.setattr(Completer, "_release", held_back)
    await until(lambda: not prefetched(worker) and not worker._launcher.dispatcher.locking)
    gate.set()
    await until(lambda: not worker.runs and not worker._launcher.dispatcher.locking)
    may_store.set()
    await worker.drain()
    assert ran == list(range(1500))
