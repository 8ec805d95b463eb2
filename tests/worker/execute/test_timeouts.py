"""A timeout is judged by the handler's own time, whatever holds up the event loop."""

import asyncio
import os
import time
from pathlib import Path

import pytest

from tests.support.processes import exit_code
from tests.support.waiting import drain, reaches, until

TIMEOUT = 0.5


def work(folder: str, how: str):
    Path(folder, how).touch()
    while not Path(folder, "blocked").exists():
        time.sleep(0.005)
    match how:
        case "raise":
            raise ValueError("mine")
        case "exit":
            os._exit(3)
        case "overrun":
            time.sleep(TIMEOUT * 1.1)
    return "done"


async def pausing(job, call_next):
    await asyncio.sleep(0.01)
    try:
        return await call_next()
    finally:
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("middleware", [False, True])
@pytest.mark.parametrize("run_in", ["thread", "process"])
@pytest.mark.parametrize(
    ("how", "error"), [("return", None), ("raise", "ValueError"), ("overrun", "TimeoutError")]
)
async def test_a_run_is_judged_by_when_its_handler_returned(
    app, tmp_path, run_in, middleware, how, error
):
    if middleware:
        app.middleware(pausing)
    job = await run_beside_a_blocked_loop(app, tmp_path, run_in, how)
    assert (job.error and job.error.split(":")[0], job.result) == (error, None if error else "done")


async def test_a_child_that_dies_while_the_loop_is_blocked_is_reported_as_dead(app, tmp_path):
    job = await run_beside_a_blocked_loop(app, tmp_path, "process", "exit")
    assert "exited with code 3" in job.error


async def run_beside_a_blocked_loop(app, folder, run_in, how):
    job = await app.job(run_in=run_in, timeout=TIMEOUT)(work).now(str(folder), how)
    async with app.worker() as worker:
        await until((folder / how).exists)
        (folder / "blocked").touch()
        time.sleep(TIMEOUT * 1.5)
        await worker.drain()
    return await app.get(job.id)


async def test_repeated_blocks_of_the_loop_do_not_time_out_a_run_in_its_middleware(app):
    @app.middleware
    async def held_up(job, call_next):
        for _ in range(3):
            asyncio.get_running_loop().call_soon(time.sleep, 0.25)
            await asyncio.sleep(0.001)
        return await call_next()

    job = await app.job("quick", timeout=0.2)(lambda: "done").now()
    await drain(app)
    assert (await app.get(job.id)).result == "done"


@pytest.mark.parametrize("after", [False, True])
async def test_middleware_that_hangs_is_timed_out(app, after):
    @app.middleware
    async def hang(job, call_next):
        if after:
            await call_next()
        await asyncio.Event().wait()

    job = await app.job("quick", timeout=0.05)(lambda: None).now()
    async with app.worker():
        assert "timed out" in (await reaches(app, job, "failed")).error


@pytest.mark.parametrize(("then", "error"), [("pass", None), ("1 / 0", "ZeroDivisionError")])
async def test_a_childs_start_does_not_count_towards_the_timeout(app, deployment, then, error):
    deployment.define(f"""
        if os.environ.setdefault("WORKER", str(os.getpid())) != str(os.getpid()):
            time.sleep(0.6)
            {then}

        @app.job(run_in="process", timeout=0.5)
        def quick(): ...
    """)
    job = await app.now("quick")
    assert await exit_code(deployment.worker("--drain")) == 0
    job = await app.get(job.id)
    assert (job.error and job.error.split(":")[0], len(job.runs)) == (error, 1)
