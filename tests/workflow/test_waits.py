import asyncio
from contextlib import suppress

import pytest

from scheduler import Abort, Debounce, InvalidArguments, current_job
from tests.support.waiting import reaches, until


@pytest.fixture
def approval(app):
    @app.job(global_limit=1)
    async def approval(count: int = 1):
        try:
            return [await current_job().wait_for("ok", "3 days") for _ in range(count)]
        except TimeoutError:
            return "late"

    return approval


async def test_a_waiting_job_holds_no_place_and_uses_no_attempt(app, run, approval):
    jobs = [await approval.now() for _ in range(2)]
    await run()
    for job in [await app.get(job) for job in jobs]:
        assert (job.state, job.attempt, job.wait.name) == ("waiting", 0, "ok")
    assert await app.signal("other", id=jobs[0].id) == 1
    assert await app.signal("ok", {"by": "u1"}, id=jobs[1].id) == 1
    await run()
    assert await app.result(jobs[1]) == [{"by": "u1"}]
    assert len((await app.get(jobs[0])).runs) == 1
    assert await app.signal("ok", name="approval") == 1


async def test_each_signal_serves_one_wait_in_order_and_once_drops_a_repeat(app, run, approval):
    job = await approval.now(3)
    counts = [await app.signal("ok", n, id=job.id, once=n) for n in (1, 2, 1)]
    await run()
    counts += [await app.signal("ok", n, id=job.id, once=n) for n in (2, 3)]
    await run()
    assert (counts, await app.result(job)) == ([1, 1, 0, 0, 1], [1, 2, 3])


@pytest.mark.parametrize(("days", "result"), [(2, ["yes"]), (4, "late")])
async def test_the_deadline_is_fixed_and_a_signal_before_it_wins(app, run, approval, days, result):
    job = await approval.now()
    await run()
    await app.pause("approval")
    await run(days=days)
    await app.signal("ok", "yes", id=job.id)
    await app.resume("approval")
    await run(days=30)
    assert await app.result(job) == result


async def test_a_signal_that_comes_while_the_run_is_ending_wakes_the_job(app, run):
    @app.job
    async def work():
        try:
            return await current_job().wait_for("ok")
        finally:
            await app.signal("ok", "just in time", id=current_job().id, once=1)

    job = await work.now()
    await run()
    assert await app.result(job, timeout=0) == "just in time"


async def test_another_process_s_signal_and_a_short_sleep_need_no_poll(make_app):
    app, caller = make_app(process_every="1 hour"), make_app()

    @app.job
    async def work():
        await current_job().sleep(0.05)
        return await current_job().wait_for("ok")

    async with app.worker():
        job = await caller.now("work")
        await until(lambda: (wait := caller.sync.get(job).wait) and wait.name == "ok")
        await caller.signal("ok", 7, id=job.id)
        assert (await reaches(caller, job, "succeeded")).result == 7


async def test_a_signal_is_kept_for_a_schedule_s_next_tick_and_used_once(app, run):
    got = []

    @app.job(every="1 day")
    async def daily():
        with suppress(TimeoutError):
            got.append(await current_job().wait_for("ok", 0))

    await run()
    await app.signal("ok", 1, name="daily")
    for _ in range(2):
        await run(days=1)
    assert (got, len((await app.get(name="daily")).runs)) == ([1], 2)


async def test_a_job_holds_only_so_many_unused_signals(app, approval):
    job = await approval.now()
    for _ in range(2):
        await app.signal("ok", "x" * 900_000, id=job.id)
    with pytest.raises(InvalidArguments, match="too many signals"):
        await app.signal("ok", "x" * 900_000, id=job.id)


async def test_reschedule_ends_a_sleep_and_leaves_a_wait_for_a_signal(app, run, approval):
    nap = app.job("nap")(lambda: current_job().sync.sleep("1 year"))
    jobs = await nap.now(), await approval.now()
    await run()
    assert await app.reschedule("in 1 hour", state="waiting") == 1
    await run(minutes=59)
    assert (await app.get(jobs[0])).state == "waiting"
    await run(minutes=2)
    assert [(await app.get(job)).state for job in jobs] == ["succeeded", "waiting"]


async def test_a_cancelled_wait_goes_on_after_a_retry(app, run, approval):
    job = await approval.now()
    await run()
    await app.cancel(id=job.id)
    assert await app.signal("ok", id=job.id) == 0
    await app.retry(id=job.id)
    await run(days=1)
    assert (await app.get(job)).state == "waiting"
    await run(days=2)
    assert await app.result(job) == "late"


async def test_a_debounced_call_begins_a_new_pass_of_a_waiting_job(app, run):
    seen = []

    @app.job
    async def work(n: int):
        await current_job().step("note", seen.append, n)
        await current_job().sleep("1 day")

    for n in range(2):
        await work.options(debounce=Debounce("k", "1 second")).now(n)
        await run(seconds=2)
    assert seen == [0, 1]


async def in_a_task_group(*awaitables):
    async with asyncio.TaskGroup() as group:
        for one in awaitables:
            group.create_task(one)


@pytest.mark.parametrize("together", [asyncio.gather, in_a_task_group])
async def test_steps_under_way_finish_and_no_other_starts_once_a_wait_suspends(
    app, run, db, together
):
    calls = []

    async def slow():
        await until(lambda: db.jobs_steps.count_documents({"kind": "sleep"}))
        calls.append("slow")

    @app.job
    async def work():
        job = current_job()
        try:
            await together(job.step("slow", slow), job.sleep("1 hour"))
        except BaseException:
            return "swallowed"
        finally:
            await job.step("last", calls.append, "last")

    job = await work.now()
    await run()
    assert ((await app.get(job)).state, calls) == ("waiting", ["slow"])
    await run(hours=1)
    assert ((await app.get(job)).state, calls) == ("succeeded", ["slow", "last"])


async def test_join_gives_the_final_states_in_order_and_keeps_the_jobs(app, run):
    @app.job(keep="1 minute")
    async def part(n: int):
        if n == 1:
            raise Abort("bad")
        return n

    @app.job
    async def whole():
        job = current_job()
        ids = await job.step("parts", part.push, [{"n": n} for n in range(3)])
        parts = await job.join(ids)
        await job.wait_for("go")
        return [(one.state, one.result) for one in parts]

    parent = await part.now(5)
    job = await whole.options(after=parent).now()
    await run()
    await app.retry(name="part")
    await app.pause("part")
    await run(days=1)
    assert (await app.get(job)).parents == (parent.id,)
    await app.signal("go", id=job.id)
    await run()
    assert await app.result(job) == [["succeeded", 0], ["failed", None], ["succeeded", 2]]


async def test_a_join_of_jobs_that_each_replay_adds_again_fails(app, run):
    part = app.job("part")(lambda: None)

    @app.job
    async def whole():
        await current_job().join(await part.schedule("in 1 hour"))

    job = await whole.now()
    await run()
    await run(hours=1)
    assert "Add its jobs in a step" in (await app.get(job)).error


async def test_a_pass_joins_only_so_many_jobs(app, run, monkeypatch):
    monkeypatch.setattr("scheduler.store.steps.MAX_PARENTS", 3)
    part = app.job("part")(lambda: None)

    @app.job
    async def whole():
        for _ in range(2):
            await current_job().join(await current_job().step("parts", part.push, [{}] * 2))

    job = await whole.now()
    await run()
    assert "joins at most 3 jobs" in (await app.get(job)).error
