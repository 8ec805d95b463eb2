import asyncio
import contextlib
import inspect
import threading
import time
from collections import Counter
from datetime import timedelta

import pytest

from scheduler import InvalidArguments, LockLost, Unavailable
from scheduler.tasks.task import BlockingTask, Task
from scheduler.tasks.task_list import BlockingTaskList, TaskList
from tests.support.faults import failing, held
from tests.support.processes import exit_code
from tests.support.waiting import until

LIFETIME = timedelta(seconds=61)


async def filled(app, count, **options):
    pages = app.tasks("crawl", **options)
    assert await pages.add_many((n, {"n": n, "odd": n % 2}) for n in range(count)) == count
    return pages


@pytest.mark.parametrize(("kind", "twin"), [(TaskList, BlockingTaskList), (Task, BlockingTask)])
def test_every_call_has_a_blocking_twin_with_the_same_parameters(kind, twin):
    def calls(of):
        members = inspect.getmembers(of, inspect.isfunction)
        return {n: list(inspect.signature(f).parameters) for n, f in members if n[0] != "_"}

    assert calls(kind) == calls(twin) != {}


async def test_an_id_is_added_once_until_the_list_is_purged(app, db):
    pages = await filled(app, 1)
    await (await pages.take()).finish({"ok": True})
    assert await pages.add(0, {"other": 1}) is False
    assert await pages.add_many(["0", "a", "a"]) == 1
    assert (await pages.get(0)).result == {"ok": True}
    assert db.jobs.count_documents({"expiresAt": {"$exists": True}}) == 0
    assert [task.id async for task in pages.unfinished()] == ["a"]
    await app.now("crawl")
    assert (await pages.purge(), await app.count(), await pages.add(0)) == (2, 1, True)


async def test_a_failed_task_comes_round_last_until_its_attempts_are_used(app):
    pages, seen = await filled(app, 3, attempts=2), []
    async for task in pages:
        seen.append(task.id)
        await (task.fail("no answer") if task.id == "0" else task.finish())
    assert seen == ["0", "1", "2", "0"]
    assert await pages.counts() == (0, 0, 2, 1)
    assert [(task.id, task.error) async for task in pages.failed()] == [("0", "no answer")]


async def test_a_condition_compares_values_and_random_takes_each_task_once(app):
    pages = await filled(app, 40)
    assert await pages.take(data={"n": {"$gte": 0}}) is None
    for call in (pages.take(data={"$where": "1"}), pages.get({"$ne": ""}), pages.add(None)):
        with pytest.raises(InvalidArguments):
            await call
    taken = []
    while task := await pages.take(data={"odd": 1}, random=True):
        taken.append(task.data["n"])
    assert taken != sorted(taken) == list(range(1, 40, 2))


def test_an_unsettled_task_goes_back_with_no_attempt_used(app):
    pages = app.sync.tasks("crawl", attempts=1)
    pages.add_many(["a", "b"])
    for _ in pages:
        break
    assert [task.id for task in pages] == ["a", "b", "a", "b"]
    assert pages.counts() == (2, 0, 0, 0)


async def test_a_holder_that_lost_its_lock_cannot_finish(make_app):
    first, second = make_app(), make_app()
    stale = await (await filled(first, 1)).take()
    second.clock.advance(LIFETIME)
    task = await second.tasks("crawl").take()
    await task.finish("second")
    with pytest.raises(LockLost):
        await stale.finish("first")
    assert (task.attempt, (await first.tasks("crawl").get(0)).result) == (1, "second")


async def test_a_held_task_is_renewed_and_a_dropped_one_comes_back(make_app):
    pages = await filled(make_app(lock_lifetime=3), 2)
    kept = await pages.take()
    await pages.take()
    assert (await until(lambda: pages.take())).id == "1"
    await kept.finish()


async def test_a_task_fails_only_after_ten_losses_and_a_possible_poison_task_runs_alone(app):
    pages = await filled(app, 1)
    for _ in range(9):
        assert (await pages.take()).attempt == 1
        app.clock.advance(LIFETIME)
    await pages.add_many(range(1, 20))
    beside = {}

    async def work(task):
        beside[task.id] = (await pages.counts()).running

    await pages.run(work, concurrency=5)
    assert (beside["0"], len(beside)) == (1, 20)
    await pages.add("killer")
    while await pages.take():
        app.clock.advance(LIFETIME)
    assert "10 times" in (await pages.get("killer")).error


