"""Edits of many jobs, which share their writes."""

from bson import ObjectId

from scheduler.blocking import run_blocking
from scheduler.store.change import Change
from scheduler.store.edit import try_edits
from tests.support.faults import failing
from tests.support.profiler import profiled


def test_many_jobs_share_a_write_and_each_gets_its_own_change(app, db):
    app.sync.push("a", [{"n": n, "$x.y": "$name"} for n in range(600)])
    with profiled(db) as profile:
        assert app.sync.update({"data": {"m": "$state"}}, name="a") == 600
        jobs = list(app.sync.jobs())
        assert app.sync.remove(name="a") == 600
    assert [job.data for job in jobs] == [
        {"n": n, "$x.y": "$name", "m": "$state"} for n in range(600)
    ]
    assert profile.count_documents({"op": {"$in": ["update", "remove"]}}) == 6


def test_a_shared_write_leaves_out_the_jobs_that_changed_after_they_were_read(app, db, store):
    app.sync.push("a", [{}] * 30)
    jobs, now = list(db.jobs.find()), app.clock.now()
    changes = [{"state": "running"}, {"rev": ObjectId()}, {"lastRunAt": now}, {"lockToken": 1}]
    for job, change in zip(jobs, changes, strict=False):
        db.jobs.update_one({"_id": job["_id"]}, {"$set": change})
    written, _ = run_blocking(try_edits(store, jobs, lambda _: Change(delete=True), ObjectId()))
    assert (written, [job["_id"] for job in db.jobs.find()]) == (26, [j["_id"] for j in jobs[:4]])


def test_a_shared_write_is_repeated_and_counted_after_a_failover(make_app, mongo, replica_set):
    app = make_app(replica_set.url + "/?appName=faulty")
    app.sync.push("a", [{}] * 30)
    lost_reply = {"writeConcernError": {"code": 91, "errmsg": "shutting down"}}
    with failing(mongo, ["update"], {"times": 1}, **lost_reply):
        assert app.sync.cancel(name="a") == 30
    with failing(mongo, ["delete"], {"times": 1}, closeConnection=True):
        assert app.sync.remove(name="a") == 30
