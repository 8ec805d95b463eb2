import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta

from scheduler import current_job
from tests.support.waiting import drain, reaches

HOUR = timedelta(hours=1)


def ticker(app, **options):
    ticks = []
    app.job("tick", **options)(lambda **_: ticks.append(current_job().scheduled_at))
    return ticks


async def test_an_interval_runs_once_per_tick_on_any_number_of_workers(make_app):
    apps = [make_app() for _ in range(3)]
    ticks = [ticker(app, every="1 hour") for app in apps]
    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(app.worker()) for app in apps]
        first = (await apps[0].get(name="tick")).next_run_at
        for _ in range(4):
            for app in apps:
                app.clock.advance(HOUR)
            await asyncio.gather(*(worker.drain() for worker in workers))
    assert sorted(tick for some in ticks for tick in some) == [first + HOUR * n for n in range(4)]
    assert await apps[0].count(name="tick") == 1


async def test_a_cron_line_ticks_in_its_zone(app):
    ticks = ticker(app)
    job = await app.every("30 9 * * *", "tick", timezone="Asia/Kolkata")
    assert (job.next_run_at.hour, job.next_run_at.minute) == (4, 0)
    assert (job.every, job.timezone) == ("30 9 * * *", "Asia/Kolkata")
    app.clock.advance(job.next_run_at - app.clock.now())
    await drain(app)
    assert ticks == [job.next_run_at]
    assert (await app.get(job.id)).next_run_at == job.next_run_at + 24 * HOUR


async def test_many_callers_declaring_at_once_make_one_document(make_app):
    jobs = await asyncio.gather(*(make_app().every("1 hour", "tick", key="k") for _ in range(10)))
    assert len({job.id for job in jobs}) == 1
    assert sum(job.created for job in jobs) == 1


async def test_repeating_the_call_changes_nothing_and_a_changed_call_edits(app, db):
    first = await app.every("1 hour", "tick", {"n": 1})
    before = db.jobs.find_one()
    app.clock.advance(HOUR / 2)
    await app.every("1 hour", "tick", {"n": 1})
    assert db.jobs.find_one() == before
    changed = await app.every("1 hour", "tick", {"n": 2}, priority="high")
    assert (changed.data, changed.priority) == ({"n": 2}, 10)
    assert changed.next_run_at == first.next_run_at
    retimed = await app.every("2 hours", "tick", {"n": 2})
    assert retimed.id == first.id
    assert retimed.next_run_at >= first.next_run_at + 1.5 * HOUR


async def test_every_starts_a_cancelled_schedule_again(app):
    ticks = ticker(app)
    job = await app.every("1 hour", "tick")
    assert await app.cancel(name="tick") == 1
    app.clock.advance(HOUR)
    await drain(app)
    assert (await app.every("1 hour", "tick")).id == job.id
    await reaches(app, job, "queued")
    app.clock.advance(HOUR)
    await drain(app)
    assert len(ticks) == 1
