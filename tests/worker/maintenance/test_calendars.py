"""Skipped dates, business days, rules and zones, with a worker. 1 January 2100 is a Friday."""

from datetime import UTC, date, datetime, timedelta

import pytest

from scheduler import current_job
from tests.support.waiting import drain

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def at(month, day, hour=9):
    return datetime(2100, month, day, hour, tzinfo=UTC)


def go_to(app, moment):
    app.clock.advance(moment - app.clock.now())


def define(app, **options):
    ticks = []
    app.job("tick", **options)(lambda **_: ticks.append(current_job().scheduled_at))
    return ticks


async def next_run(app):
    return (await app.get(name="tick")).next_run_at


async def follow(app, count):
    async with app.worker() as worker:
        for _ in range(count):
            go_to(app, await next_run(app))
            await worker.drain()


@pytest.fixture
def ticks(app):
    go_to(app, at(1, 1, 0))
    return define(app)


async def test_skipped_dates_are_days_in_the_schedules_zone(app, ticks):
    days = ["weekend", date(2100, 1, 4), "2100-01-06"]
    job = await app.every("day at 8am", "tick", timezone="Asia/Tokyo", skip_days=days)
    assert job.options["skip_days"] == ["saturday", "sunday", "2100-01-04", "2100-01-06"]
    assert (await app.later_runs([job]))[job.id][:2] == [at(1, 6, 23), at(1, 7, 23)]
    await follow(app, 2)
    assert ticks == [at(1, 4, 23), at(1, 6, 23)]


async def test_years_of_skipped_dates_do_not_end_a_schedule(app, ticks):
    closed = [date(2100, 1, 1) + n * DAY for n in range(800)]
    job = await app.every("day at 9am", "tick", skip_days=closed)
    assert job.next_run_at == at(1, 1) + 800 * DAY


@pytest.mark.parametrize("by_update", [False, True])
async def test_new_skipped_days_keep_the_phase_the_count_and_each_missed_tick(
    app, ticks, by_update
):
    options = {"start": "in 9 hours", "times": 4, "missed": "all"}

    async def skip(days):
        if by_update:
            await app.update({"skip_days": days}, name="tick")
        else:
            await app.every("2 days", "tick", skip_days=days, **options)

    first = (await app.every("2 days", "tick", **options)).next_run_at
    await follow(app, 1)
    await skip(["2100-01-03"])
    assert await next_run(app) == first + 4 * DAY
    await skip(["2100-01-07"])
    assert await next_run(app) == first + 2 * DAY
    go_to(app, at(1, 6))
    await skip(["2100-01-07", "saturday"])
    go_to(app, at(2, 1))
    await drain(app)
    assert ticks == [first + n * DAY for n in (0, 2, 4, 10)]
    await skip(["2101-01-01"])
    assert (await app.get(name="tick")).state == "succeeded"


async def test_a_deploy_with_new_holidays_keeps_the_phase(make_app):
    old, new = make_app(), make_app()
    define(old, every="2 days", skip_days="2100-01-03")
    define(new, every="2 days", skip_days="2100-01-05")
    go_to(old, at(1, 1))
    await drain(old)
    planned = await next_run(old)
    go_to(new, at(1, 2))
    await drain(new)
    assert (planned.day, await next_run(new)) == (5, planned - 2 * DAY)


async def test_only_a_schedule_with_dates_needs_a_newer_worker(app, db, ticks):
    formats = []
    for days in ("2100-01-03", "weekend"):
        await app.every_many("1 day", "tick", [("k", {})], skip_days=days)
        formats.append(db.jobs.find_one()["v"])
    await app.update({"skip_days": "2100-01-03"}, name="tick")
    assert [*formats, db.jobs.find_one()["v"]] == [4, 1, 4]


async def test_a_workflow_keeps_the_format_of_its_schedule(app, db):
    @app.job(every="1 day", run_now=True, skip_days="2100-01-03")
    async def tick():
        await current_job().step("one", lambda: 1)

    await drain(app)
    stored = db.jobs.find_one()
    assert (len(stored["passes"]), stored["v"]) == (1, 4)
