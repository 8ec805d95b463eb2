"""What a worker reports about the jobs that it rescues."""

import tracemalloc
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler.blocking import run_blocking
from scheduler.model.retry import MAX_LOSSES
from scheduler.store.rescue import expired, take_back
from scheduler.worker.telemetry.status import RunCounter
from tests.support.waiting import until

LAST_LOSS = {"losses": MAX_LOSSES - 1}


def expire_locks(app, db, **fields):
    """Leave every job as a worker that died would."""
    past = app.clock.now() - timedelta(minutes=1)
    lock = {"lockedAt": past, "lockExpiresAt": past, "lockToken": ObjectId(), "lockedBy": "dead"}
    db.jobs.update_many({}, {"$set": {"state": "running", **lock, **fields}})


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        (LAST_LOSS, "failed"),
        ({"ending": "cancel"}, "cancelled"),
        ({"ending": "remove"}, "cancelled"),
    ],
)
async def test_the_event_of_a_rescued_job_has_the_jobs_data(app, db, fields, kind):
    events = []
    app.on(kind)(events.append)
    await app.job("work")(lambda n: None).now(n=7)
    expire_locks(app, db, **fields)
    async with app.worker():
        await until(lambda: events)
    assert [event.job.data for event in events] == [{"n": 7}]


@pytest.mark.parametrize("fields", [{}, LAST_LOSS])
async def test_large_jobs_are_all_rescued_without_being_in_memory_together(app, db, store, fields):
    await app.push("work", [{"text": "x" * 4_000_000}] * 20)
    expire_locks(app, db, **fields)
    now, lifetime = app.clock.now(), app.settings.lock_lifetime
    tracemalloc.start()
    try:
        while jobs := run_blocking(expired(store, now, 200)):
            for _ in ("the rescuer that wins", "one that comes too late"):
                run_blocking(take_back(store, jobs, now, lifetime, lambda _: None))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert await app.count(state="failed" if fields else "queued") == 20
    assert peak < 60_000_000


@pytest.mark.parametrize(("fields", "failures"), [({}, 0), (LAST_LOSS, 1)])
async def test_a_lost_lock_is_a_failure_everywhere_if_it_fails_the_job_and_otherwise_nowhere(
    app, db, caplog, fields, failures
):
    events, counter = [], RunCounter(["work"])
    app.on("failed")(events.append)
    job = await app.job("work")(lambda: None).now()
    expire_locks(app, db, **fields)
    worker = app.worker()
    worker.on_released.append(counter.released)
    async with worker:
        await worker.drain()
    assert (await app.get(job.id)).runs[0].outcome == "lost"
    assert counter["work"].locks_rescued == 1
    assert len(events) == failures
    assert counter["work"].runs["failed"] == failures
    assert sum(tally.failed for tally in await app.history()) == failures
    assert [record.levelname for record in caplog.records].count("ERROR") == failures
