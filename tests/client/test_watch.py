import asyncio
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import InvalidArguments, JobCancelled, JobFailed, Stats, current_job
from tests.support.profiler import profiled
from tests.support.waiting import drain, until


async def test_watch_follows_a_job_to_its_end_on_a_standalone_server(make_app, standalone):
    app, seen = make_app(standalone.url), []

    @app.job
    async def export():
        for percent in (30, 60):
            current_job().progress(percent)
            await until(lambda: seen[-1][1] == percent)  # noqa: B023

    job = await export.now()
    changes = app.watch(job.id)
    seen.append(((await anext(changes)).state, None))
    async with app.worker():
        async for job in changes:
            seen.append((job.state, job.progress))
    assert seen[0] == ("queued", None)
    assert seen[-3:] == [("running", 30), ("running", 60), ("succeeded", 60)]


async def test_result_returns_or_raises_how_the_job_ended(app):
    divide = app.job("divide")(lambda n: 6 // n)
    good, bad, cancelled = [await divide.now(n) for n in (2, 0, 1)]
    with pytest.raises(TimeoutError, match="still queued"):
        await app.result(good.id, timeout=0)
    await app.cancel(id=cancelled)
    await drain(app)
    assert await app.result(good, timeout=0) == app.sync.result(good.id) == 3
    with pytest.raises(JobFailed, match="ZeroDivisionError"):
        await app.result(bad.id)
    with pytest.raises(JobCancelled):
        await app.result(cancelled.id)
    with pytest.raises(InvalidArguments, match="no job"):
        await app.result(ObjectId())


async def test_a_watch_ends_when_its_job_is_removed(app):
    changes = app.watch(await app.now("a"))
    await app.remove(id=await anext(changes))
    assert [job async for job in changes] == []


async def test_a_thousand_watchers_share_their_reads(app, db):
    watches = [app.watch(job_id) for job_id in await app.push("a", [{}] * 1000)]
    with profiled(db) as profile:
        await asyncio.gather(*map(anext, watches))
    assert 0 < profile.count_documents({"op": "query"}) < 20
    await app.cancel(name="a")
    assert {job.state for job in await asyncio.gather(*map(anext, watches))} == {"cancelled"}
    for watch in watches:
        await watch.aclose()


async def test_stats_count_by_name_and_state_and_find_the_oldest_due_job(app):
    await app.schedule(timedelta(hours=-1), "a", priority="high")
    await app.schedule(timedelta(hours=-5), "a", priority="low")
    await app.schedule(timedelta(hours=-2), "a", priority="lowest")
    await app.disable(id=await app.schedule(timedelta(hours=-9), "a"))
    await app.schedule("in 1 hour", "b")
    await app.cancel(id=await app.now("b"))
    stats = await app.stats()
    assert stats["b"] == Stats(queued=1, cancelled=1)
    assert (stats["a"].queued, stats["a"].to_dict()["oldest_due_age"] // 3600) == (4, 5)
