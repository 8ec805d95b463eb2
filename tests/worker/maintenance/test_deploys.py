"""Schedules that are declared in code, as versions of the code come and go."""

from datetime import UTC, datetime, timedelta

import pytest

from scheduler.model.clock import Clock
from tests.support.waiting import drain, reaches, until


@pytest.fixture
def version(make_app):
    clock = Clock()

    def deploy(**options):
        app = make_app(clock=clock, lock_lifetime=3)
        app.job("report", **options)(lambda: deploy.runs.append(1))
        return app

    deploy.runs, deploy.clock = [], clock
    return deploy


async def test_an_app_that_restarts_often_runs_an_hourly_job_each_hour_and_never_at_a_start(
    version,
):
    counts = []
    for _ in range(7):
        await drain(version(every="1 hour"))
        counts.append(len(version.runs))
        version.clock.advance(timedelta(minutes=25))
    assert counts == [0, 0, 0, 1, 1, 2, 2]


async def test_a_new_schedule_survives_an_old_workers_restart_and_ends_with_a_rollback(version):
    old, new = version(), version(every="1 hour")
    async with new.worker():
        job = await new.get(name="report")
        await drain(old)
        assert await new.get(name="report") == job
    async with old.worker():
        await reaches(old, job, "cancelled")
    await drain(new)
    assert (await new.get(job.id)).next_run_at == job.next_run_at


async def test_the_code_that_stays_gets_its_way(version):
    old, new = version(every="1 hour"), version(every="2 hours")
    async with new.worker():
        async with old.worker():
            assert (await new.get(name="report")).every == "1 hour"
        await until(lambda: new.sync.get(name="report").every == "2 hours")


@pytest.mark.parametrize("edit", ["disable", "cancel"])
async def test_an_operators_edit_survives_deploys(version, db, edit):
    first = version(every="1 hour")
    await drain(first)
    assert await getattr(first, edit)(name="report") == 1
    for options in ({"every": "2 hours"}, {}, {"every": "1 hour"}, {"every": "1 hour"}):
        await drain(version(**options))
        assert "expiresAt" not in db.jobs.find_one()
        version.clock.advance(timedelta(days=1))
    assert version.runs == []


async def test_a_schedule_from_a_call_is_not_retired(version):
    app = version()
    job = await app.every("1 hour", "report")
    await drain(app)
    assert await app.get(job.id) == job


async def test_a_schedule_in_code_whose_end_has_passed_stops_no_worker(version, caplog):
    await drain(version(every="1 hour", end=datetime(2020, 1, 1, tzinfo=UTC)))
    assert "no run between" in caplog.text


async def test_a_worker_sets_up_again_after_the_database_is_dropped(version, db):
    app = version(every="1 hour")
    async with app.worker():
        db.client.drop_database(db.name)
        await reaches(app, await app.now("report"), "succeeded")
        await until(lambda: app.sync.get(name="report"))
        # The job may have come by the change stream, which needs no index.
        assert (await until(lambda: db.jobs.index_information().get("key")))["unique"]


async def test_a_tick_that_passes_between_two_new_workers_still_runs(version):
    old, new = version(), version(every="10 minutes")
    await drain(new)
    await drain(old)
    assert (await old.get(name="report")).state == "cancelled"
    version.clock.advance(timedelta(minutes=11))
    await drain(new)
    assert version.runs == [1]
