"""A call with a timeout of its own keeps to it when MongoDB does not answer."""

import asyncio

import pytest

from scheduler import Unavailable
from tests.support.faults import failing
from tests.worker.test_outages import faulty

# With this operation timeout, a call that ignores its own timeout fails the test's limit.
NEVER = "1 hour"


@pytest.mark.parametrize("used_before", [False, True])
async def test_result_and_lock_keep_to_their_timeouts_in_an_outage(
    make_app, own_mongod, used_before
):
    job = await make_app(own_mongod.url).now("work")
    app = make_app(own_mongod.url, operation_timeout=NEVER)

    async def enter():
        async with app.lock("a", wait=1):
            pass

    if used_before:
        await enter()
        app.sync.count()
    own_mongod.kill()
    calls = [app.result(job, 1), app.result(job, 1), asyncio.to_thread(app.sync.result, job, 1)]
    async with asyncio.timeout(8):
        errors = await asyncio.gather(*calls, enter(), return_exceptions=True)
    assert [isinstance(error, Unavailable) for error in errors] == [True] * 4


async def test_one_callers_timeout_does_not_end_anothers_wait(make_app, replica_set, mongo, app):
    job = await app.job("work")(lambda: 7).now()
    waiter = make_app(faulty(replica_set))
    await waiter.count()
    with failing(mongo, ["find"], {"times": 1}, blockConnection=True, blockTimeMS=1500):
        hurried = asyncio.create_task(waiter.result(job, 1))
        await asyncio.sleep(0)
        patient = asyncio.create_task(waiter.result(job))
        with pytest.raises(Unavailable):
            await hurried
    async with app.worker():
        assert await patient == 7


async def test_a_timeout_on_a_healthy_server_is_no_outage(app):
    with pytest.raises(TimeoutError, match="still queued after 1 s"):
        await app.result(await app.now("work"), 1)
