import json
import signal
from collections import Counter

from tests.support.processes import exit_code
from tests.support.waiting import reaches, until


async def test_three_workers_run_five_thousand_jobs_from_a_fourth_process_once_each(
    app, deployment
):
    deployment.define("""
        @app.job
        async def count(n: int):
            mark("ran", n=n)
    """)
    workers = [deployment.worker() for _ in range(3)]
    await until(lambda: all(" runs " in worker.output() for worker in workers))
    script = "from jobs import *; count.sync.push({'n': n} for n in range(5000))"
    assert await exit_code(deployment.python("-c", script)) == 0
    assert await exit_code(deployment.worker("--drain", max_concurrency=1)) == 0
    ran = deployment.marks("ran")
    assert Counter(mark["n"] for mark in ran) == Counter(range(5000))
    assert {mark["pid"] for mark in ran} >= {worker.pid for worker in workers}
    assert await app.count(state="succeeded") == 5000


async def test_a_killed_workers_job_runs_again_with_no_attempt_used(app, deployment):
    deployment.define("""
        @app.job
        async def work():
            mark("start")
            while not is_open("gate"):
                await asyncio.sleep(0.01)
    """)
    job = await app.now("work")
    first = deployment.worker(lock_lifetime=2)
    await until(lambda: deployment.marks("start"))
    first.kill()
    await exit_code(first)
    deployment.open("gate")
    deployment.worker()
    job = await reaches(app, job, "succeeded")
    assert [(run.outcome, run.attempt) for run in job.runs] == [("lost", 1), ("succeeded", 1)]


async def test_sigterm_lets_a_short_job_finish_and_gives_an_endless_one_back(app, deployment):
    deployment.define("""
        @app.job
        async def short():
            mark("start")
            while not is_open("gate"):
                await asyncio.sleep(0.01)

        @app.job
        async def endless():
            mark("start")
            try:
                await asyncio.Event().wait()
            finally:
                mark("stopped", state=(await app.get(current_job().id)).state)
    """)
    short, endless = await app.now("short"), await app.now("endless")
    worker = deployment.worker(shutdown_timeout=2)
    await until(lambda: len(deployment.marks("start")) == 2)
    worker.send_signal(signal.SIGTERM)
    await until(lambda: "Stopping" in worker.output())
    late = await app.now("short")
    deployment.open("gate")
    assert await exit_code(worker) == 0
    assert (await app.get(short.id)).state == "succeeded"
    assert deployment.marks("stopped")[0]["state"] == "running"
    back = await app.get(endless.id)
    assert (back.state, back.attempt, back.next_run_at) == ("queued", 0, endless.next_run_at)
    assert (await app.get(late.id)).runs == ()


async def test_log_lines_are_json_and_name_their_job(app, deployment):
    deployment.define("""
        import logging

        @app.job
        def chatty():
            logging.getLogger("shop").info("hello")
    """)
    job = await app.now("chatty")
    worker = deployment.worker("--drain")
    assert await exit_code(worker) == 0
    lines = [json.loads(line) for line in worker.output().splitlines()]
    about = [line["message"].split()[0] for line in lines if line.get("job_id") == job.id]
    assert about == ["hello", "Succeeded"]


async def test_a_mistake_on_the_command_line_is_one_clear_message(deployment):
    missing = deployment.worker("--app", "tasks:app")
    assert await exit_code(missing) == 1
    assert missing.output().startswith('Error: There is no module "tasks"')
    deployment.define("")
    wrong = deployment.worker(process_every="often")
    assert await exit_code(wrong) == 1
    assert "process_every" in wrong.output()
    assert "Traceback" not in wrong.output()


async def test_handlers_get_asyncios_own_subprocesses(app, deployment):
    deployment.define("""
        @app.job
        async def shell():
            child = await asyncio.create_subprocess_shell("exit 3", process_group=0)
            return await child.wait()
    """)
    job = await app.now("shell")
    assert await exit_code(deployment.worker("--drain")) == 0
    assert await app.result(job) == 3
