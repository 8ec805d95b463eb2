import asyncio
import itertools
import signal
import time
from collections import Counter, defaultdict
from datetime import timedelta

import pytest

from scheduler import InvalidArguments, Limit, Rate, Retry, current_job
from scheduler.store import lock as locks
from scheduler.store import rates
from tests.store.test_plans import examining
from tests.support.processes import exit_code
from tests.support.waiting import drain, reaches, until


def peak(deployment, key=None):
    """The most runs at once, by the handlers' own marks. A killed run ends at its kill."""
    ends = {mark["run"]: mark["at"] for mark in deployment.marks("end")}
    steps = []
    for mark in deployment.marks("start"):
        if key in (None, mark.get("key")):
            steps += [(mark["at"], 1), (ends.get(mark["run"], mark["at"]), -1)]
    return max(itertools.accumulate(step for _, step in sorted(steps)))


def busiest(starts, period):
    """A busy machine can delay a handler's first line by more than the rate's margin.

    So the window here is shorter than the period. The token bucket's tests check the exact one.
    """
    return max(sum(first <= at <= first + 0.7 * period for at in starts) for first in starts)


LIMITED = """
    async def work(key, n):
        run = os.urandom(8).hex()
        mark("start", run=run, key=key, n=n)
        await asyncio.sleep(0.02)
        mark("end", run=run)

    app.job("whole", global_limit=2)(work)
    app.job("keyed", global_limit=Limit(1, per="key"))(work)
    app.job("rated", rate_limit=Rate(10, 0.5))(work)
    app.job("both", rate_limit=Rate(4, 0.5, per="key"), global_limit=Limit(1, per="key"))(work)
"""


