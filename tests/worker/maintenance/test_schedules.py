import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from scheduler import InvalidArguments, InvalidSchedule, Retry, current_job
from tests.support.processes import exit_code
from tests.support.waiting import drain, until

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def go_to(app, moment):
    app.clock.advance(moment - app.clock.now())


@pytest.fixture
def ticks(app):
    seen = []

    @app.job
    async def tick():
        seen.append(current_job().scheduled_at)

    return seen


async def follow(app, job, count):
    """Run the schedule's next ticks, each on time."""
    async with app.worker() as worker:
        for _ in range(count):
            if job.next_run_at:
                go_to(app, max(job.next_run_at, app.clock.now()))
            await worker.drain()
            job = await app.get(job.id)
    return job


@pytest.mark.parametrize(("missed", "ran"), [("once", [4]), ("all", range(5)), ("skip", [])])
async def test_after_five_missed_ticks_the_policy_decides_and_later_ticks_stay(
    app, ticks, missed, ran
):
    job = await app.every("1 hour", "tick", missed=missed)
    go_to(app, job.next_run_at + 4.5 * HOUR)
    await drain(app)
    await follow(app, await app.get(job.id), 1)
    assert ticks == [job.next_run_at + n * HOUR for n in [*ran, 5]]


async def test_a_retried_tick_keeps_its_time_and_so_do_later_ones(app):
    seen = []

    @app.job(retry=Retry(2, delay="7 minutes"))
    async def nightly():
        seen.append(current_job().scheduled_at)
        assert len(seen) > 1

    job = await nightly.every("0 3 * * *")
    await follow(app, job, 3)
    assert seen == [job.next_run_at, job.next_run_at, job.next_run_at + DAY]


async def test_a_cron_job_that_ends_on_its_tick_does_not_run_twice_for_it(app, ticks):
    job = await app.every("0 0 1 * *", "tick")
    await app.reschedule("now", id=job.id)  # It ends before its tick, the extreme case.
    after = await follow(app, await app.get(job.id), 1)
    assert (ticks, after.next_run_at > job.next_run_at) == ([job.next_run_at], True)


async def test_a_run_longer_than_its_period_causes_no_overlap_and_no_pile_up(app):
    gate, seen = asyncio.Event(), []

    @app.job
    async def slow():
        seen.append(current_job().scheduled_at)
        await gate.wait()

    job = await slow.every("1 hour")
    go_to(app, job.next_run_at)
    async with app.worker() as worker:
        await until(lambda: seen)
        app.clock.advance(3.5 * HOUR)
        gate.set()
        await worker.drain()
    assert seen == [job.next_run_at, job.next_run_at + 3 * HOUR]


@pytest.mark.parametrize(
    "bounds", [{"times": 2}, {"end": "in 150 minutes"}, {"times": 2, "run_now": True}]
)
async def test_a_schedule_that_runs_out_succeeds_and_stays_ended(app, ticks, db, bounds):
    job = await follow(app, await app.every("1 hour", "tick", **bounds), 4)
    assert (job.state, len(ticks)) == ("succeeded", 2)
    assert await app.every("1 hour", "tick", **bounds) == job
    assert "expiresAt" not in db.jobs.find_one()


async def test_new_bounds_keep_the_ticks_and_the_count(app, ticks):
    first = await app.every("1 hour", "tick", times=5)
    await follow(app, first, 2)
    assert (await app.every("1 hour", "tick", times=2)).state == "succeeded"
    job = await follow(app, await app.every("1 hour", "tick", times=3), 3)
    assert (job.state, ticks) == ("succeeded", [first.next_run_at + n * HOUR for n in range(3)])


@pytest.mark.parametrize(
    ("when", "options", "expected"),
    [
        ("1 month", {"start": utc(2100, 1, 31)}, [(1, 31, 0), (2, 28, 0), (3, 31, 0)]),
        ("month on the 31st at 9am", {"start": "2100-01-31T09:00Z"}, [(1, 31, 9), (2, 28, 9)]),
        (
            "1 day",
            {"start": "2100-03-27T09:00", "timezone": "Europe/Berlin"},
            [(3, 27, 8), (3, 28, 7)],
        ),
        (
            "24 hours",
            {"start": "2100-03-27T09:00", "timezone": "Europe/Berlin"},
            [(3, 27, 8), (3, 28, 8)],
        ),
        (
            "0 8 * * *",  # 1 January 2100 is a Friday.
            {"start": "2100-01-01T00:00", "skip_days": ["Sat", "sunday"], "timezone": "Asia/Tokyo"},
            [(12, 31, 23), (1, 3, 23), (1, 4, 23)],
        ),
    ],
)
async def test_ticks_follow_the_calendar_in_the_jobs_zone(app, ticks, when, options, expected):
    await follow(app, await app.every(when, "tick", **options), len(expected))
    assert [(tick.month, tick.day, tick.hour) for tick in ticks] == expected


