import asyncio
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

from scheduler import Abort, InvalidArguments, Job, JobFailed, Retry, Snooze, current_job
from tests.support.profiler import profiled
from tests.support.waiting import reaches, until

AT_ONCE = Retry(3, delay=0)


class Charge(BaseModel):
    id: str
    amount: Decimal


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code = code


def fail_first_attempt():
    if current_job().attempt == 1 and not current_job().last_checkpoint:
        current_job().checkpoint(True)
        raise RuntimeError("once")


async def test_a_retry_replays_recorded_steps_and_makes_the_others(app, run):
    calls, seen = [], []

    async def charge(order) -> Charge:
        calls.append("charge")
        return Charge(id=order, amount=Decimal("9.99"))

    def ship() -> tuple[date, int]:
        calls.append(threading.current_thread().name[:14])
        return date(2027, 1, 2), 1

    @app.job(retry=AT_ONCE)
    async def fulfil():
        seen.append(await current_job().step("charge", charge, "o1"))
        fail_first_attempt()
        return await current_job().step("ship", ship) == (date(2027, 1, 2), 1)

    job = await fulfil.now()
    await run()
    assert (await app.result(job), calls) == (True, ["charge", "scheduler-step"])
    assert seen == [Charge(id="o1", amount=Decimal("9.99"))] * 2
    steps = await app.steps(job)
    assert [(s.name, s.error) for s in steps] == [("charge", None), ("ship", None)]
    assert steps[0].result == {"id": "o1", "amount": Decimal("9.99")}
    assert steps[0].started_at <= steps[0].finished_at <= steps[1].started_at


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (None, None),
        ((1, 2), [1, 2]),
        (Charge(id="a", amount=1), {"id": "a", "amount": Decimal(1)}),
        (datetime(2027, 1, 1, 0, 0, 0, 999, UTC), datetime(2027, 1, 1, tzinfo=UTC)),
    ],
)
async def test_with_no_annotation_each_run_gets_the_stored_form(app, run, value, stored):
    seen = []

    @app.job(retry=AT_ONCE)
    async def work():
        seen.append(await current_job().step("value", lambda: value))
        fail_first_attempt()

    await work.now()
    await run()
    assert seen == [stored, stored]


async def test_a_def_handler_has_the_same_calls(app, run):
    calls = []

    async def fetch(n) -> int:
        calls.append(n)
        return n * 2

    @app.job
    def work():
        job = current_job().sync
        doubled = [job.step("fetch", fetch, n) for n in range(3)]
        job.sleep("1 hour")
        return job.options(retry=2).step("sum", sum, doubled), job.wait_for("go")

    job = await work.now()
    await app.signal("go", "now", id=job.id)
    await run()
    await run(hours=1)
    assert (await app.result(job), calls) == ([6, "now"], [0, 1, 2])


async def test_jobs_that_a_repeated_step_adds_are_added_once(app, run):
    label, seen = app.job("label")(lambda n: None), []

    async def add():
        one = await label.options(unique="u").now(-1)
        await label.push({"n": n} for n in range(3))
        fail_first_attempt()
        return one

    @app.job(retry=AT_ONCE)
    async def work():
        seen.append(await current_job().step("add", add))
        seen.append(await current_job().step("add", lambda: label.now(9)))

    await work.now()
    await run()
    assert sorted([job.data["n"] async for job in app.jobs(name="label")]) == [-1, 0, 1, 2, 9]
    assert [(type(job), job.data["n"]) for job in seen] == [(Job, -1), (Job, 9)]


async def test_an_error_that_ends_the_run_is_not_recorded(app, run):
    @app.job(retry=AT_ONCE)
    async def work():
        await current_job().step("flaky", fail_first_attempt)

    job = await work.now()
    await run()
    assert [(step.name, step.error) for step in await app.steps(job)] == [("flaky", None)]


