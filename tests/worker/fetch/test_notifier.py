from contextlib import AsyncExitStack

from scheduler import current_job
from tests.support.profiler import profiled
from tests.support.waiting import reaches, until


def streams(mongo, db):
    current = [{"$currentOp": {"idleCursors": True}}, {"$match": {"ns": f"{db.name}.jobs"}}]
    return sum("$changeStream" in str(one.get("cursor")) for one in mongo.admin.aggregate(current))


async def test_another_process_s_jobs_start_with_no_poll(make_app, mongo, db):
    app, caller, ran = make_app(process_every="1 hour"), make_app(), []
    app.job("mail", concurrency=1)(lambda n: ran.append(n))
    async with app.worker():
        await until(lambda: streams(mongo, db))
        for n in range(3):
            await reaches(app, await caller.now("mail", {"n": n}, unique=n), "succeeded")
        await reaches(app, await caller.schedule("in 0.1 seconds", "mail", {"n": 3}), "succeeded")
        await caller.push("mail", [{"n": n} for n in range(4, 30)])
        await until(lambda: ran == list(range(30)))


async def test_a_flood_closes_the_stream_and_calm_opens_it_again(make_app, mongo, db):
    app, caller = make_app(process_every="1 hour"), make_app()
    app.job("mail")(lambda: None)
    async with app.worker():
        await until(lambda: streams(mongo, db))
        await caller.push("mail", [{}] * 1000, priority=1)
        await until(lambda: not streams(mongo, db))
        await until(lambda: caller.sync.count(state="succeeded") == 1000)
        await reaches(app, await caller.now("mail"), "succeeded")


async def test_idle_workers_take_turns_at_a_lone_job(make_app, mongo, db):
    app, caller, ran = make_app(process_every="1 hour"), make_app(), []
    app.job("mail")(lambda: ran.append(current_job().locked.locked_by))
    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(app.worker()) for _ in range(12)]
        await until(lambda: all(len(one._launcher._peers._lacking) == 12 for one in workers))
        await until(lambda: streams(mongo, db) == 12)
        with profiled(db) as profile:
            for _ in range(10):
                await reaches(caller, await caller.now("mail"), "succeeded")
    assert profile.count_documents({"command.findAndModify": "jobs"}) <= 10 * 5
    assert len(set(ran)) > 1


async def test_a_job_starts_with_no_poll_when_the_workers_before_this_one_are_dead(
    make_app, mongo, db
):
    app, caller = make_app(process_every="1 hour"), make_app()
    app.job("mail")(lambda: None)
    await caller.now("other")
    async with app.worker() as worker:
        entry = db.jobs_workers.find_one()
        db.jobs_workers.insert_many(entry | {"_id": f"dead-{n}"} for n in range(30))
        await until(lambda: streams(mongo, db) and len(worker._launcher._peers._lacking) == 31)
        for _ in range(5):
            await reaches(caller, await caller.now("mail"), "succeeded")
