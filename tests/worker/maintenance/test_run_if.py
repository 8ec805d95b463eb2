"""`run_if`, and what users see of a child: its progress and its events."""

import asyncio
from contextlib import aclosing

import pytest

from scheduler import InvalidArguments
from tests.support.profiler import profiled
from tests.support.waiting import drain, until


@pytest.fixture
def item(app):
    @app.job
    async def item(fails: bool = False):
        if fails:
            raise ValueError("no")

    return item


@pytest.fixture
def events(app):
    seen = []

    async def note(event):
        seen.append((event.type, event.job.id))

    app.on("failed")(note)
    app.on("cancelled")(note)
    return seen


async def test_each_run_if_decides_by_how_the_parents_ended(app, item):
    good, bad = await item.now(), await item.now(True)
    cancelled, removed = [await item.schedule("in 1 hour") for _ in range(2)]
    expected = {}
    for parents in ([], [good], [bad], [good, bad], [good, cancelled], [removed]):
        fine = parents in ([], [good])
        for run_if, state in [
            ("succeeded", "succeeded" if fine else "failed"),
            ("ended", "succeeded"),
            ("failed", "cancelled" if fine else "succeeded"),
        ]:
            child = item.options(run_if=run_if).options(after=parents)
            expected |= dict.fromkeys([(await child.now()).id, *await child.push([{}])], state)
    await app.cancel(id=cancelled.id)
    await app.remove(id=removed.id)
    await drain(app)
    assert {job.id: job.state async for job in app.jobs() if job.id in expected} == expected


async def test_a_child_waits_again_for_a_parent_that_is_retried(app, item):
    first, second = await item.now(), await item.now()
    child = await item.options(after=[first, second], run_if="ended").now()
    await app.cancel(id=first.id)
    await app.retry(id=first.id)
    await app.cancel(id=second.id)
    assert (await app.get(child)).state == "waiting"
    await app.cancel(id=first.id)
    assert (await app.get(child)).state == "queued"


async def test_a_child_that_is_not_needed_expires_and_stays_cancelled_if_retried(app, db, item):
    child = await item.options(after=await item.now(), run_if="failed").now()
    await drain(app)
    assert await app.retry(id=child.id) == 1
    assert (await app.get(child)).state == "cancelled"
    assert db.jobs.count_documents({"state": "cancelled", "expiresAt": {"$type": "date"}}) == 1


async def test_a_wrong_run_if_is_refused(app, item):
    with pytest.raises(InvalidArguments, match="run_if needs after"):
        await item.options(run_if="ended").now()
    with pytest.raises(InvalidArguments, match=r"run_if is .* not 'always'"):
        await item.options(after=[], run_if="always").push([{}])
    with pytest.raises(InvalidArguments, match="run_if"):
        await item.options(run_if="ended").every("1 hour")
    assert await app.count() == 0


async def test_a_parent_that_fails_makes_a_callback_read_its_parents_only_rarely(app, db, item):
    parents = await item.push([{}] * 100)
    child = await item.options(after=parents, run_if="ended").now()
    with profiled(db) as profile:
        for parent in parents:
            await app.cancel(id=parent)
    assert (await app.get(child)).state == "queued"
    assert 1 <= profile.count_documents({"command.projection.awaited": 1}) < 30


async def test_every_read_gives_the_share_of_parents_that_have_ended(app, item):
    parents = await item.push([{}] * 4)
    child = await item.options(after=parents, run_if="ended", key="k").now()
    grandchild = await item.options(after=child).now()
    async with aclosing(app.watch(child)) as watch, asyncio.timeout(20):
        assert (child.progress, (await anext(watch)).progress) == (0, 0)
        await app.cancel(id=parents[0])
        assert (await anext(watch)).progress == 25
    reads = [
        await app.get(child),
        await anext(app.jobs(id=child.id)),
        (await app.page(id=child.id, brief=True)).jobs[0],
        await anext(app.parents(grandchild)),
        await item.options(key="k").now(),
    ]
    assert [job.progress for job in reads] == [25] * 5


async def test_a_job_that_its_parents_end_fires_one_event_among_workers(app, item, events, caplog):
    good, bad = await item.now(), await item.now(True)
    failed = await item.options(after=bad).push([{}] * 30)
    failed += await item.options(after=failed).push([{}])
    unneeded = await item.options(after=good, run_if="failed").now()
    expected = [("cancelled", unneeded.id), *(("failed", id) for id in [bad.id, *failed])]
    async with app.worker(), app.worker(), app.worker() as worker:
        await until(lambda: len(events) >= len(expected))
        await worker.drain()
    assert sorted(events) == expected
    assert caplog.text.count(f"Failed without a run: It depends on job {bad.id}") == 31


async def test_a_worker_fires_the_event_of_a_job_that_a_call_has_failed(app, item, events):
    parent, retried = await item.now(), await item.now()
    child = await item.options(after=parent).now()
    await item.options(after=retried).now()
    await app.cancel(state="queued")
    await app.retry(id=retried.id)
    late = await item.options(after=parent).now()
    await drain(app)
    await drain(app)
    assert sorted(events) == [("failed", child.id), ("failed", late.id)]
