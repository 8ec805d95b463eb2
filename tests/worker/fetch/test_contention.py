import asyncio
from collections import defaultdict

import pytest
from bson import ObjectId

from scheduler import current_job
from scheduler.blocking import run_blocking
from scheduler.store import fetch, reservations
from scheduler.worker.fetch.contention import Contention
from tests.support.waiting import drain, until


@pytest.fixture
def contested(monkeypatch):
    """Workers reserve in every round, and no reservation lapses."""
    monkeypatch.setattr(reservations, "LIFETIME", 60)
    monkeypatch.setattr(Contention, "active", True)


def reserve_for_another(store, positions):
    jobs = [fetch.candidate(row) for row in run_blocking(fetch.first_due(store, ["note"], 600))]
    theirs = [jobs[n] for n in positions]
    run_blocking(
        reservations.reserve(store, "other", "", theirs, {"note": len(theirs)}, len(theirs))
    )


@pytest.mark.parametrize("batch_lock", [False, True])
async def test_a_worker_goes_past_another_workers_jobs_until_the_reservation_ends(
    app, db, store, contested, batch_lock
):
    started = []

    @app.job(batch_lock=batch_lock)
    async def note(n: int):
        started.append(n)

    await note.push({"n": n} for n in range(600))
    reserve_for_another(store, [*range(25), *range(500, 505)])
    async with app.worker() as worker:
        await until(lambda: len(started) >= 570)
        assert started == [*range(25, 500), *range(505, 600)]
        db.jobs_reservations.delete_many({})
        await worker.drain()
    assert started[570:] == [*range(25), *range(500, 505)]


async def test_competing_workers_notice_each_other_and_run_each_job_once(app, db):
    ran = defaultdict(list)

    @app.job
    async def note(n: int):
        ran[current_job().locked.locked_by].append(n)

    await note.push({"n": n} for n in range(900))
    await asyncio.gather(*(drain(app) for _ in range(3)))
    assert sorted(n for some in ran.values() for n in some) == list(range(900))
    assert len(ran) == 3
    assert db.jobs_reservations.count_documents({}) == 1


async def test_a_worker_alone_reserves_nothing(app, db):
    await app.job("work")(lambda: None).push([{}] * 100)
    await drain(app)
    assert "jobs_reservations" not in db.list_collection_names()


async def test_a_job_that_another_worker_did_not_take_comes_next_with_no_poll(
    make_app, db, store, contested
):
    app, started, gate = make_app(process_every="1 hour"), [], asyncio.Semaphore(0)

    @app.job(concurrency=2)
    async def note(n: int):
        started.append(n)
        await gate.acquire()

    await note.push({"n": n} for n in range(50))
    reserve_for_another(store, range(2))
    async with app.worker():
        await until(lambda: len(started) == 2)
        db.jobs_reservations.delete_many({})
        gate.release()
        await until(lambda: len(started) == 3)
    assert started == [2, 3, 0]


async def test_a_worker_reserves_no_job_whose_slot_a_limited_one_takes(make_app, db, contested):
    app = make_app(max_concurrency=5)

    async def endless():
        await asyncio.Event().wait()

    for name, options in {"a": {}, "b": {"priority": "high", "global_limit": 9}, "c": {}}.items():
        await app.job(name, **options)(endless).push([{}] * 20)
    async with app.worker() as worker:
        await until(lambda: len(worker.runs) == 5)
        assert {run.job.name for run in worker.runs} == {"b"}
    assert db.jobs_reservations.find_one() is None


@pytest.mark.parametrize("batch_lock", [False, True])
async def test_hand_written_documents_stop_no_lock(app, db, contested, caplog, batch_lock):
    work = app.job("work", batch_lock=batch_lock)(lambda: None)
    ids = await work.push([{}] * 500)
    db.jobs.update_one({"_id": ObjectId(ids[400])}, {"$set": {"name": ["work"]}})
    db.jobs_reservations.insert_one({"_id": 0, "entries": {}})
    async with app.worker():
        await until(lambda: app.sync.count(state="succeeded") == 499)
    assert [record for record in caplog.records if record.levelname != "INFO"] == []
