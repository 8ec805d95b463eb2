from datetime import date, timedelta

import pytest
from pydantic import BaseModel

from scheduler import Refused, current_job
from tests.support.processes import exit_code
from tests.support.waiting import drain, until
from tests.upgrade.releases import export


async def test_a_released_worker_runs_a_job_that_the_current_code_adds(
    released, released_code, app
):
    released.define("""
        import datetime, scheduler

        @app.job
        def weekday(day: datetime.date):
            return [day.isoweekday(), scheduler.__file__]
    """)
    job = await app.now("weekday", {"day": date(2027, 1, 1)})
    assert await exit_code(released.worker("--drain")) == 0
    ran_on = str(released_code / "scheduler" / "__init__.py")
    assert await app.result(job.id, timeout=1) == [5, ran_on]


async def test_the_history_has_the_runs_of_a_released_worker_and_of_a_current_one(released, app):
    released.define("""
        @app.job
        def tick():
            return "released"
    """)
    app.job("tick")(lambda: "current")
    await app.every("1 day", "tick", run_now=True)
    assert await exit_code(released.worker("--drain")) == 0
    assert [run.result for run in await app.runs("tick")] == ["released"]
    await app.trigger(name="tick")
    await drain(app)
    await app.remove(name="tick")
    assert [run.result for run in await app.runs("tick")] == ["current", "released"]
    assert sum(tally.succeeded for tally in await app.history()) == 2


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


async def test_a_released_worker_runs_no_job_wrongly_and_a_current_one_takes_over(
    released, deployment, app
):
    released.define("""
        from pydantic import BaseModel

        class Patch(BaseModel):
            name: str | None = None
            email: str | None = None

        @app.job
        def update(patch: Patch):
            return patch.model_dump(exclude_unset=True)
    """)
    whole = await app.now("update", {"patch": Patch(name="a", email=None)})
    partial = await app.now("update", {"patch": Patch(name="a")})
    assert await exit_code(released.worker("--drain")) == 0
    assert await app.result(whole) == {"name": "a", "email": None}
    assert "needs a newer worker" in (await app.get(partial)).error

    assert await app.retry(id=partial) == 1
    assert await exit_code(deployment.worker("--drain")) == 0
    assert await app.result(partial) == {"name": "a"}


def test_a_release_that_the_clone_lacks_is_a_failure_that_says_what_to_do(tmp_path):
    with pytest.raises(pytest.fail.Exception, match=r"(?s)commit 0000000.*git fetch --unshallow"):
        export("0000000", "scheduler", tmp_path)


async def test_an_operator_is_told_that_a_released_worker_follows_no_override_or_pause(
    app, released
):
    released.define("app.job('mail')(lambda: None)")
    await released.ready_worker()
    (worker,) = await app.workers()
    with pytest.raises(Refused, match="too old"):
        await app.pause(worker=worker.id)
    with pytest.raises(Refused, match="too old"):
        await app.override("mail", concurrency=1)
    app.job("mail")(lambda: None)
    await app.override("mail", concurrency=1)
    assert any("ignores the override" in finding.message for finding in await app.check())


async def test_the_kind_of_error_follows_a_released_worker_that_fails_the_job_again(
    released, deployment, app
):
    released.define("""
        import scheduler

        @app.job(retry=scheduler.Retry(attempts=1))
        def fail(n):
            raise (KeyError if hasattr(scheduler, "ErrorGroup") else OSError)(n)
    """)
    first, second = await app.push("fail", [{"n": 1}, {"n": 2}])
    assert await exit_code(deployment.worker("--drain")) == 0
    assert await app.retry(id=first) == 1
    assert await exit_code(released.worker("--drain")) == 0
    kinds = {one.error: await app.ids(error=one.error) for one in await app.errors()}
    assert kinds == {"OSError: *": [first], "KeyError: *": [second]}


async def test_a_released_worker_runs_a_job_whatever_its_expires(released, app):
    released.define("""
        @app.job
        def late():
            return "ran"
    """)
    job = await app.now("late", expires=0.001)
    assert await exit_code(released.worker("--drain")) == 0
    assert await app.result(job.id, timeout=1) == "ran"


async def test_a_released_worker_fails_a_calendar_that_it_cannot_follow_and_no_tick_is_lost(
    released, app
):
    released.define("app.job('tick')(lambda: 'released')")
    ticks = []
    app.job("tick")(lambda: ticks.append(current_job().scheduled_at))
    calendars = {
        "dates": ("1 day", ["2100-12-25"]),
        "rule": ("RRULE:FREQ=WEEKLY;INTERVAL=2", []),
        "other": ("every other friday at noon", []),
        "business": ("last business day of the month at 5pm", []),
        "zone": ("day at 9am in Asia/Tokyo", []),
        "cron": ("0 9 LW * *", []),
    }

    async def declare(key):
        when, days = calendars[key]
        return await app.every(when, "tick", key=key, skip_days=days, missed="all", times=1)

    app.clock.advance(timedelta(days=-40))
    jobs = [await declare(key) for key in calendars]
    app.clock.advance(timedelta(days=40))
    assert await exit_code(released.worker("--drain")) == 0
    for job in jobs:
        failed = await app.get(job)
        assert (failed.state, failed.result) == ("failed", None)
        assert "needs a newer worker" in failed.error or "cannot be read" in failed.error

    await declare("dates")
    assert await app.retry(name="tick", state="failed") == len(jobs) - 1
    await drain(app)
    assert sorted(ticks) == sorted(job.next_run_at for job in jobs)


async def test_purge_leaves_the_names_of_a_released_worker_after_a_rollback(
    released, make_app, app, db
):
    released.define("""
        @app.job
        def billing(): ...
    """)
    await app.schedule("1 month", "billing")
    old = released.worker()
    await until(lambda: db.jobs_definitions.find_one())
    long_ago = app.clock.now() - timedelta(days=2)
    db.jobs.update_many({}, {"$set": {"createdAt": long_ago}})
    db.jobs_definitions.update_many({}, {"$set": {"definedAt": long_ago}})
    current = make_app(lock_lifetime=1)
    current.job("mail")(lambda: None)
    async with current.worker():
        with pytest.raises(Refused, match=r"A worker of 0\.1\.0 is live"):
            await app.purge()
        # Backwards, so that the released worker's entry stays live on this clock.
        current.clock.advance(timedelta(minutes=-2))
        await until(lambda: not db.jobs_definitions.find_one({"definedAt": {"$lte": long_ago}}))
        old.terminate()
        await exit_code(old)
        assert "A worker defined it at" in (await current.purge()).kept["billing"]
