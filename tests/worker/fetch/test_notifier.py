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
