"""A frozen worker's child processes end before their locks expire."""

import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from scheduler.worker.execute.processes.guard import Guard
from tests.support.waiting import reaches, until

JOBS = """
    import ctypes

    @app.job(run_in="process")
    def holds_the_gil(seconds: int):
        mark("start")
        if len(open("marks").readlines()) == 1:
            ctypes.PyDLL(None).sleep(seconds)
"""


async def test_a_frozen_workers_child_is_killed_in_time_and_uses_no_attempt(app, db, deployment):
    deployment.define(JOBS)
    job = await app.now("holds_the_gil", {"seconds": 1000})
    worker = deployment.worker(lock_lifetime=3)
    child = psutil.Process((await until(lambda: deployment.marks("start")))[0]["pid"])
    worker.send_signal(signal.SIGSTOP)
    await until(lambda: child.status() == psutil.STATUS_ZOMBIE)
    assert app.clock.now() < db.jobs.find_one()["lockExpiresAt"]
    worker.send_signal(signal.SIGCONT)
    job = await reaches(app, job, "succeeded")
    assert [(run.outcome, run.attempt) for run in job.runs] == [
        ("interrupted", 1),
        ("succeeded", 1),
    ]


async def test_a_live_workers_child_outlasts_its_lock_lifetime_and_the_guards_death(
    app, deployment
):
    deployment.define(JOBS)
    job = await app.now("holds_the_gil", {"seconds": 3})
    worker = psutil.Process(deployment.worker(lock_lifetime=2).pid)
    await until(lambda: deployment.marks("start"))

    def guards():
        alive = [one for one in worker.children() if one.status() != psutil.STATUS_ZOMBIE]
        return [one for one in alive if "scheduler-guard" in " ".join(one.cmdline())]

    (first,) = guards()
    first.kill()
    await until(lambda: not first.is_running() and guards())
    assert len((await reaches(app, job, "succeeded")).runs) == 1


def test_a_run_whose_guard_could_not_start_leaves_no_deadline_behind(monkeypatch):
    guard = Guard(0)
    run = SimpleNamespace(lease=SimpleNamespace(renewed=time.monotonic()), stop=lambda _: None)
    idle, busy = (subprocess.Popen(["sleep", "100"], start_new_session=True) for _ in range(2))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/missing")
        with pytest.raises(FileNotFoundError), guard.watching(idle.pid, run):
            pass
    with guard.watching(busy.pid, run):
        assert busy.wait() == -signal.SIGKILL
    guard.close()
    idle.terminate()
    assert idle.wait() == -signal.SIGTERM
