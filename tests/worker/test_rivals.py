import asyncio
from collections import defaultdict

import pytest

from scheduler import current_job
from scheduler.store import due, reservations
from scheduler.worker.rivals import Rivals
from tests.support.waiting import drain, until


@pytest.mark.parametrize("batch_lock", [False, True])
async def test_a_worker_goes_past_a_rivals_jobs_until_the_reservation_ends(
    app, db, monkeypatch, batch_lock
):
    monkeypatch.setattr(reservations, "_LIFETIME_MS", 60_000)
    monkeypatch.setattr(Rivals, "present", True)
    monkeypatch.setattr("scheduler.worker.dispatcher._FEW", 0)
    started = []

    @app.job(batch_lock=batch_lock)
    async def note(n: int):
        started.append(n)

    await note.push({"n": n} for n in range(600))
    store = await app._core.connections.store(blocking=False)
    jobs = await due.candidates(store, ["note"], 600)
    await reservations.reserve(store, "rival", "", jobs[:25] + jobs[500:505], {"note": 30}, 30)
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
        ran[current_job().locked.document["lockedBy"]].append(n)

    await note.push({"n": n} for n in range(900))
    await asyncio.gather(*(drain(app) for _ in range(3)))
    assert sorted(n for some in ran.values() for n in some) == list(range(900))
    assert len(ran) == 3
    assert db.jobs_reservations.count_documents({}) == 1


async def test_a_worker_alone_reserves_nothing(app, db):
    await app.job("work")(lambda: None).push([{}] * 100)
    await drain(app)
    assert "jobs_reservations" not in db.list_collection_names()