async def test_a_missed_tick_is_never_one_on_a_skipped_day(app, ticks):
    await app.every("1 second", "tick", start=utc(2100, 1, 1), skip_days="weekend")
    go_to(app, utc(2100, 1, 3, 12))
    await drain(app)
    assert ticks == [utc(2100, 1, 1, 23, 59, 59)]
    assert (await app.get(name="tick")).next_run_at == utc(2100, 1, 4)


@pytest.mark.parametrize(
    ("when", "options", "fault"),
    [
        ("evry day", {}, "evry day"),
        ("0 seconds", {}, "0 seconds"),
        ("0 0 30 2 *", {}, "never"),
        ("*/90 * * * *", {}, "90"),
        ("1 day", {"timezone": "Mars/Base"}, "Mars/Base"),
        ("1 day", {"missed": "some"}, "missed is"),
        ("1 day", {"skip_days": [0, 6]}, "Name them"),
        ("monday at 9am", {"skip_days": "monday"}, "skip_days"),
        ("1 day", {"end": utc(2020, 1, 1)}, "no run between"),
        ("1 day", {"start": "in 2 days", "end": "in 1 day"}, "no run between"),
    ],
)
async def test_a_wrong_schedule_is_refused_and_nothing_is_stored(app, when, options, fault):
    with pytest.raises(InvalidSchedule, match=fault):
        await app.every(when, "tick", **options)
    assert await app.count() == 0


async def test_run_now_runs_once_when_the_schedule_is_created(app, ticks):
    for _ in range(2):
        job = await app.every("0 0 1 1 *", "tick", run_now=True)
        await drain(app)
    assert (ticks, job.next_run_at.timetuple()[1:4]) == ([job.created_at], (1, 1, 0))


async def test_trigger_adds_a_run_and_the_ticks_stay(app, ticks):
    job = await app.every("1 hour", "tick", times=2)
    await app.now("other")
    assert [await app.trigger(name=name) for name in ("tick", "other")] == [1, 0]
    await drain(app)
    assert (len(ticks), (await app.get(job.id)).next_run_at) == (1, job.next_run_at)
    go_to(app, job.next_run_at + HOUR / 2)
    await app.trigger(name="tick")
    await follow(app, await app.get(job.id), 2)
    assert (len(ticks), ticks[1], ticks[3]) == (4, job.next_run_at, job.next_run_at + HOUR)


@pytest.mark.parametrize("when", ["1 hour", "2 hours"])
async def test_a_tick_that_is_due_runs_though_another_instance_declares(app, ticks, when):
    job = await app.every("1 hour", "tick")
    app.clock.advance(HOUR)
    await app.every(when, "tick")
    await drain(app)
    assert ticks == [job.next_run_at]


async def test_spread_delays_each_key_by_its_own_fixed_share(app, ticks):
    await app.every_many("0 9 * * *", "tick", ((n, {}) for n in range(200)), spread="1 hour")
    due = {job.key: job.next_run_at async for job in app.jobs()}
    assert {at.hour for at in due.values()} == {9}
    assert len({at.minute for at in due.values()}) > 40
    go_to(app, due["7"])
    await drain(app)
    assert len(ticks) >= sum(at <= due["7"] for at in due.values())
    assert set(ticks) == {due["7"].replace(minute=0, second=0, microsecond=0)}
    assert (await app.get(name="tick", key=7)).next_run_at == due["7"] + DAY


async def test_every_many_creates_keeps_and_edits_like_every(make_app):
    items = [(f"u{n}", {"n": n}) for n in range(1500)]
    apps = [make_app() for _ in range(3)]
    created = await asyncio.gather(*(app.every_many("1 day", "digest", items) for app in apps))
    app = apps[0]
    before = await app.get(name="digest", key="u1")
    own = {"key": "u2", "data": {"n": True}, "when": "day at 9am", "timezone": "Asia/Tokyo"}
    assert await app.every_many("1 day", "digest", [items[1], own, ("new", None)]) == 1
    assert (sum(created), await app.count()) == (1500, 1501)
    assert await app.every("1 day", "digest", {"n": 1}, key="u1") == before
    edited = await app.get(name="digest", key="u2")
    assert (edited.data["n"] is True, edited.next_run_at.hour) == (True, 0)
    with pytest.raises(InvalidArguments, match="Item 1: key must be"):
        await app.every_many("1 day", "digest", [("a", {}), (None, {})])