@pytest.mark.parametrize(
    "error",
    [
        Declined("visa", code=51),
        FileNotFoundError(2, "No such file", "a.txt"),
        KeyError("k"),
        ExceptionGroup("two", [ValueError(1), Declined("amex", code=5)]),
    ],
    ids=repr,
)
async def test_a_caught_error_is_final_and_replayed_as_it_was(app, run, error):
    calls, caught = [], []

    async def charge():
        calls.append(1)
        raise error

    @app.job(retry=AT_ONCE)
    async def work():
        try:
            await current_job().step("charge", charge)
        except Exception as got:
            caught.append(got)
            await current_job().step("refund", fail_first_attempt)
            raise

    job = await work.now()
    await run()
    first, replayed = caught
    assert (type(replayed), str(replayed), calls) == (type(error), str(error), [1])
    assert replayed is not first
    assert getattr(replayed, "code", 0) == getattr(error, "code", 0)
    job = await app.get(job)
    assert (job.state, len(job.runs)) == ("failed", 2)


async def test_a_step_is_tried_by_its_own_rule_and_a_long_delay_frees_the_slot(app, run):
    calls = []

    async def book():
        calls.append(1)
        if len(calls) < 4:
            raise Declined("courier", code=len(calls))
        await asyncio.Event().wait()

    @app.job
    async def work():
        slowly = Retry(4, lambda attempt, _: 0 if attempt == 1 else "1 hour", max_delay="1 day")
        try:
            await current_job().options(retry=slowly, timeout=0.01).step("book", book)
        except TimeoutError as error:
            return str(error)

    job = await work.now()
    await run()
    waiting = await app.get(job)
    assert (waiting.state, waiting.wait.kind, len(calls)) == ("waiting", "retry", 2)
    await run(hours=2)
    await run(hours=2)
    assert (await app.result(job), len(calls)) == ("The step timed out: its timeout is 0.01 s.", 4)


async def test_attempts_start_afresh_after_each_new_step(app, run):
    failed = set()

    async def flaky(n):
        if n not in failed:
            failed.add(n)
            raise RuntimeError

    @app.job(retry=Retry(2, delay=0))
    async def work():
        for n in range(4):
            await current_job().step("flaky", flaky, n)

    job = await work.now()
    await run()
    assert [one.outcome for one in (await app.get(job)).runs] == ["failed"] * 4 + ["succeeded"]


async def test_steps_of_different_names_overlap_and_are_recorded_when_another_fails(app, run):
    calls = []

    async def slow(name):
        await until(lambda: "failed" in calls)
        calls.append(name)

    async def flaky():
        calls.append("failed")
        fail_first_attempt()

    @app.job(retry=AT_ONCE)
    async def work():
        step = current_job().step
        await asyncio.gather(step("a", slow, "a"), step("b", slow, "b"), step("c", flaky))

    job = await work.now()
    await run()
    assert sorted(calls) == ["a", "b", "failed", "failed"]
    assert (await app.get(job)).state == "succeeded"


async def nothing():
    await asyncio.sleep(0)


MISUSES = {
    "overlap": lambda job: asyncio.gather(job.step("a", nothing), job.step("a", nothing)),
    "one wait at a time": lambda job: asyncio.gather(job.wait_for("a"), job.sleep(1)),
    "cannot hold a step": lambda job: job.step("outer", lambda: job.sync.step("inner", int)),
    "must be awaited": lambda job: asyncio.to_thread(job.step, "a", nothing),
    "takes a function": lambda job: job.step("a", nothing()),
    "cannot be recorded. Cannot store result": lambda job: job.step("a", object),
    "too large": lambda job: job.step("a", lambda: "x" * 4_100_000),
}


@pytest.mark.parametrize("cause", MISUSES)
async def test_a_misuse_fails_the_run_with_its_cause(app, run, cause):
    @app.job
    async def work():
        await MISUSES[cause](current_job())

    job = await work.now()
    await run()
    with pytest.raises(JobFailed, match=cause):
        await app.result(job, timeout=0)


