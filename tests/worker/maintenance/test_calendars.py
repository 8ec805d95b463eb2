"""Skipped dates, business days, rules and zones, with a worker. 1 January 2100 is a Friday."""

from datetime import UTC, date, datetime, timedelta

import pytest

from scheduler import InvalidSchedule, current_job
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


FIRST, LAST = (f"{which} business day of the month at 9am" for which in ("first", "last"))
RULE = "RRULE:FREQ=DAILY;INTERVAL=2;BYHOUR=9;BYMINUTE=0;BYSECOND=0"


async def test_a_business_day_moves_past_a_holiday(app, ticks):
    await app.every(FIRST, "tick", skip_days=["2100-01-01", "2100-02-01", "tuesday"])
    await follow(app, 3)
    assert ticks == [at(1, 4), at(2, 3), at(3, 1)]


@pytest.mark.parametrize(
    ("when", "before", "after", "changed_at", "expected"),
    [
        (LAST, [], ["2100-01-29"], at(1, 20), [at(1, 28), at(2, 26)]),
        (LAST, [], ["2100-01-29"], at(1, 28, 12), [at(2, 1), at(2, 26)]),
        (FIRST, ["2100-01-01"], [], at(1, 2), [at(1, 4), at(2, 1)]),
        (FIRST, [], ["2100-01-01"], at(1, 2), [at(1, 1), at(2, 1)]),
        (LAST, ["2100-01-29"], [], at(1, 28, 12), [at(1, 28), at(2, 26)]),
    ],
)
async def test_a_month_has_one_run_when_new_holidays_move_its_business_day(
    app, ticks, when, before, after, changed_at, expected
):
    await app.every(when, "tick", skip_days=before)
    go_to(app, changed_at)
    await drain(app)
    await app.every(when, "tick", skip_days=after)
    await follow(app, 2 - len(ticks))
    assert ticks == expected


async def test_every_other_week_keeps_its_weeks_whatever_else_changes(app, ticks):
    when = "every other friday at 9am"
    await app.every(when, "tick")
    await follow(app, 1)
    go_to(app, at(1, 6))
    changes = [{"end": at(12, 1)}, {"skip_days": "2100-01-29"}, {"skip_days": "monday"}]
    for options in changes:
        assert (await app.every(when, "tick", {"n": 1}, **options)).next_run_at == at(1, 15)
    await app.update({"skip_days": "2100-01-29", "times": 9}, name="tick")
    await app.cancel(name="tick")
    await app.every(when, "tick", skip_days="2100-01-29")
    await follow(app, 2)
    assert ticks == [at(1, 1), at(1, 15), at(2, 12)]


async def test_every_other_week_keeps_its_weeks_through_deploys(make_app):
    async def deploy(day, **options):
        define(app := make_app(), **options)
        go_to(app, at(1, day, 0))
        await drain(app)
        return await next_run(app)

    every = "every other friday at 9am"
    assert await deploy(1, every=every) == at(1, 1)
    assert await deploy(5, every=every, skip_days="2100-12-24") == at(1, 15)
    assert await deploy(6) is None
    assert await deploy(7, every=every) == at(1, 15)


@pytest.mark.parametrize(
    ("when", "options", "days"),
    [
        (RULE, {"missed": "all"}, [1, 3, 5, 7]),
        (RULE, {}, [7]),
        (RULE, {"missed": "skip"}, []),
        (RULE, {"missed": "all", "start": at(1, 2), "end": at(1, 5)}, [2, 4]),
        (RULE, {"missed": "all", "times": 2, "skip_days": "sunday"}, [1, 5]),
        (f"{RULE};COUNT=3", {"missed": "all", "skip_days": "sunday"}, [1, 5]),
        (f"DTSTART:20991231T090000Z\n{RULE}", {"missed": "all", "start": at(1, 3)}, [4, 6]),
    ],
)
async def test_the_options_of_a_schedule_hold_for_a_rule(app, ticks, when, options, days):
    await app.every(when, "tick", **options)
    go_to(app, at(1, 8, 0))
    await drain(app)
    assert ticks == [at(1, day) for day in days]


async def test_spread_delays_a_rules_run_and_not_its_tick(app, ticks):
    job = await app.every(RULE, "tick", spread="1 hour")
    await follow(app, 1)
    assert at(1, 1) == ticks[0] < job.next_run_at < at(1, 1, 10)
    assert await next_run(app) == job.next_run_at + 2 * DAY


@pytest.mark.parametrize("end", ["COUNT=2", "UNTIL=20200105T000000Z"])
async def test_a_worker_restarts_after_its_rule_has_ended(make_app, end):
    runs = []
    for year in (2019, 2021):
        app = make_app()
        ticks = define(app, every=f"DTSTART:20200101T090000Z\n{RULE};{end}", missed="all")
        go_to(app, datetime(year, 1, 1, tzinfo=UTC))
        async with app.worker() as worker:
            app.clock.advance(400 * DAY)
            await worker.drain()
        runs.append(len(ticks))
    assert (runs, (await app.get(name="tick")).state) == ([2, 0], "succeeded")


async def test_a_rule_that_has_ended_is_refused_by_every_and_not_by_a_definition(app):
    when = f"{RULE};UNTIL=20200105T000000Z"
    define(app, every=when)
    await drain(app)
    with pytest.raises(InvalidSchedule, match="no run left"):
        await app.every(when, "other")
    assert await app.count() == 0


async def test_a_zone_in_the_text_is_the_schedules_zone(app, ticks):
    tokyo = "day at 6am in Asia/Tokyo"
    job = await app.every(tokyo, "tick", skip_days="2100-01-02")
    assert (job.timezone, job.next_run_at) == ("Asia/Tokyo", at(1, 2, 21))
    for call in (
        lambda: app.every(tokyo, "tick", timezone="UTC"),
        lambda: app.every_many(tokyo, "tick", [{"key": "k", "timezone": "UTC"}]),
        lambda: app.update({"timezone": "UTC"}, id=job),
    ):
        with pytest.raises(InvalidSchedule, match="Asia/Tokyo"):
            await call()
    await app.update({"every": "CRON_TZ=Europe/Berlin 0 6 * * *"}, id=job)
    await follow(app, 2)
    assert ((await app.get(job)).timezone, ticks) == ("Europe/Berlin", [at(1, 1, 5), at(1, 3, 5)])
