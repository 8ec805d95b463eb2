import asyncio
import time
from pathlib import Path

import pytest

from scheduler import InvalidArguments, Retry, Snooze, current_job
from tests.support.waiting import drain, reaches, until


def listen(app, *types, name=None):
    heard = []

    async def note(event):
        heard.append(event)

    for type in types:
        app.on(type, name=name)(note)
    return heard


async def on_loop(gate: str):
    current_job().progress(40, "reading")
    await until(Path(gate).exists)
    current_job().progress(100)


def blocking(gate: str):
    current_job().progress(40, "reading")
    while not Path(gate).exists():
        time.sleep(0.01)
    current_job().progress(100)


@pytest.mark.parametrize("run_in", ["loop", "thread", "process"])
async def test_progress_is_heard_once_it_is_stored_and_the_last_before_the_end(
    app, tmp_path, run_in
):
    export = app.job("export", run_in=run_in)(on_loop if run_in == "loop" else blocking)
    heard = listen(app, "progress", "succeeded", "complete", name="export")
    job = await export.now(str(tmp_path / "gate"))
    async with app.worker() as worker:
        await until(lambda: heard)
        stored = await app.get(job.id)
        (tmp_path / "gate").touch()
        await worker.drain()
    assert (stored.state, stored.progress) == ("running", 40)
    assert [(one.type, one.job.progress, one.job.progress_message) for one in heard] == [
        ("progress", 40, "reading"),
        ("progress", 100, None),
        ("succeeded", 100, None),
        ("complete", 100, None),
    ]


async def test_progress_that_has_not_changed_is_not_heard_again(app):
    @app.job
    async def export():
        current_job().progress(40)
        await until(lambda: heard)
        current_job().log("still at it")
        await until(lambda: app.sync.get(job.id).logs)

    heard, job = listen(app, "progress"), await export.now()
    async with app.worker() as worker:
        await worker.drain()
    assert [event.job.progress for event in heard] == [40]
    assert worker._publisher._last_progress == {}


async def test_complete_follows_each_run_that_succeeds_or_fails(app):
    @app.job(retry=Retry(2, delay=0))
    async def act(how: str):
        if how != "succeed":
            raise Snooze("1 hour") if how == "snooze" else KeyError(how)

    heard = listen(app, "complete")
    jobs = {how: await act.now(how) for how in ("succeed", "fail", "snooze")}
    child = await app.now("act", {"how": "succeed"}, after=[jobs["fail"]])
    async with app.worker():
        await reaches(app, child, "failed")
        await until(lambda: app.sync.get(jobs["snooze"].id).runs)
        await reaches(app, jobs["succeed"], "succeeded")
    assert sorted((one.job.data["how"], one.job.state, bool(one.exception)) for one in heard) == [
        ("fail", "failed", True),
        ("fail", "queued", True),
        ("succeed", "succeeded", False),
    ]


async def test_complete_follows_a_run_that_was_cancelled(app):
    @app.job
    async def hang():
        await app.cancel(id=current_job().id)
        await asyncio.Event().wait()

    heard = listen(app, "complete")
    await hang.now()
    await drain(app)
    assert [event.job.state for event in heard] == ["cancelled"]


async def test_a_stream_gets_the_new_events_only_if_it_names_them(app):
    @app.job
    async def export():
        current_job().progress(50)

    listen(app, "progress", "complete")
    worker = app.worker()
    plain, named = worker.events(), worker.events("progress", "complete")
    await export.now()
    async with worker:
        await worker.drain()
    assert [event.type async for event in plain] == ["started", "succeeded", "stopped"]
    assert [event.type async for event in named] == ["progress", "complete"]
    with pytest.raises(InvalidArguments, match='Did you mean "complete"'):
        worker.events("completed")


async def test_the_progress_of_a_bulk_call_is_heard_once_for_each_job(app):
    @app.bulk(2)
    async def index(items: list[int]):
        current_job().progress(40)
        await until(lambda: heard)

    heard = listen(app, "progress")
    await app.push("index", [{"item": 1}, {"item": 2}])
    await drain(app)
    seen = [(one.job.data, one.job.state, one.job.progress) for one in heard]
    assert seen == [({"item": 1}, "running", 40), ({"item": 2}, "running", 40)]