async def test_a_worker_rescues_a_task_as_a_task(app, db):
    pages = await filled(app, 1)
    await (await pages.take()).fail("once")
    await pages.take()
    db.jobs.update_one({}, {"$set": {"losses": 6}})
    app.clock.advance(LIFETIME)
    app.job("other")(lambda: None)
    async with app.worker():
        task = await until(lambda: db.jobs.find_one({"state": {"$ne": "running"}}))
    assert (task["state"], task["type"], task["attempts"]) == ("queued", "task", 1)


@pytest.mark.parametrize("face", ["async", "blocking"])
@pytest.mark.parametrize("kind", ["async", "plain", "lambda"])
async def test_run_settles_each_task_by_what_the_function_does(app, face, kind):
    pages, calls = await filled(app, 60, attempts=2), []

    def plain(task):
        calls.append(task.id)
        if task.id == "7":
            raise ValueError("bad page")
        return task.data["n"] * 2

    async def coroutine(task):
        await task.finish(plain(task))

    function = {"async": coroutine, "plain": plain, "lambda": lambda task: coroutine(task)}[kind]
    if face == "async":
        await pages.run(function)
    else:
        app.sync.tasks("crawl", attempts=2).run(function)
    assert Counter(calls) == Counter(map(str, [*range(60), 7]))
    assert await pages.counts() == (0, 0, 59, 1)
    assert (await pages.get(21)).result == 42


def test_a_blocking_run_uses_as_many_threads_as_its_concurrency(app):
    pages, together, threads = app.sync.tasks("crawl"), threading.Barrier(4, timeout=30), set()
    pages.add_many(range(12))
    pages.run(lambda _: (threads.add(threading.get_ident()), together.wait()), concurrency=4)
    assert (len(threads), pages.counts().finished) == (4, 12)


async def test_a_cancelled_run_gives_its_tasks_back(app):
    pages, started = await filled(app, 9, attempts=1), []

    async def endless(task):
        started.append(task.id)
        await asyncio.Event().wait()

    running = asyncio.create_task(pages.run(endless, concurrency=3))
    await until(lambda: len(started) == 3)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (await pages.counts(), started) == ((9, 0, 0, 0), ["0", "1", "2"])


async def test_killed_scripts_start_again_and_finish_each_task(app, deployment):
    pages = await filled(app, 300, attempts=1)
    deployment.define("""
        def work(task):
            if task.data["n"] >= 150 and not is_open("again"):
                mark("stuck")
                threading.Event().wait()
            mark("ran", id=task.id)

        app.sync.tasks("crawl", attempts=1).run(work, concurrency=5)
    """)
    scripts = [deployment.python("jobs.py", lock_lifetime=3) for _ in range(2)]
    await until(lambda: len(deployment.marks("stuck")) == 10)
    for script in scripts:
        script.kill()
        script.wait()
    deployment.open("again")
    scripts = [deployment.python("jobs.py", lock_lifetime=3) for _ in range(2)]
    assert [await exit_code(script) for script in scripts] == [0, 0]
    assert await pages.counts() == (0, 0, 300, 0)
    assert {mark["id"] for mark in deployment.marks("ran")} == set(map(str, range(300)))


async def test_of_two_settlements_at_once_only_the_stored_one_returns(app):
    pages = app.tasks("list")
    await pages.add("a")
    task = await pages.take()
    first, second = await asyncio.gather(task.finish(1), task.fail("x"), return_exceptions=True)
    assert (first, type(second), (await pages.get("a")).result) == (None, LockLost, 1)


async def test_a_generator_is_refused_as_a_function(app):
    def lazy(task):
        yield

    with pytest.raises(InvalidArguments, match="generator"):
        await app.tasks("list").run(lazy)
    with pytest.raises(InvalidArguments, match="generator"):
        app.exclusive("lock")(contextlib.contextmanager(lazy))


async def test_cancelling_run_stops_a_coroutine_that_a_lambda_returned(app):
    pages, began = app.tasks("list"), asyncio.Event()

    async def endless():
        began.set()
        await asyncio.Event().wait()

    await pages.add("a")
    running = asyncio.create_task(pages.run(lambda task: endless()))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    assert (await pages.counts()).pending == 1


async def test_a_cancelled_take_leaves_no_task_locked(app):
    pages, held = app.tasks("list"), []
    await pages.add_many(range(40))
    for steps in range(0, 400, 10):
        taking = asyncio.create_task(pages.take())
        for _ in range(steps):
            await asyncio.sleep(0)
        taking.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            held.append(await taking)
    assert (await pages.counts()).running == len(held)


