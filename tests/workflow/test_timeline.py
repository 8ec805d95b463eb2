import json
from contextlib import suppress
from datetime import timedelta

import pytest

from scheduler import InvalidArguments, Retry, current_job
from scheduler.worker.telemetry.status import RunCounter
from tests.support.orders import SECRET, waiting_order


@pytest.fixture
def app(make_app):
    return make_app(secret_keys="k" * 32)


async def test_a_wait_for_a_signal_is_explained_with_its_deadline_and_stray_signals(app):
    job = await waiting_order(app)
    for _ in range(2):
        await app.signal("aproved", "x" * 1000, id=job.id)
    assert await app.explain(job) == [
        f"It waits for the signal 'approved', until {job.wait.until:%Y-%m-%d %H:%M:%S} UTC.",
        "It holds only signals with other names: 'aproved'.",
        'No live worker runs "order".',
    ]
    timeline = await app.timeline(job)
    assert [(step.name, step.status) for step in timeline.steps] == [
        ("sign-in", "succeeded"),
        ("charge", "succeeded"),
        ("approved", "waiting"),
    ]
    assert timeline.signals == {"aproved": 2}
    assert SECRET not in json.dumps(timeline.to_dict()) + repr(timeline)
    assert timeline.to_dict()["steps"][0]["result"] == "**********"
    assert set(job.to_dict()["wait"]) == {"kind", "name", "until", "jobs"}
    await app.cancel(id=job.id)
    assert (await app.timeline(job)).steps[-1].status == "stopped"


async def test_a_join_names_only_the_jobs_that_have_not_ended(app, run):
    ids = await app.push("part", [{}] * 30)
    job = await app.job("whole")(lambda: current_job().sync.join(ids)).now()
    await run()
    await app.cancel(id=ids[0])
    assert (await app.explain(job))[1] == (
        f"29 of them have not ended: {', '.join(ids[1:6])} and 24 more."
    )
    assert (await app.timeline(job)).unfinished == tuple(ids[1:21])
    [listed] = (await app.page(name="whole", brief=True)).jobs
    assert (listed.wait.kind, listed.wait.jobs) == ("join", ())


async def test_each_step_has_a_status_and_each_wait_for_a_time_a_reason(app, run):
    @app.job
    async def flow():
        job = current_job()
        await job.sleep("1 hour")
        with suppress(TimeoutError):
            await job.wait_for("reply", 0)
        with suppress(ValueError):
            await job.step("parse", int, "x")
        await job.options(retry=Retry(2, delay="1 hour")).step("again", int, "x")

    job = await flow.now()
    await run()
    assert (await app.explain(job))[0].startswith("It waits for the end of a sleep, until 20")
    await run(hours=1, seconds=1)
    assert (await app.explain(job))[0].startswith("It waits for the next attempt of the step 'ag")
    steps = (await app.timeline(job)).steps
    assert [step.status for step in steps] == ["succeeded", "timed out", "failed", "retrying"]
    assert steps[-1].error.startswith("ValueError: invalid literal")
    await app.cancel(id=job.id)
    assert (await app.timeline(job)).steps[-1].status == "failed"


async def test_a_timeline_is_bounded_in_steps_and_bytes_and_reaches_every_value(app, run):
    @app.job
    async def long():
        for n in range(60):
            await current_job().step("fetch", lambda n=n: "x" * 900_000 if n % 20 == 19 else n)

    job = await long.now()
    await run()
    latest = await app.timeline(job)
    assert (latest.offset, latest.total, len(latest.steps)) == (10, 60, 50)
    assert [step.result for step in latest.steps[:11]] == [*range(10, 19), None, 20]
    assert [step.omitted_bytes > 900_000 for step in latest.steps[8:10]] == [False, True]
    [whole] = (await app.timeline(job, offset=19, limit=1)).steps
    assert (len(whole.result), whole.omitted_bytes) == (900_000, 0)
    assert (await app.timeline(job, offset=2**70)).steps == ()
    assert (await app.timeline("0" * 24)).total == 0
    for wrong in ({"limit": 0}, {"limit": 1001}, {"offset": -1}, {"offset": "1"}):
        with pytest.raises(InvalidArguments):
            await app.timeline(job, **wrong)


async def test_a_waiting_workflow_is_not_late_blocked_or_failed(app):
    job = await app.job("waits")(lambda: current_job().sync.wait_for("go")).now()
    counter, events = RunCounter(["waits"]), []
    for kind in ("failed", "retrying", "error"):
        app.on(kind)(events.append)

    async def drain():
        worker = app.worker()
        worker.on_released.append(counter.released)
        async with worker:
            await worker.drain()

    await drain()
    app.clock.advance(timedelta(days=2))
    stats = (await app.stats())["waits"]
    assert (stats.waiting, stats.oldest_due_age) == (1, None)
    assert [one for one in await app.check() if one.topic == "jobs"] == []
    await app.signal("go", id=job.id)
    await drain()
    counts = counter["waits"]
    assert {kind for kind, count in counts.runs.items() if count} == {"suspended", "succeeded"}
    assert counts.waits.total < timedelta(hours=1).total_seconds()
    assert events == []
