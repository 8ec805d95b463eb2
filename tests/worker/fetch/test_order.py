import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest
from bson import ObjectId

from tests.support.waiting import drain, reaches, until

PAST = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(("names", "slots"), [(3, 1), (3, 7), (230, 20)])
async def test_jobs_start_by_priority_then_due_time_then_arrival(make_app, names, slots):
    app, started, chance = (
        make_app(max_concurrency=slots, default_concurrency=50),
        [],
        random.Random(1),
    )

    async def note(n: int):
        started.append(n)

    for name in range(names):
        app.job(f"n{name}")(note)
    plan = [(chance.choice([-5, 0, 20]), chance.randrange(3), n) for n in range(300)]
    for priority, day, n in plan:
        at = PAST + timedelta(days=day)
        await app.schedule(at, f"n{n % names}", {"n": n}, priority=priority)
    await drain(app)
    assert started == [n for *_, n in sorted(plan, key=lambda job: (-job[0], *job[1:]))]


async def test_five_thousand_jobs_for_one_moment_start_in_the_order_scheduled(app):
    started = []

    @app.job
    async def note(n: int):
        started.append(n)

    await note.push({"n": n} for n in range(5000))
    await drain(app)
    assert started == list(range(5000))


async def test_a_high_priority_job_takes_the_next_slot_of_a_full_worker(make_app):
    app, started, gate = make_app(max_concurrency=2), [], asyncio.Semaphore(0)

    @app.job(priority="low")
    async def bulk():
        started.append("bulk")
        await gate.acquire()

    @app.job(priority="high")
    async def urgent():
        started.append("urgent")

    await bulk.push([{}] * 50)
    async with app.worker():
        await until(lambda: len(started) == 2)
        await urgent.now()
        gate.release()
        await until(lambda: len(started) > 2)
    assert started[2] == "urgent"


async def test_a_name_at_its_limit_does_not_hold_up_another(app):
    @app.job(concurrency=1, priority="highest")
    async def stuck():
        await asyncio.Event().wait()

    @app.job
    async def free(): ...

    await stuck.push([{}] * 600)
    job = await free.now()
    async with app.worker():
        await reaches(app, job, "succeeded")
        assert await app.count(name="stuck", state="running") == 1


async def test_a_job_that_no_worker_defines_stays_queued(app, caplog):
    app.job("known")(lambda: None)
    job = await app.now("unknown")
    await app.now("unknown")
    await drain(app)
    assert await app.get(job.id) == job
    assert caplog.text.count("No worker has defined the job 'unknown'") == 1


async def test_by_name_a_job_takes_the_published_priority_even_if_it_came_first(app, make_app):
    app.job("mail", priority="high")(lambda: None)
    early = await make_app().schedule("in 1 day", "mail")
    chosen = await make_app().schedule("in 1 day", "mail", priority=0)
    await drain(app)
    assert (await make_app().now("mail")).priority == 10
    assert [(await app.get(job.id)).priority for job in (early, chosen)] == [10, 0]


BY_HAND = [
    ({"data": "text"}, "failed"),
    ({"data": None}, "succeeded"),
    ({"priority": "high"}, "failed"),
    ({"priority": None}, "succeeded"),
    ({"attempts": "1", "failCount": [], "runs": {}}, "failed"),
    ({"runs": None}, "succeeded"),
    ({"repeatInterval": "evry day"}, "failed"),
    ({"attempts": 2**63 - 1}, "failed"),
    ({"rev": {"$gt": 1}, "ending": None}, "succeeded"),
    ({"v": 99}, "queued"),
    ({"nextRunAt": "today"}, "queued"),
    ({"nextRunAt": [PAST]}, "failed"),
    ({"_id": "mine"}, "queued"),
    ({"_id": {"a": 1}}, "queued"),
    ({"name": 7}, "queued"),
    ({"state": None}, None),
]


async def test_a_document_written_by_hand_fails_or_stays_and_harms_no_other(app, db):
    app.job("noop")(lambda: None)
    base = {"name": "noop", "state": "queued", "priority": 0, "nextRunAt": PAST, "data": {}}
    written = [base | {"_id": ObjectId()} | fields for fields, _ in BY_HAND]
    good = await app.now("noop")  # First, so that the collection is the scheduler's.
    db.jobs.insert_many(written)
    await drain(app)
    assert (await app.get(good.id)).state == "succeeded"
    stored = [db.jobs.find_one({"_id": document["_id"]}) for document in written]
    assert [document["state"] for document in stored] == [state for _, state in BY_HAND]
    assert "wrong type in data" in stored[0]["failReason"]
    assert len([job.to_dict() async for job in app.jobs()]) == len(BY_HAND) - 1


async def test_a_job_held_by_an_open_transaction_holds_up_no_other(app, db):
    noop = app.job("noop", concurrency=1)(lambda: None)
    head, behind = await noop.now(), await noop.now()
    async with app.worker(exclude=["noop"]):
        pass  # Indexes cannot be built while the transaction is open.
    with db.client.start_session() as session:
        session.start_transaction()
        db.jobs.update_one({"_id": ObjectId(head.id)}, {"$set": {"x": 1}}, session=session)
        async with app.worker():
            await reaches(app, behind, "succeeded")
            session.abort_transaction()
            await reaches(app, head, "succeeded")
