"""Steps that run beside a wait, on other threads, or after their handler."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler import Retry, current_job
from tests.support.waiting import reaches, until

HOURLY = Retry(3, "constant", "1 hour", jitter=0)


@pytest.fixture
def calls():
    return []


@pytest.fixture
def flaky(calls):
    async def flaky():
        calls.append("flaky")
        if calls.count("flaky") < 3:
            raise ConnectionError

    return flaky


async def test_each_attempt_of_a_step_waits_for_its_own_delay(app, run, calls, flaky):
    @app.job
    async def work():
        await current_job().options(retry=HOURLY).step("flaky", flaky)

    await work.now()
    for attempts in (1, 2, 3):
        await run(minutes=61)
        assert len(calls) == attempts


async def test_a_step_that_was_called_beside_a_wait_is_made(app, run, calls, monkeypatch):
    monkeypatch.setattr("scheduler.model.workflow.run._LOOK_EVERY", 0.3)  # The wait is quicker.

    @app.job
    async def work():
        job = current_job()
        await asyncio.gather(job.wait_for("approved"), job.step("ask", calls.append, "ask"))

    await work.now()
    await run()
    assert calls == ["ask"]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("wait", ["sleep", "wait_for"])
async def test_a_step_s_attempts_are_on_time_beside_a_wait(app, run, calls, flaky, wait, first):
    async def book(job):
        await job.step("quote", lambda: 1)
        await job.options(retry=HOURLY).step("flaky", flaky)

    @app.job
    async def work():
        job = current_job()
        if first:
            await job.step("first", lambda: 1)
        booking = asyncio.create_task(book(job)) if not calls else book(job)
        await until(lambda: calls)
        await asyncio.gather(job.sleep("1 day") if wait == "sleep" else job.wait_for("ok"), booking)

    job = await work.now()
    for attempts in (1, 2, 3):
        await run(minutes=61)
        assert len(calls) == attempts
    assert (await app.get(job)).wait.kind in ("sleep", "signal")


@pytest.mark.parametrize("wait", ["sleep", "wait_for"])
async def test_a_wait_ends_on_time_beside_a_step_s_later_attempt(app, run, calls, flaky, wait):
    async def remind(job):
        await (job.sleep("1 minute") if wait == "sleep" else job.wait_for("ok"))
        await job.step("remind", calls.append, "remind")

    @app.job
    async def work():
        job = current_job()
        await asyncio.gather(job.options(retry=HOURLY).step("flaky", flaky), remind(job))

    job = await work.now()
    await run()
    await app.signal("ok", id=job.id)
    await run(minutes=2)
    assert calls == ["flaky", "remind"]


@pytest.mark.parametrize("caught", [False, True])
async def test_a_step_that_fails_beside_a_wait_is_not_forgotten(app, run, db, calls, caught):
    async def mail():
        await until(lambda: db.jobs_steps.count_documents({"kind": "signal"}))
        await asyncio.sleep(0.02)
        calls.append("mail")
        if len(calls) == 1:
            raise ConnectionError

    async def ask(job):
        try:
            await job.step("mail", mail)
        except ConnectionError:
            if not caught:
                raise
            await job.step("phone", calls.append, "phone")

    @app.job(retry=Retry(2, delay=0))
    async def work():
        await asyncio.gather(current_job().wait_for("approved"), ask(current_job()))

    job = await work.now()
    await run()
    assert calls == ["mail", "phone" if caught else "mail"]
    assert (await app.get(job)).wait.name == "approved"


@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_step_does_not_begin_after_its_handler(app, run, calls, caplog, earlier):
    late = []

    @app.job
    async def work():
        for _ in range(earlier):
            await current_job().step("first", lambda: 1)
        late.append(asyncio.create_task(current_job().step("late", calls.append, 1)))

    job = await work.now()
    await run()
    assert (late[0].cancelled(), "did not await it" in caplog.text) == (True, True)
    assert (calls, (await app.get(job)).state) == ([], "succeeded")


async def test_a_pool_of_threads_makes_each_step_once(app, run, calls):
    def double(n) -> int:
        calls.append(n)
        return n * 2

    @app.job
    def work():
        job = current_job().sync
        with ThreadPoolExecutor(8) as pool:
            doubled = list(pool.map(lambda n: job.step(f"double-{n}", double, n), range(50)))
        job.sleep("1 hour")
        return doubled

    job = await work.now()
    await run()
    await run(hours=1)
    assert (await app.result(job), sorted(calls)) == (list(range(0, 100, 2)), list(range(50)))


async def test_a_def_handler_may_make_steps_on_an_event_loop_of_its_own(app):
    async def steps():
        return await current_job().step("one", lambda: 1)

    own, shared = app.job("own")(lambda: asyncio.run(steps())), app.job("shared")(steps)
    async with app.worker():
        for work in (own, shared, own):
            assert await app.result(await work.now(), timeout=10) == 1


async def test_a_blocking_call_on_the_loop_beside_an_async_step_is_refused(app):
    @app.job
    async def work():
        job = current_job()
        other = asyncio.create_task(job.step("other", lambda: 1))
        await asyncio.sleep(0)
        try:
            job.sync.sleep("1 hour")
        finally:
            await other

    job = await work.now()
    async with app.worker():
        assert "Await its async form" in (await reaches(app, job, "failed")).error


@pytest.mark.parametrize("wait", ["sleep", "wait_for"])
async def test_a_task_group_ends_its_wait_when_a_step_fails(app, run, db, wait):
    async def book():
        await until(lambda: db.jobs_steps.count_documents({"finishedAt": None}))
        await asyncio.sleep(0.02)
        raise LookupError

    @app.job
    async def work():
        job = current_job()
        await job.step("charge", int)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(getattr(job, wait)("1 day"))
                group.create_task(job.step("book", book))
        except ExceptionGroup:
            return await job.step("refund", str, "refunded")

    job = await work.now()
    await run()
    assert await app.result(job, timeout=0) == "refunded"


async def test_a_finished_run_leaves_nothing_of_its_steps_functions_in_memory(app, run):
    held = weakref.WeakSet()

    @app.job
    async def work():
        held.add(large := asyncio.Event())
        await current_job().step("bare", lambda: large.is_set())

        def annotated() -> bool:
            return large.is_set()

        await current_job().step("annotated", annotated)
        await current_job().step("last", int)

    await work.now()
    await run()
    gc.collect()
    assert not held
