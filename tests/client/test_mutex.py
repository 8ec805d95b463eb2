import asyncio
import inspect
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pymongo
import pytest
from motor.motor_asyncio import AsyncIOMotorClient

from scheduler import (
    InvalidArguments,
    InvalidSchedule,
    LockBusy,
    LockLost,
    Scheduler,
    SchedulerError,
    Unavailable,
)
from tests.support.faults import failing
from tests.support.processes import exit_code
from tests.support.waiting import PATIENCE, drain, until

LOST_REPLY = {"writeConcernError": {"code": 64, "errmsg": "The reply was lost"}}


@pytest.fixture
def make_faulty(make_app, replica_set):
    return lambda **settings: make_app(f"{replica_set.url}/?appName=faulty", **settings)


def is_free(app, name="a"):
    try:
        with app.sync.lock(name):
            return True
    except LockBusy:
        return False


async def hold(app, entered, seen):
    async with app.lock("a") as lock:
        try:
            entered.set()
            await asyncio.Event().wait()
        finally:
            seen.update(lost=lock.lost, at=app.clock.now())


async def holder(app):
    entered, seen = asyncio.Event(), {}
    task = asyncio.create_task(hold(app, entered, seen))
    await entered.wait()
    return task, seen


async def test_a_lock_keeps_others_out_until_its_block_ends(app, make_app, db):
    other = make_app()
    async with app.lock("a") as lock:
        assert (is_free(other), is_free(app), is_free(other, "b")) == (False, False, True)
        assert lock.lost is False
    assert lock.lost is False
    assert db.jobs_locks.count_documents({}) == 0


async def test_an_error_or_a_cancellation_frees_the_lock_and_passes_through(app):
    with pytest.raises(KeyError), app.sync.lock("a"):
        raise KeyError
    task, _ = await holder(app)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert is_free(app)


async def test_a_waiter_gives_up_only_after_its_wait(app):
    async with app.lock("a"):
        began = time.monotonic()
        with pytest.raises(LockBusy, match=r"'a' is held by another after 0\.2 s"):
            await app.lock("a", wait="200 ms").__aenter__()
        assert time.monotonic() - began >= 0.2


async def test_processes_threads_and_tasks_take_turns(deployment):
    deployment.define("""
        def count():
            with open("count", "x"):  # Fails if another is inside.
                mark("turn")
                time.sleep(0.002)
            os.remove("count")

        async def tasks():
            async def turns():
                for _ in range(10):
                    async with app.lock("a", wait=60):
                        count()
            await asyncio.gather(turns(), turns())

        guarded = app.sync.exclusive("a", wait=60)(count)
        threading.Thread(target=lambda: [guarded() for _ in range(10)]).start()
        asyncio.run(tasks())
    """)
    for process in [deployment.python("jobs.py") for _ in range(3)]:
        assert await exit_code(process) == 0
    assert len(deployment.marks("turn")) == 90


@pytest.mark.parametrize("kind", [pymongo.AsyncMongoClient, AsyncIOMotorClient])
async def test_a_lock_on_a_given_database_outlasts_its_lifetime(kind, replica_set, db, app):
    client = kind(replica_set.url)
    async with Scheduler(client[db.name], lock_lifetime=1.5).lock("a"):
        expiry = db.jobs_locks.find_one()["lockExpiresAt"]
        await until(lambda: app.clock.now() > expiry)
        assert not is_free(app)
    assert is_free(app)
    if closing := client.close():
        await closing


async def test_a_holder_that_blocks_the_event_loop_keeps_its_lock(app, make_app):
    async with make_app(lock_lifetime=1.5).lock("a"):
        with pytest.raises(LockBusy), app.sync.lock("a", wait=2):
            pass


HOLDER = """
    try:
        with app.sync.lock("a") as lock:
            mark("held")
            while not lock.lost:
                time.sleep(0.01)
    except LockLost:
        mark("told")
"""


async def test_a_killed_holders_lock_is_free_after_its_lifetime(deployment, app):
    deployment.define(HOLDER)
    process = deployment.python("jobs.py")
    await until(lambda: deployment.marks("held"))
    process.kill()
    process.wait()
    assert not is_free(app)
    app.clock.advance(timedelta(seconds=61))
    assert is_free(app)


async def test_a_frozen_holder_is_told_and_does_not_free_its_successor(deployment, app):
    deployment.define(HOLDER)
    process = deployment.python("jobs.py", lock_lifetime=1.5)
    await until(lambda: deployment.marks("held"))
    process.send_signal(signal.SIGSTOP)
    async with app.lock("a", wait=PATIENCE):
        process.send_signal(signal.SIGCONT)
        assert await exit_code(process) == 0
        assert deployment.marks("told")
        assert not is_free(app)


async def test_a_forked_child_does_not_free_its_parents_lock(deployment):
    deployment.define("""
        with app.sync.lock("a"):
            if child := os.fork():
                os.waitpid(child, 0)
                app.sync.exclusive("a")(mark)("entered")
        os._exit(0)
    """)
    assert await exit_code(deployment.python("jobs.py")) == 0
    assert not deployment.marks("entered")


