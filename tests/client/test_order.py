import random
from datetime import UTC, datetime, timedelta

import pytest
from bson import ObjectId

from scheduler import InvalidArguments
from scheduler.store import listing

START = datetime(2100, 1, 1, tzinfo=UTC)


async def paged(app, **how):
    page = await app.page(**how)
    jobs = page.jobs
    while page.next_id:
        page = await app.page(after_id=page.next_id, **how)
        jobs += page.jobs
    return jobs


async def test_due_order_has_each_selected_job_once_in_either_direction(app, monkeypatch):
    monkeypatch.setattr(listing, "MAX_SCAN", 11)
    choose, parent = random.Random(1), await app.schedule(START, "a")
    for n in range(60):
        await app.schedule(
            START + timedelta(hours=choose.randrange(6)),
            choose.choice("abc"),
            {"odd": n % 2},
            priority=choose.choice([-100, 0, 7]),
            **({"after": parent} if n % 7 == 0 else {}),
        )
    await app.every("1 day", "a")
    added = await app.ids()
    await app.disable(id=added[1::5])
    await app.cancel(id=added[2::9])
    for selection in (
        {},
        {"name": ["a", "c"], "state": "queued"},
        {"state": ["cancelled", "queued"]},
        {"data": {"odd": 1}},
        {"disabled": True},
        {"disabled": False},
        {"recurring": True},
        {"id": added[::2]},
    ):
        due = {"state": ["waiting", "queued"]} | selection
        found = [job async for job in app.jobs(**due)]
        for reverse in (False, True):
            how = {"order": "due", "newest_first": reverse, **selection}
            jobs = [job async for job in app.jobs(**how)]
            assert sorted(jobs, key=lambda job: job.id) == found != []
            places = [(job.next_run_at, job.id) for job in jobs if job.next_run_at]
            assert places == sorted(places, reverse=reverse)
            assert await paged(app, limit=7, **how) == jobs


async def test_due_order_goes_on_after_a_job_that_was_removed(app):
    late = await app.schedule(START, "a")
    early = await app.push("a", [{}] * 450)
    assert [job.id async for job in app.jobs(order="due")] == [*early, late.id]
    assert [job async for job in app.jobs(order="due", after_id=early[-1])] == [late]
    page = await app.page(order="due", limit=2)
    await app.remove(id=early[1])
    assert (await app.page(order="due", after_id=page.next_id)).jobs[0].id == early[2]
    with pytest.raises(InvalidArguments, match="next_id"):
        await app.page(order="due", after_id=early[1])


@pytest.mark.parametrize("how", [{"order": "soon"}, {"after_id": f"{ObjectId()}_{'9' * 15}"}])
async def test_a_wrong_order_or_position_is_refused(app, how):
    with pytest.raises(InvalidArguments):
        await app.page(**how)


@pytest.mark.parametrize("order", ["added", "due"])
async def test_large_jobs_are_read_a_few_at_a_time(app, order):
    added = await app.push("a", [{"text": "x" * 3_000_000}] * 5)
    assert [job.id for job in (await app.page(limit=100, order=order)).jobs] == added[:2]
    assert [job.id for job in await paged(app, order=order)] == added
    assert len((await app.page(brief=True, order=order)).jobs) == 5
    jobs = app.jobs(order=order)
    await anext(jobs)
    await app.remove(id=added[2])  # It has not been read yet.
    assert [job.id async for job in jobs] == [added[1], *added[3:]]
