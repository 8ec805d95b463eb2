import asyncio
import threading
import time
from datetime import timedelta

import pytest

from scheduler import Abort, InvalidArguments, Retry, Snooze, current_job
from tests.support.waiting import drain, reaches, until

HOUR = timedelta(hours=1)


async def skip_to_next_run(app, worker, job):
    app.clock.advance(max((await app.get(job.id)).next_run_at - app.clock.now(), timedelta(0)))
    await worker.drain()
    return await app.get(job.id)


async def test_retries_keep_the_scheduled_time_and_the_idempotency_key(app):
    seen = []

    @app.job(retry=3)
    async def flaky():
        job = current_job()
        seen.append((job.attempt, job.scheduled_at, job.idempotency_key))
        raise OSError("down")

    job = await flaky.now()
    async with app.worker() as worker:
        states = [(await skip_to_next_run(app, worker, job)).state for _ in range(3)]
        assert states == ["queued", "queued", "failed"]
        assert await app.retry(id=job.id) == 1
        await worker.drain()
    assert seen == [(n, job.next_run_at, seen[0][2]) for n in (1, 2, 3, 1)]


async def test_one_jobs_retry_and_timeout_override_the_definitions(app):
    @app.job(retry=Retry(9, delay=0), timeout="1 hour")
    async def hang():
        await asyncio.Event().wait()

    job = await app.now("hang", retry=Retry(2, delay=0), timeout=0.01)
    await drain(app)
    job = await app.get(job.id)
    assert (job.state, job.attempt, job.error.split(":")[0]) == ("failed", 2, "TimeoutError")
    assert "in hang" in job.runs[0].traceback
    assert job.runs[0].error_class == "builtins.TimeoutError"
    with pytest.raises(InvalidArguments, match="no function and no on"):
        await app.now("hang", retry=Retry(2, on=(OSError,)))


async def test_abort_fails_a_job_with_attempts_left(app):
    @app.job(retry=5)
    def doomed():
        raise Abort("no such user")

    job = await doomed.now()
    await drain(app)
    job = await app.get(job.id)
    assert (job.state, job.error, job.attempt) == ("failed", "Abort: no such user", 1)


async def test_after_ten_snoozes_the_first_retry_has_the_first_delay(app):
    calls = []

    @app.job(retry=Retry(3, delay="1 minute", jitter=0))
    async def patient():
        calls.append(current_job().attempt)
        raise Snooze("1 hour") if len(calls) <= 10 else ValueError

    job = await patient.now()
    async with app.worker() as worker:
        for _ in range(11):
            job = await skip_to_next_run(app, worker, job)
    assert calls == [1] * 11
    assert timedelta(minutes=1) <= job.next_run_at - job.finished_at < timedelta(minutes=2)
    assert [run.outcome for run in job.runs] == ["snoozed"] * 9 + ["failed"]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("plain", [False, True])
async def test_whatever_a_handler_raises_fails_only_its_job(app, plain):
    errors = [
        SystemExit(3),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        GeneratorExit(),
        Unprintable(),
        ValueError("\ud800\0" + "x" * 20_000_000),
    ]

    def on_thread(n: int):
        raise errors[n]

    async def on_loop(n: int):
        raise errors[n]

    ids = await app.job("raises")(on_thread if plain else on_loop).push(
        [{"n": n} for n in range(6)]
    )
    good = await app.job("good", priority="low")(lambda: None).now()
    await drain(app)
    jobs = [await app.get(job_id) for job_id in ids]
    assert [job.error.split(":")[0] for job in jobs] == [type(e).__name__ for e in errors]
    assert {job.state for job in jobs} == {"failed"}
    assert (await app.get(good.id)).state == "succeeded"


@pytest.mark.parametrize(
    ("make", "why"), [(object, "type is object"), (lambda: "x" * 20_000_000, "large")]
)
async def test_a_result_that_cannot_be_stored_still_counts_as_success(app, make, why):
    job = await app.job("odd", retry=3)(lambda: make()).now()
    await drain(app)
    job = await app.get(job.id)
    assert (job.state, job.result, len(job.runs)) == ("succeeded", None, 1)
    assert why in job.error
    assert await app.count(failing=True) == 0


async def test_an_outcome_that_the_server_refuses_is_stored_bare_and_holds_up_no_other(app, db):
    ids = await app.job("echo")(lambda n: n).push([{"n": n} for n in range(5)])
    db.command("collMod", "jobs", validator={"result": {"$ne": 2}})
    await drain(app)
    jobs = [await app.get(job_id) for job_id in ids]
    assert [job.result for job in jobs] == [0, 1, None, 3, 4]
    assert {job.state for job in jobs} == {"succeeded"}


async def test_a_thread_past_its_timeout_keeps_its_lock_until_it_returns(app):
    noticed, gate = threading.Event(), threading.Event()

    @app.job(timeout=0.01, retry=Retry(2, delay=0))
    def stubborn():
        while not current_job().cancelled:
            time.sleep(0.001)
        noticed.set()
        gate.wait()

    job = await stubborn.now()
    async with app.worker():
        await until(noticed.is_set)
        await reaches(app, await app.now("other"), "queued")
        held = await app.get(job.id)
        gate.set()
        assert (held.state, held.attempt) == ("running", 1)
        job = await reaches(app, job, "failed")
    assert job.runs[0].finished_at <= job.runs[1].started_at


async def test_a_recurring_job_has_all_its_attempts_again_at_each_tick(app):
    script, seen = iter("xx.xxx."), []

    @app.job(every="1 hour", retry=3)
    async def sync():
        seen.append((current_job().attempt, current_job().scheduled_at))
        if next(script) == "x":
            raise OSError("down")

    async with app.worker() as worker:
        first = await app.get(name="sync")
        jobs = [await skip_to_next_run(app, worker, first) for _ in range(7)]
    ticks = [(1, 0), (2, 0), (3, 0), (1, 1), (2, 1), (3, 1), (1, 2)]
    assert seen == [(attempt, first.next_run_at + HOUR * n) for attempt, n in ticks]
    assert (jobs[5].state, jobs[5].error, jobs[6].error) == ("queued", "OSError: down", None)


async def test_retry_runs_a_schedules_failed_tick_again_and_leaves_the_ticks(app):
    keys = []

    @app.job(every="1 hour")
    async def sync():
        keys.append(current_job().idempotency_key)
        assert len(keys) > 1

    async with app.worker() as worker:
        job = await app.get(name="sync")
        assert await app.retry(name="sync") == 0
        failed = await skip_to_next_run(app, worker, job)
        assert await app.retry(failing=True) == 1
        await worker.drain()
    assert keys == [keys[0]] * 2
    assert (await app.get(job.id)).next_run_at == failed.next_run_at


async def test_a_cancel_reaches_a_handler_that_carried_on_after_its_timeout(app):
    cleaning = asyncio.Event()

    @app.job(timeout=0.01)
    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await asyncio.Event().wait()

    job = await slow.now()
    async with app.worker():
        await cleaning.wait()
        await app.cancel(id=job)
        await reaches(app, job, "cancelled")
