"""A job that a newer version has stored is left for a newer worker."""

from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import Limit, Refused
from scheduler.model.arguments import FORMAT
from tests.support.waiting import drain

NEWER = {"$set": {"v": FORMAT + 1}}


@pytest.mark.parametrize(
    "options", [{}, {"batch_lock": True}, {"global_limit": Limit(1, per="n")}], ids=str
)
async def test_it_stays_in_the_queue_and_holds_up_no_other_job(app, db, options):
    work = app.job("work", **options)(lambda n: None)
    await work.push([{"n": 1}] * 150)
    db.jobs.update_many({}, NEWER)
    before = list(db.jobs.find())
    known = await work.now(1)
    await drain(app)
    assert (await app.get(known)).state == "succeeded"
    assert list(db.jobs.find({"v": FORMAT + 1})) == before
    assert "waits for a newer worker" in (await app.explain(before[0]["_id"]))[0]


async def test_its_expired_lock_is_left_too(app, db):
    work = app.job("work")(lambda: None)
    jobs = [await work.now() for _ in range(2)]
    long_ago = app.clock.now() - timedelta(hours=1)
    lock = {"lockedAt": long_ago, "lockExpiresAt": long_ago, "lockToken": ObjectId()}
    db.jobs.update_many({}, {"$set": {"state": "running", **lock}})
    db.jobs.update_one({"_id": ObjectId(jobs[0].id)}, NEWER)
    await drain(app)
    assert [(await app.get(job)).state for job in jobs] == ["running", "succeeded"]


async def test_its_schedule_is_not_declared_again(app, db):
    await app.every("2 hours", "work", {"n": 1})
    db.jobs.update_one({}, NEWER)
    before = db.jobs.find_one()
    app.job("work", every="1 hour")(lambda n=0: None)
    await drain(app)
    with pytest.raises(Refused, match="only a newer version"):
        await app.every("3 hours", "work")
    assert db.jobs.find_one() == before
