"""What a name with limits costs: in round trips, and in keys that are kept in memory."""

import asyncio
from datetime import timedelta

import pytest

from scheduler import Limit, Rate
from scheduler.store import limits
from scheduler.store.fetch import FIRST
from scheduler.worker.fetch import blocked_keys
from scheduler.worker.fetch.capacity import key_of
from tests.store.test_plans import examining
from tests.support.profiler import profiled
from tests.support.waiting import until

READS = {"command.hint": "lock", "command.aggregate": "jobs"}


def block_all(app, db, name):
    """Leave the name's jobs as a worker does that finds their keys full."""
    spec = app._runtime.registry.specs[name]
    for job in db.jobs.find({"name": name}):
        blocked = {"state": "waiting", "lane": key_of(spec, job["data"])}
        db.jobs.update_one({"_id": job["_id"]}, {"$set": blocked})


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(limits, "PAGE", 20)
    monkeypatch.setattr(blocked_keys, "MAX_KEYS", 30)


@pytest.mark.parametrize("blocked", [False, True])
async def test_one_read_checks_a_waves_order_and_chooses_the_next_wave(make_app, db, blocked):
    app, ran = make_app(process_every=60), []

    @app.job(global_limit=Limit(1, per="key"))
    async def work(key: int, n: int):
        ran.append(n)

    await work.push({"key": n % 50, "n": n} for n in range(300))
    if blocked:
        block_all(app, db, "work")
    with profiled(db) as profile:
        async with app.worker():
            await until(lambda: len(ran) == 300)
    assert sorted(ran, key=lambda n: n % 50) == sorted(range(300), key=lambda n: n % 50)
    assert 30 <= profile.count_documents(READS) < 50


async def test_a_queue_that_is_sorted_by_key_is_blocked_but_for_each_keys_first_job(app, db):
    @app.job(global_limit=Limit(1, per="key"), concurrency=2)
    async def endless(key: int):
        await asyncio.Event().wait()

    await endless.push({"key": n // 10} for n in range(500))
    async with app.worker():
        await until(lambda: db.jobs.count_documents({"state": "waiting"}) == 450)
        firsts = db.jobs.find({"state": {"$ne": "waiting"}})
        assert sorted(job["data"]["key"] for job in firsts) == list(range(50))


async def test_a_token_is_taken_by_one_write_until_another_process_takes_one(app, make_app, db):
    rate, other = Rate(11, "1 hour"), make_app()
    await app.throttle("crm", rate)
    with profiled(db) as profile:
        for _ in range(8):
            await app.throttle("crm", rate)
    assert [one["op"] for one in profile.find({"ns": f"{db.name}.jobs_rates"})] == ["update"] * 8
    await other.throttle("crm", rate)
    await app.throttle("crm", rate)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(other.throttle("crm", rate), 0.2)


async def test_more_keys_than_fit_in_memory_wait_behind_a_rate_and_run_after_a_restart(
    make_app, db, small_pages
):
    def start():
        app = make_app(process_every=0.1)
        app.job("fetch", rate_limit=Rate(1, "1 hour", per="host"))(lambda host: ran.append(host))
        return app

    app, ran = start(), []
    await app.push("fetch", [{"host": n % 150} for n in range(300)])
    async with app.worker() as worker:
        await worker.drain(patience=5)
        await until(lambda: db.jobs.count_documents({"state": "waiting"}) == 150)
    app = start()
    async with app.worker() as worker:
        await worker.drain(patience=5)
        assert len(ran) == 150
        app.clock.advance(timedelta(hours=1, seconds=2))
        await until(lambda: len(ran) == 300)
    assert sorted(ran[150:]) == list(range(150))


@pytest.mark.parametrize("keys", [3, 20, 70])
async def test_keys_are_read_a_page_at_a_time_however_many_jobs_each_has(
    app, db, store, small_pages, keys
):
    await app.now("other")
    job = {"name": "fetch", "state": "waiting", "priority": 0}
    db.jobs.insert_many(
        [job | {"lane": f"k={n}"} for n in range(keys) for _ in range(n % 4 * 40 + 1)]
    )
    with examining(db, 45):
        pages = [page async for page in limits.blocked_keys(store, "fetch")]
    assert max(map(len, pages)) <= 20
    assert sorted(key for page in pages for key in page) == sorted(f"k={n}" for n in range(keys))


async def test_keys_that_are_not_kept_are_noted_and_a_sweep_waits_for_room(small_pages):
    keys = blocked_keys.BlockedKeys()
    keys.close({f"closed={n}": 1000 + n for n in range(100)})
    assert keys.incomplete_from == 1030
    assert keys.take(100, by=2000) == {f"closed={n}" for n in range(30)}
    keys.add(f"ready={n}" for n in range(100))
    keys.put_back("ready=99", FIRST)
    sweep = asyncio.create_task(keys.add_all(["swept=1"]))
    await asyncio.sleep(0)
    assert (len(keys.take(100, by=0)), keys.incomplete_from) == (31, 0)
    await sweep
    assert keys.take(100, by=0) == {"swept=1"}


async def test_a_blocked_job_counts_as_late_and_one_that_waits_for_a_parent_does_not(app, db):
    app.job("fetch", rate_limit=Rate(1, 1, per="host"))(lambda host: None)
    await app.push("fetch", [{"host": 1}, {"host": 2}])
    block_all(app, db, "fetch")
    await app.now("child", after=await app.schedule("in 1 day", "parent"))
    app.clock.advance(timedelta(hours=3))
    await app.now("fetch", {"host": 3})
    stats = await app.stats()
    assert stats["fetch"].oldest_due_age // timedelta(hours=1) == 3
    assert stats["child"].oldest_due_age is None


async def test_an_idle_poll_asks_once_for_the_blocked_jobs_of_all_names(make_app, db):
    app = make_app(process_every=0.05)
    for n in range(20):
        app.job(f"job-{n}", global_limit=Limit(1, per="key"))(lambda key: None)
    waiting = [{"command.query.state": "waiting"}, {"command.pipeline.$match.state": "waiting"}]
    polls = {"command.pipeline.$unionWith.coll": "jobs_pauses"}
    waiting.append({"command.pipeline.$unionWith.pipeline.$match.state": "waiting"})
    async with app.worker():
        with profiled(db) as profile:
            await until(lambda: profile.count_documents(polls) >= 10)
    assert 0 < profile.count_documents({"$or": waiting}) < 2 * profile.count_documents(polls)


async def test_a_round_may_look_at_more_keys_than_a_pipeline_has_stages(make_app, db):
    app, ran = make_app(max_concurrency=500), []

    @app.job(global_limit=Limit(1, per="key"), concurrency=500)
    async def work(key: int):
        ran.append(key)

    await work.now(key=0)
    block_all(app, db, "work")
    await work.push({"key": n} for n in range(1, 1050))
    async with app.worker():
        await until(lambda: len(ran) == 1050)
