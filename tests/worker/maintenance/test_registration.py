"""A worker's entry, and jobs that are added by name while the first worker registers that name."""

from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import Debounce
from scheduler.model.arguments import Payload
from scheduler.model.options import read_options
from scheduler.model.recurring import read_declaration
from scheduler.store import enqueue, recurring
from scheduler.store.expire import Defaults
from scheduler.store.mongo.connections import Connections
from tests.store.test_plans import examining
from tests.support.profiler import profiled
from tests.support.waiting import drain, until


@pytest.fixture
def defining(make_app):
    """An app that defines the job. Its short locks make it register three times a second."""
    app = make_app(lock_lifetime=1)
    app.job("mail", priority="high")(lambda: None)
    return app


@pytest.fixture
def session(mongo):
    with mongo.start_session() as session:
        yield session


def priorities(db):
    return [(job["priority"], "priorityPending" in job) for job in db.jobs.find()]


async def test_a_job_that_is_committed_after_the_registration_gets_the_priority(
    app, defining, db, session
):
    await app.schedule("in 1 day", "mail")
    with session.start_transaction():
        app.sync.schedule("in 1 day", "mail", session=session)
        app.sync.schedule("in 1 day", "mail", priority=3, session=session)
        async with defining.worker():
            assert priorities(db) == [(10, False)]
            session.commit_transaction()
            await until(lambda: priorities(db) == [(10, False), (10, False), (3, False)])


async def test_the_next_worker_sets_it_if_the_first_has_stopped(app, defining, db, session):
    await app.schedule("in 1 day", "mail")
    with session.start_transaction():
        app.sync.schedule("in 1 day", "mail", session=session)
        await drain(defining)
    defining.clock.advance(timedelta(hours=1))
    await drain(defining)
    assert priorities(db) == [(10, False)] * 2


async def test_a_job_that_was_cancelled_first_has_the_priority_after_a_retry(app, defining):
    job = await app.schedule("in 1 day", "mail")
    await app.cancel(id=job.id)
    await drain(defining)
    await app.retry(id=job.id)
    assert (await app.get(job.id)).priority == 10


def schedule(payload):
    return read_declaration("1 day", "mail", payload, {}, "UTC")


async def debounced(store, payload):
    debounce, now = Debounce("key", "1 day"), store.clock.now()
    options = read_options({"debounce": debounce}, ["debounce"])
    common = enqueue.template("mail", options, None, now, now)
    await enqueue.add_debounced(
        store, enqueue.new_jobs(store, common, [payload])[0], debounce, Defaults(None, None)
    )


@pytest.mark.parametrize(
    "add_without_priority",
    [
        lambda store, payload: recurring.declare(store, schedule(payload), None),
        lambda store, payload: recurring.declare_many(store, [schedule(payload)], None),
        debounced,
    ],
)
async def test_a_caller_that_found_no_definition_and_edits_an_old_job_leaves_it_the_priority(
    app, defining, db, add_without_priority
):
    connections = Connections(app.settings, app.clock)
    store = await connections.store(blocking=False)
    await add_without_priority(store, Payload({"n": 1}))
    await drain(defining)
    await add_without_priority(store, Payload({"n": 2}))
    assert priorities(db) == [(10, False)]


async def test_the_search_for_late_jobs_reads_no_old_job_and_then_ends(app, defining, db):
    await app.schedule("in 1 day", "mail")
    await drain(defining)
    job = db.jobs.find_one()
    db.jobs.insert_many([job | {"_id": ObjectId(f"{n:024}")} for n in range(1, 500)])
    searches = {"command.filter.$and.$and.priorityPending": True}
    defining.clock.advance(timedelta(minutes=5))
    with examining(db, 50) as profile:
        await drain(defining)
        await drain(defining)
    assert profile.count_documents(searches) == 1


async def test_a_renewal_that_arrives_after_the_stop_does_not_bring_the_worker_back(defining, db):
    async with defining.worker():
        with profiled(db) as profile:
            renewal = {"command.findAndModify": "jobs_workers"}
            await until(lambda: profile.find_one(renewal))
    sent = profile.find_one(renewal)["command"]
    db.jobs_workers.find_one_and_update(sent["query"], sent["update"], upsert=sent["upsert"])
    assert await defining.workers() == []
