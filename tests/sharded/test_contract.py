"""The main promises, through mongos. "a" is on one shard and "b" on the other."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from scheduler import Debounce, Limit, Rate, Scheduler, current_job
from scheduler.store.fair import FairQueue
from tests.client.test_drivers import KINDS, calls_of, done, listed, transaction
from tests.support.cluster import SHARDS, names_on
from tests.support.waiting import drain, reaches, until

NAMES = ("a", "b")


@pytest.mark.parametrize("kind", KINDS)
async def test_each_driver_adds_and_edits_on_both_shards_in_one_transaction(kind, app, db, cluster):
    client = KINDS[kind](cluster.url)
    calls = calls_of(Scheduler(client[db.name]), client)
    assert await done(calls.shard()) is False
    for commit in (False, True):
        async with transaction(client, commit=commit) as session:
            for name in NAMES:
                await done(calls.push(name, [{}] * 2, session=session))
                await done(calls.now(name, unique="u", session=session))
                spare = await done(calls.now(name, session=session))
                assert await done(calls.cancel(id=spare.id, session=session)) == 1
            assert await app.count() == 0
    assert [names_on(cluster, shard, db) for shard in SHARDS] == [{"a"}, {"b"}]
    for name in NAMES:
        app.job(name)(lambda: current_job().name)
    await drain(app)
    jobs = await listed(calls.jobs(state="succeeded"))
    assert Counter(job.result for job in jobs) == {"a": 3, "b": 3}
    assert await done(calls.remove(state="cancelled")) == 2
    await done(client.close())


async def test_keys_and_schedules_stay_single_under_racing_calls(app):
    ran = []
    for name in NAMES:
        app.job(name)(lambda by: ran.append((current_job().name, by)))
    await asyncio.gather(
        *(
            call
            for name in NAMES * 5
            for call in (
                app.now(name, {"by": "unique"}, unique="u"),
                app.now(name, {"by": "key"}, key="k"),
                app.now(name, {"by": "debounce"}, debounce=Debounce("d", 5)),
                app.every("1 hour", name, {"by": "tick"}),
            )
        )
    )
    assert await app.count() == 8
    app.clock.advance(timedelta(minutes=61))
    await drain(app)
    assert sorted(ran) == [(n, by) for n in NAMES for by in ("debounce", "key", "tick", "unique")]
    assert await app.count(state="queued") == 2


async def test_limits_hold_across_workers_and_keep_each_keys_order(app):
    running, ran = set(), []

    async def work(account: int, n: int):
        key = current_job().name, account
        assert key not in running
        running.add(key)
        await app.count()  # Lets the other workers try.
        ran.append((key, n))
        running.remove(key)

    for name in NAMES:
        limits = {"global_limit": Limit(1, per="account"), "rate_limit": Rate(500, 1)}
        app.job(name, **limits)(work)
        await app.push(name, [{"account": n % 2, "n": n} for n in range(12)])
    await asyncio.gather(drain(app), drain(app))
    in_order = sorted(((name, n % 2), n) for name in NAMES for n in range(12))
    assert sorted(ran, key=lambda run: run[0]) == in_order


async def test_results_and_failures_reach_children_on_the_other_shard(app):
    app.job("a")(lambda n: 10 // n)

    @app.job
    async def b():
        return sum([parent.result async for parent in app.parents(current_job())])

    one, two, broken = [await app.now("a", {"n": n}) for n in (1, 2, 0)]
    child = await app.now("b", after=[one, two])
    grandchild = await app.now("a", {"n": 5}, after=[child])
    orphan = await app.now("b", after=[broken])
    async with app.worker():
        assert (await app.result(child.id), await app.result(grandchild.id)) == (15, 2)
        assert (await reaches(app, orphan, "failed")).runs == ()


async def test_task_lists_take_each_id_once(app):
    for name in NAMES:
        tasks, ran = app.tasks(name), []
        await tasks.add_many((str(n), {"n": n}) for n in range(40))
        assert not await tasks.add("7")
        await (await tasks.take(random=True)).finish()
        await tasks.run(lambda task, ran=ran: ran.append(task.data["n"]), concurrency=5)
        assert len(set(ran)) == len(ran) == 39
        assert await tasks.purge() == 40


async def test_a_killed_workers_jobs_are_rescued_on_both_shards(app, deployment):
    deployment.define("""
        for name in "ab":
            app.job(name)(lambda: time.sleep(600))
    """)
    jobs = [await app.now(name) for name in NAMES]
    worker = deployment.worker()
    await until(lambda: app.sync.count(state="running") == 2)
    worker.kill()
    worker.wait()
    for name in NAMES:
        app.job(name)(lambda: None)
    async with app.worker():
        for job in jobs:

            async def rescued(job=job):
                app.clock.advance(app.settings.lock_lifetime / 4)
                return (await app.get(job.id)).runs

            await until(rescued)
        app.clock.advance(timedelta(minutes=1))
        for job in jobs:
            runs = (await reaches(app, job, "succeeded")).runs
            assert (runs[0].outcome, runs[-1].outcome) == ("lost", "succeeded")


@pytest.mark.parametrize("batch_lock", [False, True])
async def test_competing_workers_lose_and_double_nothing_while_names_change_shards(
    app, db, cluster, batch_lock
):
    ran, pushed = Counter(), 0

    async def work(n: int):
        ran[current_job().name, n] += 1

    async def push():
        nonlocal pushed
        for name in NAMES:
            await app.push(name, [{"n": pushed + n} for n in range(size)])
        pushed += size

    size = 500 if batch_lock else 50
    for name in NAMES:
        app.job(name, batch_lock=batch_lock)(work)
    await push()
    async with app.worker() as first, app.worker() as second:
        await until(lambda: ran)
        swap = asyncio.create_task(app.shard(place={"a": "second", "b": "config"}))
        while not swap.done():  # There is a backlog for as long as the move takes.
            await push()
            await until(lambda: len(ran) >= 2 * (pushed - size))
        await swap
        await push()
        await asyncio.gather(first.drain(), second.drain())
    assert ran == Counter((name, n) for name in NAMES for n in range(pushed))
    assert await app.count(state="succeeded") == await app.count() == 2 * pushed
    assert all(names_on(cluster, shard, db) == set(NAMES) for shard in SHARDS)


async def test_tenants_take_turns_on_each_shard(app):
    started = {name: [] for name in NAMES}

    async def note(tenant: str):
        started[current_job().name].append(tenant)

    for name in NAMES:
        await app.job(name, fair_by="tenant", concurrency=2)(note).push(
            {"tenant": tenant} for tenant in "x" * 120 + "y" * 10
        )
        await FairQueue(await app._timed_store(), name, "tenant").build_index()
    await drain(app)
    assert [started[name][:60].count("y") for name in NAMES] == [10, 10]
