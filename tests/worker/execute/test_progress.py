import asyncio

import pytest

from scheduler import InvalidArguments, current_job
from tests.support.profiler import profiled
from tests.support.waiting import drain, until


async def test_progress_and_log_lines_show_while_the_job_runs(app):
    @app.job
    async def export():
        current_job().progress(40, "reading")
        current_job().log("opened")
        await asyncio.Event().wait()

    job = await export.now()
    async with app.worker():
        await until(lambda: app.sync.get(job.id).progress)
        job = await app.get(job.id)
    assert (job.progress, job.progress_message, job.logs) == (40, "reading", ("opened",))


async def test_a_tight_loop_of_notes_costs_few_writes_and_bounded_space(app, db):
    @app.job
    def busy():
        job = current_job()
        for n in range(20_000):
            job.progress(n / 200)
            job.checkpoint(n)
        for n in range(300):
            job.log(f"{n} {'x' * 2000}")
        with pytest.raises(InvalidArguments):
            job.progress(101)

    job = await busy.now()
    with profiled(db) as profile:
        await drain(app)
    job = await app.get(job.id)
    assert (job.state, job.progress) == ("succeeded", 19_999 / 200)
    assert [line.split()[0] for line in job.runs[0].logs] == [str(n) for n in range(200, 300)]
    assert {len(line) for line in job.runs[0].logs} == {500}
    assert profile.count_documents({"op": "update"}) < 100


async def test_a_job_given_back_at_shutdown_resumes_from_its_checkpoint(app):
    handled = []

    @app.job
    async def migrate():
        job = current_job()
        for row in range(job.last_checkpoint or 0, 6):
            handled.append(row)
            job.checkpoint(row + 1)
            if row == 2:
                await asyncio.Event().wait()

    job = await migrate.now()
    async with app.worker():
        await until(lambda: len(handled) == 3)
    await drain(app)
    job = await app.get(job.id)
    assert handled == list(range(6))
    assert [(run.outcome, run.attempt) for run in job.runs] == [
        ("interrupted", 1),
        ("succeeded", 1),
    ]