async def test_a_cancelled_task_does_not_expire(app, db):
    await app.tasks("list").add("a")
    assert await app.cancel(name="list") == 1
    assert "expiresAt" not in db.jobs.find_one()


async def test_closing_the_app_costs_no_lock_that_is_held(app, db):
    async with app.lock("held"):
        await app.close()
    assert db.jobs_locks.count_documents({}) == 0


async def test_run_goes_past_a_pending_task_that_a_transaction_holds(app, db):
    pages = await filled(app, 50)
    with held(db, {"key": "0"}):
        running = asyncio.create_task(pages.run(lambda _: None))
        await until(lambda: app.sync.count(state="succeeded") == 49)
    await running
    assert await pages.counts() == (0, 0, 50, 0)


async def test_run_goes_past_an_outcome_that_a_transaction_holds(app, db):
    pages, gate, calls = await filled(app, 50), asyncio.Event(), []

    async def work(task):
        calls.append(task.id)
        await gate.wait()

    running = asyncio.create_task(pages.run(work, concurrency=5))
    await until(lambda: len(calls) == 5)
    with held(db, {"key": "0"}):
        gate.set()
        await until(lambda: app.sync.count(state="succeeded") == 49)
    await running
    assert (await pages.counts(), len(calls)) == ((0, 0, 50, 0), 50)


async def test_take_goes_past_a_held_task_and_does_not_say_that_none_is_left(app, db):
    pages = await filled(app, 2)
    with held(db, {"key": "0"}):
        assert (await pages.take()).id == "1"
        with pytest.raises(Unavailable, match="transaction"):
            await pages.take()
    assert (await pages.take()).id == "0"


async def test_a_held_task_does_not_stop_the_rescue_of_another(app, db):
    pages = await filled(app, 2)
    assert [(await pages.take()).id for _ in range(2)] == ["0", "1"]
    app.clock.advance(LIFETIME)
    with held(db, {"key": "0"}):
        assert (await pages.take()).id == "1"


async def test_run_gives_back_a_lock_that_it_could_not_confirm(make_app, replica_set, mongo):
    app = make_app(f"mongodb://127.0.0.1:{replica_set.port}/?appName=faulty&retryWrites=false")
    pages = await filled(app, 5)
    lost = {"writeConcernError": {"code": 64, "errmsg": "waiting for replication timed out"}}
    with failing(mongo, ["update"], {"times": 3}, **lost):
        running = asyncio.create_task(pages.run(lambda _: None))
        await until(lambda: running.done())
    assert await pages.counts() == (0, 0, 5, 0)


@pytest.mark.parametrize("face", ["async", "thread", "blocking"])
async def test_a_task_that_is_edited_while_prefetched_does_not_start(app, db, face):
    pages, ran, disabled = await filled(app, 300), [], []

    def plain(task):
        ran.append(task.id)
        following = {"key": str(task.data["n"] + 1), "state": "running"}
        if not disabled and len(ran) % 10 == 0 and (job := db.jobs.find_one(following)):
            assert app.sync.disable(id=str(job["_id"])) == 1
            disabled.append(job["key"])
            time.sleep(0.01)  # Edits are not looked for between calls that follow at once.

    async def coroutine(task):
        plain(task)

    if face == "blocking":
        app.sync.tasks("crawl").run(plain, concurrency=1)
    else:
        await pages.run(plain if face == "thread" else coroutine, concurrency=1)
    assert (set(disabled) & set(ran), len(ran)) == (set(), 299)


async def test_a_prefetched_task_does_not_start_on_a_lock_that_has_expired(app, deployment):
    pages = await filled(app, 300)
    deployment.define("""
        import ctypes, sys, pymongo

        client = pymongo.MongoClient(app.settings.mongo_url.get_secret_value())
        jobs, expired = client[app.settings.database_name].jobs, {}

        def token(n):
            return (jobs.find_one({"key": str(n)}) or {}).get("lockToken")

        def work(task):
            n = task.data["n"]
            if n in expired:
                mark("started", same_lock=token(n) == expired[n])
            elif not expired and n % 10 == 9 and token(n + 1):
                expired[n + 1] = token(n + 1)
                ctypes.PyDLL(None).sleep(1)  # This keeps the GIL, so no lock is renewed.

        sys.setswitchinterval(5)  # The heartbeat must not be the first to notice the expiry.
        app.sync.tasks("crawl").run(work, concurrency=1)
    """)
    assert await exit_code(deployment.python("jobs.py", lock_lifetime=1)) == 0
    assert [mark["same_lock"] for mark in deployment.marks("started")] == [False]
    assert await pages.counts() == (0, 0, 300, 0)
