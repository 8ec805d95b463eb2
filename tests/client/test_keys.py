import asyncio
from datetime import timedelta

import pytest

from scheduler import Debounce, InvalidArguments
from tests.support.processes import exit_code
from tests.support.waiting import drain, until

SECOND = timedelta(seconds=1)


@pytest.fixture
def runs(app):
    seen = []

    @app.job
    async def index(n: int = 0):
        seen.append(n)

    return seen


async def test_twenty_processes_scheduling_one_key_at_once_get_one_job(app, deployment):
    deployment.define("""
        for _ in range(19):
            if not os.fork():
                break
        app.sync.count()
        mark("ready")
        while not is_open("gate"):
            time.sleep(0.001)
        for option in ({"unique": "k"}, {"key": "k"}, {"debounce": Debounce("k", 60)}):
            job = app.sync.now(*option, **option)
            mark("got", id=job.id, created=job.created)
    """)
    parent = deployment.python("jobs.py")
    await until(lambda: len(deployment.marks("ready")) == 20)
    deployment.open("gate")
    await until(lambda: len(deployment.marks("got")) == 60)
    assert await exit_code(parent) == 0
    assert {mark["id"] for mark in deployment.marks("got")} == {job.id async for job in app.jobs()}
    assert sum(mark["created"] for mark in deployment.marks("got")) == await app.count() == 3


async def test_a_unique_key_is_free_again_once_its_job_ends(app, runs):
    first = await app.now("index", {"n": 1}, unique="k")
    assert await app.now("index", {"n": 2}, unique="k") == first
    await drain(app)
    second = await app.now("index", {"n": 3}, unique="k")
    assert await app.get(name="index", key="k") == second
    await drain(app)
    assert (runs, await app.count(key="k")) == ([1, 3], 2)
    assert (await app.get(name="index", key="k")).id == second.id


async def test_a_key_scheduled_again_after_success_does_not_run_again(app, runs):
    for n in (1, 2):
        job = await app.now("index", {"n": n}, key="k")
        await drain(app)
    assert (runs, job.created, job.state) == ([1], False, "succeeded")


async def test_retry_takes_a_unique_key_back_for_one_job_only(app):
    for _ in range(3):
        last = await app.now("index", unique="k")
        await app.cancel(name="index")
    assert [await app.retry(name="index") for _ in range(2)] == [1, 0]
    assert (await app.now("index", unique="k")).id == last.id


async def call_at(app, seconds, debounce):
    """Make a debounced call at each of these seconds, with a worker that is always on time."""
    async with app.worker() as worker:
        for second in range(0, 200, 10):
            await worker.drain()
            if second in seconds:
                await app.now("index", {"n": second}, debounce=debounce)
                await worker.drain()
            app.clock.advance(10 * SECOND)


@pytest.mark.parametrize(
    ("options", "seconds", "ran"),
    [
        ({}, [0, 10, 30, 100], [30, 100]),
        ({"max_wait": 45}, [0, 10, 20, 30, 40, 50, 60], [40, 60]),
        ({"leading": True}, [0, 10, 20, 100], [0, 20, 100]),
    ],
)
async def test_calls_in_quick_succession_become_one_run_with_the_latest_data(
    app, runs, options, seconds, ran
):
    await call_at(app, seconds, Debounce("k", "28 seconds", **options))
    assert runs == ran


async def test_calls_after_max_wait_do_not_move_a_job_behind_later_ones(app, runs):
    debounce = Debounce("k", "20 seconds", max_wait="30 seconds")
    await app.now("index", {"n": 1}, debounce=debounce)
    app.clock.advance(40 * SECOND)  # No worker had a free slot.
    await app.now("index", {"n": 2})
    app.clock.advance(SECOND)
    await app.now("index", {"n": 3}, debounce=debounce)
    await drain(app)
    assert runs == [3, 2]


@pytest.mark.parametrize("fails", [False, True])
async def test_debounced_calls_during_a_run_cause_one_more_after_it(app, fails):
    gate, seen = asyncio.Event(), []

    @app.job
    async def index(n: int):
        seen.append(("start", n))
        await gate.wait()
        seen.append(("end", n))
        assert not fails

    call = index.options(debounce=Debounce("k", 0)).now
    await call(1)
    async with app.worker() as worker:
        await until(lambda: seen)
        await call(2)
        await call(3)
        gate.set()
        await worker.drain()
    assert seen == [("start", 1), ("end", 1), ("start", 3), ("end", 3)]


async def test_keys_that_cannot_apply_are_refused(app):
    for options in (
        {"unique": "a", "key": "b"},
        {"unique": ""},
        {"key": {"$ne": 1}},
        {"debounce": 5},
    ):
        with pytest.raises(InvalidArguments):
            await app.now("index", **options)
    with pytest.raises(InvalidArguments, match="Unknown option 'unique'"):
        await app.push("index", [{}], unique="a")
    assert await app.count() == 0


async def test_of_debounced_calls_in_flight_together_the_last_ones_data_stays(app):
    app.job("index")(lambda n: None)
    debounce = Debounce("k", "1 hour")
    await app.now("index", {"n": -1}, debounce=debounce)
    await asyncio.gather(*(app.now("index", {"n": n}, debounce=debounce) for n in range(30)))
    assert [job.data async for job in app.jobs()] == [{"n": 29}]
