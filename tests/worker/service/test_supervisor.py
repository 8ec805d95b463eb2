import os
import re
import signal

from tests.support.probes import probed_worker
from tests.support.processes import exit_code, gone
from tests.support.waiting import reaches, until

JOBS = """
    @app.lifespan
    async def note():
        if is_open("broken"):
            raise RuntimeError("The pool is down")
        mark("up")
        yield

    @app.job
    async def quick():
        pass

    @app.job(concurrency=1)
    async def held(gate: str):
        mark("start")
        while not is_open(gate):
            await asyncio.sleep(0.01)
"""


def pids(deployment, what):
    return [mark["pid"] for mark in deployment.marks(what)]


async def test_dead_children_are_replaced_and_one_address_keeps_their_counts(app, deployment):
    deployment.define(JOBS)
    probe = await probed_worker(deployment, "--processes", "2")
    await probe.answers("/readyz", 200)

    def succeeded():
        return probe.metric("scheduler_runs_total", name="held", outcome="succeeded")

    await app.push("held", [{"gate": "gate"}] * 2)
    await until(lambda: probe.metric("scheduler_running", name="held") == 2)
    deployment.open("gate")
    await until(lambda: succeeded() == 2)
    for pid in pids(deployment, "up"):
        os.kill(pid, signal.SIGKILL)
    await probe.answers("/readyz", 503)
    assert probe.get("/healthz").status_code == 200
    await until(lambda: len(pids(deployment, "up")) == 4)
    await probe.answers("/readyz", 200)
    assert succeeded() == 2
    assert probe.metric("scheduler_process_restarts_total") == 2
    await app.now("held", {"gate": "gate"})
    await until(lambda: succeeded() == 3)

    frozen = pids(deployment, "up")[-1]
    os.kill(frozen, signal.SIGSTOP)
    probe.process.kill()
    await until(lambda: all(map(gone, pids(deployment, "up"))))


async def test_a_frozen_child_fails_the_parents_health(deployment):
    deployment.define(JOBS)
    probe = await probed_worker(deployment, "--processes", "1", lock_lifetime=1)
    await probe.answers("/readyz", 200)
    (child,) = pids(deployment, "up")
    os.kill(child, signal.SIGSTOP)
    await probe.answers("/healthz", 503, f"Process {child} has not answered")


async def test_a_signal_to_every_process_counts_once_and_a_second_ends_the_wait(app, deployment):
    deployment.define(JOBS)
    short = await app.now("held", {"gate": "gate"})
    endless = await app.now("held", {"gate": "never"})
    probe = await probed_worker(deployment, "--processes", "2", shutdown_timeout="1 hour")
    await until(lambda: len(pids(deployment, "start")) == 2)
    for pid in [probe.process.pid, *pids(deployment, "start")]:
        os.kill(pid, signal.SIGINT)
    await until(lambda: probe.get("/readyz").text.count("Stopping") == 3)
    deployment.open("gate")
    assert len((await reaches(app, short, "succeeded")).runs) == 1
    assert (await app.get(endless.id)).state == "running"
    probe.process.send_signal(signal.SIGTERM)
    assert await exit_code(probe.process) == 0
    assert (await app.get(endless.id)).state == "queued"
    assert [gone(pid) for pid in pids(deployment, "up")] == [True, True]


async def test_drain_outlasts_a_job_that_ends_its_process_and_keeps_to_its_names(app, deployment):
    deployment.define(
        JOBS
        + """
    @app.job
    def fatal():
        if not is_open("died"):
            open("died", "w").close()
            os._exit(0)
    """
    )
    await app.push("quick", [{}] * 50)
    await app.now("fatal")
    await app.now("held", {"gate": "never"})
    worker = deployment.worker("--processes=2", "--drain", "--names=quick,fatal", lock_lifetime=1)
    assert await exit_code(worker) == 0
    assert await app.count(state="succeeded") == 51
    assert "exited with code 0. Another starts" in worker.output()
    assert deployment.marks("start") == []


async def test_a_child_that_cannot_start_ends_the_command_with_its_error(deployment):
    deployment.define(JOBS)
    deployment.open("broken")
    worker = deployment.worker("--processes", "2")
    assert await exit_code(worker) == 1
    assert "The pool is down" in worker.output()
    assert "Another starts" not in worker.output()


async def test_replacements_back_off_and_five_that_cannot_start_end_the_command(deployment):
    deployment.define(JOBS)
    script = """
import sys
from scheduler.settings import load_settings
from scheduler.worker.service.hard_exit import Origin
from scheduler.worker.service.supervisor import Supervisor
crash = [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"]
sys.exit(Supervisor(crash, Origin(None), 1, load_settings(), drain=False).run())
"""
    parent = deployment.python("-c", script)
    assert await exit_code(parent) == 128 + signal.SIGKILL
    assert re.findall(r"starts in (\S+) s", parent.output()) == ["0.25", "0.5", "1", "2"]
