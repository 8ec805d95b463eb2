from datetime import timedelta

import pytest

from scheduler import Retry, current_job


@pytest.fixture
def calls():
    return []


@pytest.fixture
def report(app, calls):
    """Its first pass fails after the wait."""

    @app.job
    async def report():
        job = current_job()
        await job.step("first", calls.append, "first")
        await job.sleep("1 hour")
        if "failed" not in calls:
            calls.append("failed")
            raise ConnectionError
        await job.step("last", calls.append, "last")

    return report


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("retry", [1, Retry(2, delay="5 hours")], ids=["failed", "retrying"])
async def test_a_failed_tick_goes_on_or_begins_anew(app, run, report, calls, retry, restart):
    job = await report.options(retry=retry).every("1 day")
    await run(days=1)
    await run(hours=1)
    assert await app.retry(id=job.id, restart=restart) == 1
    await run()
    assert calls[2:] == ["first" if restart else "last"]
    await run(hours=1)
    assert calls[-1] == "last"


async def test_a_trigger_follows_a_tick_that_waits(app, run, report, calls):
    calls.append("failed")
    job = await report.every("1 day")
    await run(days=1)
    await app.trigger(id=job.id)
    await run()
    assert calls[1:] == ["first"]
    await run(hours=1)
    assert calls[1:] == ["first", "last", "first"]


@pytest.mark.parametrize("again", [{"every": "2 days"}, {"times": 5}, {}], ids=str)
async def test_a_tick_that_waits_goes_on_when_it_is_declared_again(app, run, report, calls, again):
    calls.append("failed")
    await report.every("1 day")
    await run(days=1)
    times = {key: value for key, value in again.items() if key == "times"}
    await report.options(**times).every(again.get("every", "1 day"))
    await run(hours=1)
    assert calls[1:] == ["first", "last"]
    await run(days=2)
    assert calls[1:] == ["first", "last", "first"]


async def test_a_disabled_tick_that_is_dropped_leaves_no_wait_behind(app, run, report, calls):
    job = await report.options(retry=Retry(2, delay="5 hours")).every("1 day")
    await run(days=1)
    await run(hours=1)
    await app.disable(id=job.id)
    await report.every("2 days")
    await app.enable(id=job.id)
    await run(days=2)
    assert calls == ["first", "failed", "first"]


async def test_a_tick_that_waits_is_finished_after_its_schedule_is_retired(make_app, calls):
    async def report():
        await current_job().sleep("90 minutes")
        await current_job().step("last", calls.append, "last")

    old, new = make_app(), make_app()
    old.job(every="1 day", run_now=True)(report)
    new.job(report)
    async with old.worker() as worker:
        await worker.drain()
    for later in (0, 1, 1):
        new.clock.advance(timedelta(hours=later))
        async with new.worker() as worker:
            await worker.drain()
    assert (calls, (await new.get(name="report")).state) == (["last"], "succeeded")
