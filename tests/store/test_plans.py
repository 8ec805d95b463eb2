"""Cost follows due work: each operation is pinned by what the server examines for it."""

import asyncio
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count

import pytest
from bson import ObjectId

from tests.support.profiler import profiled
from tests.support.waiting import drain, until

PAST, FUTURE = datetime(2020, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)


@contextmanager
def examining(db, most):
    with profiled(db) as profile:
        yield profile
    # A change stream reads the oplog, which grows with the writes of other clients too.
    not_a_stream = {"originatingCommand.pipeline.$changeStream": {"$exists": False}}
    operations = list(profile.find({"ns": f"{db.name}.jobs"} | not_a_stream))
    assert operations
    for one in operations:
        assert max(one.get("keysExamined", 0), one.get("docsExamined", 0)) <= most, one


@pytest.fixture
async def crowded(app, db):
    """Thousands of finished, future, disabled and other workers' jobs, and of idle schedules."""
    app.job("mine")(lambda: None)
    await app.every_many("1 day", "mine", ((n, {}) for n in range(2000)))
    job = {"name": "mine", "state": "queued", "priority": 0, "nextRunAt": PAST}
    kinds = [{"state": "succeeded"}, {"nextRunAt": FUTURE}, {"disabled": True}, {"name": "other"}]
    # The driver's own ids could sort after those of jobs that are added in the same second.
    ids = (ObjectId(f"{n:024}") for n in count(1))
    db.jobs.insert_many([job | kind | {"_id": next(ids)} for kind in kinds for _ in range(2000)])
    return app


async def test_polls_and_locks_examine_only_due_work(crowded, db):
    await crowded.push("mine", [{}] * 60)
    with examining(db, 100):
        await asyncio.gather(*(drain(crowded) for _ in range(3)))
    assert await crowded.count(state="succeeded") == 2060


async def test_look_ups_and_pages_examine_only_what_they_return(crowded, db):
    job = await crowded.now("rare")
    with examining(db, 60):
        assert await crowded.get(name="mine", key=7)
        assert await crowded.count(key=7) == await crowded.count(name="rare") == 1
        for selector in ({}, {"name": "mine"}, {"state": "queued"}, {"state": "failed"}):
            assert [one async for one in crowded.jobs(after_id=job.id, **selector)] != [job]
            assert len([one async for one in crowded.jobs(limit=20, **selector)]) in (0, 20)
        assert await crowded.cancel(name="mine", key=7) == 1


async def test_an_idle_poll_is_one_operation_however_many_names(make_app, db):
    app = make_app(process_every=0.2)
    for n in range(200):
        app.job(f"job-{n}")(lambda: None).sync.schedule("in 1 day")
    polls = {"command.aggregate": "jobs", "command.hint": "lock"}
    async with app.worker():
        with examining(db, 450) as profile:
            await until(lambda: profile.count_documents(polls) >= 12)
    ours = {"ns": {"$regex": r"\.jobs"}}
    assert profile.count_documents(ours) <= 2 * profile.count_documents(polls)


async def test_batches_and_paused_or_waiting_jobs_examine_only_what_runs(crowded, db):
    crowded.job("tiny", batch_lock=True, lock_limit=40)(lambda: None)
    await crowded.push("mine", [{}] * 2000, after=await crowded.schedule("in 1 day", "mine"))
    await crowded.push("mine", [{}] * 2000)
    await crowded.pause("mine")
    await crowded.push("tiny", [{}] * 300)
    with examining(db, 400):
        await drain(crowded)
    assert await crowded.count(name="tiny", state="succeeded") == 300


async def test_a_page_in_due_order_reads_only_the_next_queued_jobs(crowded, db):
    await crowded.push("mine", [{}] * 5, priority=5)
    db.jobs.delete_many({"disabled": True})
    with examining(db, 60):
        page = await crowded.page(order="due", limit=20, after_id=f"{7000:024}")
        assert page.jobs[0].id == f"{7001:024}"
        assert len((await crowded.page(order="due", limit=20, newest_first=True)).jobs) == 20
        assert await crowded.count(disabled=True) == 0