async def run_on_three(deployment, app, name, count, keys=1):
    deployment.define(LIMITED)
    workers = await asyncio.gather(*(deployment.ready_worker(lock_lifetime=2) for _ in range(3)))
    await app.push(name, [{"key": n % keys, "n": n} for n in range(count)])
    await until(lambda: len(deployment.marks("start")) > count // 3)
    busy = deployment.marks("start")[-1]["pid"]
    next(worker for worker in workers if worker.pid == busy).send_signal(signal.SIGKILL)

    async def done():
        return await app.count(state="succeeded") == count

    await until(done)
    assert {job.attempt async for job in app.jobs()} == {1}
    return deployment.marks("start")


async def test_a_global_limit_holds_across_workers_while_one_is_killed(deployment, app):
    await run_on_three(deployment, app, "whole", 60)
    assert peak(deployment) == 2


async def test_each_keys_jobs_run_singly_and_in_order_while_a_worker_is_killed(deployment, app):
    starts = await run_on_three(deployment, app, "keyed", 120, keys=4)
    assert peak(deployment) > 1
    for key in range(4):
        order = [mark["n"] for mark in starts if mark["key"] == key]
        assert (peak(deployment, key), order) == (1, sorted(order))


async def test_a_rate_holds_across_workers_while_one_is_killed(deployment, app):
    starts = await run_on_three(deployment, app, "rated", 45)
    assert busiest([mark["at"] for mark in starts], 0.5) <= 10


async def test_a_rate_and_a_limit_per_key_hold_together(deployment, app):
    starts = await run_on_three(deployment, app, "both", 36, keys=3)
    for key in range(3):
        own = [mark for mark in starts if mark["key"] == key]
        assert busiest([mark["at"] for mark in own], 0.5) <= 4
        assert [mark["n"] for mark in own] == sorted(mark["n"] for mark in own)
        assert peak(deployment, key) == 1


@pytest.fixture
def held(app):
    """A keyed job that runs until its `n` is let go."""
    started, gates = [], defaultdict(asyncio.Event)

    @app.job(global_limit=Limit(1, per="account"))
    async def sync(n: int, account: int = 7):
        started.append(n)
        await gates[n].wait()

    sync.started, sync.gates = started, gates
    return sync


async def test_held_jobs_wait_and_then_run_by_priority_with_edits_applied(app, held):
    async with app.worker() as worker:
        await reaches(app, await held.now(0), "running")
        jobs = [await held.now(n) for n in range(1, 6)]
        urgent = await held.options(priority="high").now(6)
        await reaches(app, urgent, "waiting")
        assert await app.cancel(id=jobs[0].id) == await app.disable(id=jobs[1].id) == 1
        assert await app.reschedule("in 1 hour", id=jobs[2].id) == 1
        for n in range(7):
            held.gates[n].set()
        await worker.drain()
    assert held.started == [0, 6, 4, 5]


async def test_a_key_is_the_value_that_the_handler_gets(app, make_app, held):
    async with app.worker():
        await reaches(app, await held.now(0), "running")
        for data in ({"n": 1, "account": "7"}, {"n": 2, "account": 7.0}, {"n": 3}):
            await reaches(app, await make_app().now("sync", data), "waiting")
        await reaches(app, await held.now(4, account=8), "running")


async def test_another_key_goes_past_a_flood_which_then_costs_nothing(app, db, held):
    await held.push([{"n": 0, "account": 1}] * 3000)
    await held.now(1, account=2)
    async with app.worker():
        await until(lambda: held.started == [0, 1])
        assert await app.count(state="queued") > 0
        await until(lambda: db.jobs.count_documents({"state": "waiting"}) == 2999)
        with examining(db, 20):
            await reaches(app, await held.now(2, account=3), "running")


async def test_jobs_that_wait_for_a_dropped_or_changed_limit_still_run(app, make_app, held):
    for options in ({}, {"global_limit": Limit(1, per="n")}):
        async with app.worker():
            await held.now(0)
            await reaches(app, await held.now(1), "waiting")
        successor = make_app()
        successor.job("sync", **options)(lambda n: None)
        await drain(successor)
        assert await app.remove(state="succeeded") == 2


async def test_a_limit_combines_with_retries_and_schedules(app):
    running, most = Counter(), Counter()

    @app.job(global_limit=Limit(1, per="key"), retry=Retry(2, delay=0.001))
    async def flaky(key: str):
        running[key] += 1
        most[key] = max(most[key], running[key])
        await app.count()
        running[key] -= 1
        assert current_job().attempt == 2

    async def all_succeeded():
        return await app.count(failing=False, where={"runs.1.outcome": "succeeded"}) == 6

    for n in range(3):
        await app.every("1 hour", "flaky", {"key": "a"}, key=n)
        await flaky.now("a")
    app.clock.advance(timedelta(hours=1))
    async with app.worker():
        await until(all_succeeded)
    assert most == {"a": 1}


@pytest.mark.parametrize("per", [None, "host"])
async def test_waiting_for_a_rate_takes_no_attempt_no_slot_and_keeps_the_order(make_app, per):
    app, ran = make_app(max_concurrency=1), []
    app.job("fetch", rate_limit=Rate(2, "1 hour", per))(lambda host, n: ran.append(n))
    app.job("other")(lambda: ran.append("other"))
    await app.push("fetch", [{"host": "a", "n": n} for n in range(5)])
    await app.now("other")
    async with app.worker() as worker:
        await worker.drain(patience=5)
        assert ran == [0, 1, "other"]
        held = [job async for job in app.jobs(state=("queued", "waiting"))]
        assert [(job.attempt, job.runs) for job in held] == [(0, ())] * 3
        app.clock.advance(timedelta(hours=1))
        await worker.drain(patience=5)
    assert ran == [0, 1, "other", 2, 3]


async def test_a_throttle_is_shared_by_tasks_threads_and_apps(app, make_app):
    rate, other, times = Rate(5, 0.3), make_app(), []

    async def task():
        await app.throttle("crm", rate)
        times.append(time.monotonic())

    def thread():
        other.sync.throttle("crm", rate)
        times.append(time.monotonic())

    await asyncio.gather(*(call for _ in range(8) for call in (task(), asyncio.to_thread(thread))))
    assert (len(times), busiest(times, 0.3) <= 5) == (16, True)


async def test_quotas_are_apart_by_name_and_period_and_a_cancelled_wait_costs_nothing(app):
    await app.throttle("a", Rate(1, "1 hour"))
    await app.throttle("b", Rate(1, "1 hour"))
    await app.throttle("a", Rate(1, "1 day"))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(app.throttle("a", Rate(1, "1 hour")), 0.1)
    app.clock.advance(timedelta(hours=1, seconds=2))
    await app.throttle("a", Rate(1, "1 hour"))
    with pytest.raises(InvalidArguments, match="no per="):
        await app.throttle("a", Rate(1, 1, per="host"))


async def test_a_childs_slow_start_does_not_bunch_a_rates_starts(deployment, app):
    deployment.define("""
        @app.job(run_in="process", rate_limit=Rate(2, 0.5), concurrency=4)
        def crunch():
            mark("start")
    """)
    await app.push("crunch", [{}] * 6)
    assert await exit_code(deployment.worker("--drain")) == 0
    starts = [mark["at"] for mark in deployment.marks("start")]
    assert (len(starts), busiest(starts, 0.5) <= 2) == (6, True)


async def test_an_open_transaction_on_a_held_job_starves_no_other_key(app, mongo, held):
    ids = await held.push({"n": n // 30, "account": n // 30} for n in range(120))
    with mongo.start_session() as session, session.start_transaction():
        app.sync.cancel(id=ids[1], session=session)
        async with app.worker():
            await until(lambda: sorted(held.started) == [0, 1, 2, 3])


async def test_a_permit_that_came_too_late_is_not_wasted(app, monkeypatch):
    take, delays = rates.Buckets.take, [timedelta(seconds=5)]

    async def slowly(*args):
        taken = await take(*args)
        app.clock.advance(delays.pop() if delays else timedelta())
        return taken

    monkeypatch.setattr(rates.Buckets, "take", slowly)
    await asyncio.wait_for(app.throttle("daily", Rate(1, "1 day")), 30)
    assert delays == []


async def test_a_token_bucket_that_cannot_be_written_is_reported(app, db, caplog):
    app.job("fetch", rate_limit=Rate(1, 1))(lambda: None)
    async with app.worker():
        db.create_collection("jobs_rates", validator={"never": True})
        job = await app.now("fetch")
        await until(lambda: "MongoDB refused" in caplog.text)
        db.command("collMod", "jobs_rates", validator={})
        await reaches(app, job, "succeeded")


@pytest.mark.parametrize("older", [0, 50])
async def test_a_job_goes_back_if_an_earlier_one_of_its_key_turns_up(
    app, db, held, monkeypatch, older
):
    others = await held.push({"n": -1, "account": 100 + n} for n in range(older))
    held.gates[-1].set()
    first, _ = await held.now(0), await held.now(1)
    for id in others:
        await app.disable(id=id)
    await app.disable(id=first.id)
    lock = locks.lock_one

    async def overtaken(*args):
        db.jobs.update_many({}, {"$unset": {"disabled": 1}})
        return await lock(*args)

    monkeypatch.setattr(locks, "lock_one", overtaken)
    async with app.worker():
        assert await until(lambda: [n for n in held.started if n >= 0]) == [0]


@pytest.mark.parametrize("limit", [1, Limit(2, per="key")], ids=str)
async def test_a_job_that_a_transaction_holds_takes_no_place_under_a_limit(app, mongo, limit):
    work = app.job("work", global_limit=limit)(lambda key: None)
    first, *_ = await work.push([{"key": 1}] * 4)
    with mongo.start_session() as session, session.start_transaction():
        app.sync.disable(id=first, session=session)
        async with app.worker():
            await until(lambda: app.sync.count(state="succeeded") == 3)