async def test_a_holder_that_cannot_renew_is_interrupted_before_expiry(make_faulty, mongo, db):
    task, seen = await holder(make_faulty(lock_lifetime=3))
    with failing(mongo, ["update", "delete"], "alwaysOn", errorCode=50):
        with pytest.raises(LockLost):
            await task
        assert seen["lost"] is True
        assert seen["at"] < db.jobs_locks.find_one()["lockExpiresAt"]
    assert task.cancelling() == 0


async def test_a_block_that_swallows_the_interruption_still_raises(app, db):
    async def stubborn():
        async with app.lock("a"):
            db.jobs_locks.delete_many({})
            with pytest.raises(asyncio.CancelledError):
                await asyncio.Event().wait()

    with pytest.raises(LockLost):
        await stubborn()
    assert asyncio.current_task().cancelling() == 0


def test_a_loss_that_only_the_release_discovers_is_raised(app, db):
    with pytest.raises(LockLost), app.sync.lock("a") as lock:
        db.jobs_locks.update_one({}, {"$set": {"lockToken": "another"}})
    assert lock.lost is True
    assert not is_free(app)


@pytest.mark.parametrize("command", ["findAndModify", "delete"])
def test_a_lost_reply_neither_strands_nor_doubles_the_lock(command, make_faulty, mongo, app):
    with failing(mongo, [command], {"times": 2}, **LOST_REPLY), make_faulty().sync.lock("a"):
        assert not is_free(app)
    assert is_free(app)


def test_a_caller_that_never_hears_back_leaves_the_lock_free(make_faulty, mongo, app):
    faulty = make_faulty(operation_timeout=1)
    with (
        failing(mongo, ["findAndModify"], "alwaysOn", **LOST_REPLY),
        pytest.raises(Unavailable, match="reply was lost"),
        faulty.sync.lock("a"),
    ):
        pass
    assert is_free(app)


async def test_a_caller_cancelled_during_its_write_leaves_the_lock_free(make_faulty, mongo, db):
    def writing():
        query = {"appName": "faulty", "command.findAndModify": "jobs_locks"}
        return mongo.admin.command({"currentOp": 1, **query})["inprog"]

    with failing(mongo, ["findAndModify"], {"times": 1}, blockConnection=True, blockTimeMS=400):
        task = asyncio.create_task(make_faulty().lock("a").__aenter__())
        await until(writing)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await until(lambda: not writing())
    assert "jobs_locks" in db.list_collection_names()
    assert db.jobs_locks.count_documents({}) == 0


def test_a_lock_object_serves_one_block_at_a_time(app):
    lock = app.sync.lock("a")
    for _ in range(2):
        with lock, ThreadPoolExecutor() as pool, pytest.raises(SchedulerError, match="again"):
            pool.submit(lock.__enter__).result()


@pytest.mark.parametrize("face", ["async", "sync"])
async def test_exclusive_skips_a_call_while_the_lock_is_busy(app, face):
    exclusive = (app if face == "async" else app.sync).exclusive("a")

    @exclusive
    async def awaited(n):
        return n, is_free(app)

    plain = exclusive(lambda n: (n, is_free(app)))
    assert (await awaited(1), plain(2)) == ((1, False), (2, False))
    async with app.lock("a"):
        assert (await awaited(1), plain(2)) == (None, None)


async def test_exclusive_does_not_hide_a_busy_lock_inside_the_function(app):
    @app.exclusive("a")
    async def awaited():
        await app.lock("a").__aenter__()

    with pytest.raises(LockBusy):
        await awaited()
    with pytest.raises(LockBusy):
        app.exclusive("a")(app.sync.lock("a").__enter__)()


async def test_exclusive_under_a_job_keeps_its_name_and_signature(app):
    @app.job
    @app.exclusive("a")
    async def double(n: int, by: int = 2):
        return n * by

    @app.job
    @app.exclusive("b")
    def negate(n: int):
        return -n

    assert list(inspect.signature(double).parameters) == ["n", "by"]
    with pytest.raises(InvalidArguments, match="n is missing"):
        await app.now("double")
    jobs = [await double.now(n="4"), await negate.now(n=4)]
    await drain(app)
    assert [(await app.get(job.id)).result for job in jobs] == [8, -4]


def test_a_use_that_would_lock_nothing_is_refused(app):
    async def hidden(): ...

    with pytest.raises(InvalidArguments, match=r"below @app\.job"):
        app.exclusive("a")(app.job(hidden))
    with pytest.raises(InvalidArguments, match="generator"):
        app.exclusive("a")(lambda: (yield))
    with pytest.raises(InvalidArguments, match="directly above"):
        app.exclusive("a")(lambda: hidden())()
    with pytest.raises(InvalidArguments, match="Give the lock a name"):
        app.exclusive(hidden)


def test_a_bad_name_or_wait_is_refused(app):
    for make in (app.lock, app.sync.lock, app.exclusive):
        for name in ("", None, {"$ne": ""}, "x" * 1001):
            with pytest.raises(InvalidArguments, match="lock's name"):
                make(name)
        with pytest.raises(InvalidSchedule, match="negative"):
            make("a", wait=-1)