@pytest.mark.parametrize(
    ("limit", "most", "cause"),
    [("MAX_STEPS", 3, "at most 3 steps"), ("MAX_PASS_BYTES", 3500, "MB")],
)
async def test_past_a_limit_the_job_fails_whatever_it_catches(
    app, run, monkeypatch, limit, most, cause
):
    monkeypatch.setattr(f"scheduler.model.workflow.run.{limit}", most)

    @app.job(retry=AT_ONCE)
    async def work():
        for _ in range(5):
            try:
                await current_job().step("page", lambda: "x" * 1000)
            except BaseException:
                break

    job = await work.now()
    await run()
    job = await app.get(job)
    assert (job.state, len(job.runs), len(await app.steps(job))) == ("failed", 1, 3)
    assert cause in job.error


async def test_a_plain_retry_goes_on_and_a_restart_begins_a_new_pass(app, run):
    calls, keys = [], []

    @app.job
    async def work():
        keys.append(current_job().idempotency_key)
        await current_job().step("first", calls.append, 1)
        raise Abort

    job = await work.now()
    await run()
    await app.retry(id=job.id)
    await run()
    await app.retry(id=job.id, restart=True)
    assert (calls, await app.steps(job)) == ([1], [])
    await run()
    assert (calls, keys[0] == keys[1] != keys[2]) == ([1, 1], True)


async def test_a_job_that_is_moved_to_the_same_time_again_begins_a_new_pass(app, run):
    calls, at = [], datetime(2020, 1, 1, tzinfo=UTC)

    @app.job
    async def work():
        await current_job().step("first", calls.append, 1)
        if len(calls) < 13:
            await app.reschedule(at, id=current_job().id)

    await work.schedule(at)
    await run()
    assert len(calls) == 13


async def test_a_schedule_keeps_the_records_of_its_last_ten_ticks(app, run, db):
    ticks = []

    @app.job(every="1 hour")
    async def report():
        await current_job().step("note", ticks.append, current_job().scheduled_at)

    async with app.worker() as worker:
        for _ in range(12):
            app.clock.advance(timedelta(hours=1))
            await worker.drain()
    assert (len(set(ticks)), db.jobs_steps.count_documents({})) == (12, 10)
    assert len(await app.steps(await app.get(name="report"))) == 1


async def test_a_replay_reads_all_records_in_one_query_and_plain_jobs_read_none(app, run, db):
    @app.job
    async def work():
        for _ in range(1000):
            await current_job().step("step", nothing)
        if not current_job().last_checkpoint:
            current_job().checkpoint(True)
            raise Snooze("1 hour")

    plain = app.job("plain")(nothing)
    await plain.now()
    await run()
    assert "jobs_steps" not in db.list_collection_names()
    job = await work.now()
    await run()
    with profiled(db) as profile:
        await run(hours=1)
    reads = {"ns": db.jobs_steps.full_name, "nreturned": {"$gt": 100}}
    assert [one["nreturned"] for one in profile.find(reads)] == [1000]
    assert (await app.get(job)).state == "succeeded"


async def test_no_step_starts_after_a_cancel_and_one_on_a_thread_is_still_recorded(app):
    inside, calls = threading.Event(), []

    def charge():
        inside.set()
        while not current_job().cancelled:
            inside.wait(0.01)
        return "paid"

    @app.job
    async def work():
        try:
            await current_job().step("charge", charge)
        finally:
            await current_job().step("ship", calls.append, 1)

    job = await work.now()
    async with app.worker():
        await until(inside.is_set)
        await app.cancel(id=job.id)
        await reaches(app, job, "cancelled")
    assert ([step.result for step in await app.steps(job)], calls) == (["paid"], [])


@pytest.mark.parametrize("how", ["remove", "expire"])
async def test_records_go_with_their_job(app, run, db, how):
    @app.job
    async def work():
        await current_job().step("first", nothing)

    job = await work.now()
    await run()
    assert db.jobs_steps.count_documents({}) == 1
    await (app.remove(id=job.id) if how == "remove" else run(days=8))
    assert db.jobs_steps.count_documents({}) == 0


async def test_the_steps_of_a_missing_job_are_an_error(app):
    with pytest.raises(InvalidArguments, match="no job"):
        await app.steps("0" * 24)