async def test_ten_processes_declaring_one_schedule_make_one_document(app, deployment):
    deployment.define("""
        mark("ready")
        while not is_open("gate"):
            time.sleep(0.001)
        app.sync.every("1 hour", "tick")
    """)
    processes = [deployment.python("jobs.py") for _ in range(10)]
    await until(lambda: len(deployment.marks("ready")) == 10)
    deployment.open("gate")
    assert [await exit_code(process) for process in processes] == [0] * 10
    assert await app.count() == 1


async def test_a_definition_is_not_refused_for_the_day_on_which_it_is_imported(app):
    today = f"{datetime.now(UTC):%A}"
    app.job("a", every="1 week", skip_days=today)(lambda: None)
    app.job("rule", every="RRULE:FREQ=WEEKLY", skip_days=today)(lambda: None)
    app.job("b", every="1 hour", start="in 1 hour", end=utc(2020, 1, 1))(lambda: None)
    with pytest.raises(InvalidSchedule, match="skip_days"):
        await app.every("1 week", "c", skip_days=today)


@pytest.mark.parametrize("change", [{"spread": "2 hours"}, {"timezone": "Etc/UTC"}])
async def test_a_tick_that_spread_still_holds_back_survives_a_new_declaration(app, ticks, change):
    keys, options = [(n, {}) for n in range(30)], {"spread": "1 hour", "start": utc(2100, 1, 1)}
    await app.every_many("day at 8am", "tick", keys, **options)
    go_to(app, utc(2100, 1, 1, 8, 10))
    await app.every_many("day at 8am", "tick", keys, **options | change)
    app.clock.advance(2 * HOUR)
    await drain(app)
    assert ticks == [utc(2100, 1, 1, 8)] * 30


async def test_a_run_keeps_its_tick_when_missed_changes_meanwhile(app):
    seen = []

    @app.job
    async def work():
        seen.append(current_job().scheduled_at)
        await app.every("1 hour", "work", missed="all")

    job = await work.every("1 hour")
    app.clock.advance(5.5 * HOUR)
    await drain(app)
    assert seen == [job.next_run_at + 4 * HOUR]


async def test_trigger_does_not_undo_a_reschedule(app, ticks):
    job, moved = await app.every("1 hour", "tick"), app.clock.now() + 72 * HOUR
    await app.reschedule(moved, id=job)
    await app.trigger(id=job)
    await drain(app)
    assert (len(ticks), (await app.get(job)).next_run_at) == (1, moved)


async def test_a_run_stays_cancelled_when_its_schedule_starts_again_at_once(app):
    @app.job
    async def work():
        await asyncio.Event().wait()

    job = await work.options(run_now=True).every("1 hour")
    async with app.worker() as worker:
        await until(lambda: worker.runs)
        await app.cancel(id=job)
        await work.every("1 hour")
        await worker.drain()
    job = await app.get(job)
    assert (job.state, [run.outcome for run in job.runs]) == ("queued", ["interrupted"])


async def test_retry_runs_a_schedules_last_tick_if_it_failed(app):
    seen = []

    @app.job
    async def work():
        seen.append(current_job().scheduled_at)
        assert len(seen) > 1

    job = await work.options(times=1).every("1 hour")
    await follow(app, job, 1)
    assert await app.retry(failing=True) == 1
    await drain(app)
    ended = await app.get(job)
    assert (seen, ended.state, ended.error) == ([job.next_run_at] * 2, "succeeded", None)


@pytest.mark.parametrize("resume", ["retry", "every"])
async def test_a_tick_that_ran_early_does_not_run_again_after_a_cancel(app, ticks, resume):
    job = await app.every("0 0 1 1 *", "tick")
    await app.reschedule("now", id=job)
    await drain(app)
    await app.cancel(id=job)
    await (app.retry(id=job) if resume == "retry" else app.every("0 0 1 1 *", "tick"))
    assert (await app.get(job)).next_run_at.year == ticks[0].year + 1


async def test_a_relative_end_keeps_its_moment_when_another_bound_changes(app, ticks):
    await follow(app, await app.every("1 hour", "tick", end="in 90 minutes"), 1)
    job = await app.every("1 hour", "tick", end="in 90 minutes", missed="all")
    assert job.state == "succeeded"
