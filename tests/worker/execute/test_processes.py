import asyncio
import contextvars
import ctypes
import json
import logging
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from scheduler import Abort, Retry, Snooze, current_job
from scheduler.worker.execute.processes import pool
from tests.support.processes import exit_code
from tests.support.waiting import drain, reaches, until

opened = contextvars.ContextVar("opened", default=None)


def gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] in ("", "Z")


def in_process(app, function, **options):
    return app.job(run_in="process", **options)(function)


class Picky(ConnectionError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


def act(how: str = "pid"):
    current_job().log(f"about to {how}")
    match how:
        case "segfault":
            ctypes.string_at(0)
        case "exit":
            os._exit(3)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raise":
            raise Picky(503)
        case "raise a lock":
            error = Picky(504)
            error.lock = threading.Lock()
            raise error
        case "raise a local":

            class Local(Picky):
                pass

            raise Local(505)
        case "quit":
            raise SystemExit(2)
        case "abort":
            raise Abort("no use")
        case "snooze":
            raise Snooze("1 hour")
        case "return junk":
            return object()
    return os.getpid()


async def lifespan():
    opened.set(asyncio.get_running_loop())
    yield
    Path(os.environ["LEFT"], str(os.getpid())).touch()


async def on_the_lifespans_loop():
    return [os.getpid(), opened.get() is asyncio.get_running_loop()]


def hang(path: str):
    sleeper = subprocess.Popen(["sleep", "300"])
    current_job().checkpoint("halfway")
    Path(path).write_text(f"{os.getpid()} {sleeper.pid}")
    time.sleep(300)


def echo(text: str):
    for n in range(20_000):
        current_job().progress(n / 200, str(n))
    logging.getLogger("shop").warning("hello %s", "you", extra={"lock": threading.Lock()})
    return [text[::2], current_job().meta]


async def test_children_are_reused_bounded_and_leave_their_lifespans(app, tmp_path, monkeypatch):
    monkeypatch.setenv("LEFT", str(tmp_path))
    monkeypatch.setattr(pool, "LEAVE_GRACE", 30)
    app.lifespan(lifespan)
    await in_process(app, on_the_lifespans_loop, concurrency=2).push([{}] * 20)
    await drain(app)
    results = [job.result async for job in app.jobs(state="succeeded")]
    assert [same_loop for _, same_loop in results] == [True] * 20
    pids = {pid for pid, _ in results}
    assert len(pids) <= 2
    assert {int(path.name) for path in tmp_path.iterdir()} - {os.getpid()} == pids
    assert all(map(gone, pids))


async def test_a_crash_fails_only_its_job_and_keeps_its_last_line(app):
    work = in_process(app, act, concurrency=2)
    causes = {"segfault": "SIGSEGV", "exit": "code 3", "kill": "SIGKILL"}
    crashes = {how: await work.now(how) for how in causes}
    await work.push([{}] * 3)
    await drain(app)
    for how, job in crashes.items():
        job = await app.get(job.id)
        assert job.state == "failed"
        assert causes[how] in job.error
        assert list(job.runs[-1].logs) == [f"about to {how}"]
    assert await app.count(state="succeeded") == 3


async def test_the_worker_sees_what_a_handler_raised_or_could_not_return(app):
    retry = Retry(2, on=(Picky,), backoff=lambda attempt, error: error.status)
    work = in_process(app, act, concurrency=1, retry=retry)
    hows = ["raise", "raise a lock", "raise a local", "quit", "abort", "snooze", "return junk"]
    added = [await work.now(how) for how in hows]
    await drain(app)
    jobs = [await app.get(job.id) for job in added]
    assert [job.state for job in jobs] == [*["queued"] * 3, *["failed"] * 2, "queued", "succeeded"]
    assert [job.runs[-1].error for job in jobs[:5]] == [
        "Picky: status 503",
        "Picky: status 504",
        "Local: status 505",
        "SystemExit: 2",
        "Abort: no use",
    ]
    classes = [job.runs[-1].error_class for job in jobs[2:5]]
    assert classes[0].endswith(".<locals>.Local")
    assert classes[1:] == ["builtins.SystemExit", f"{Abort.__module__}.Abort"]
    assert "raise Picky(503)" in jobs[0].runs[-1].traceback
    assert jobs[5].runs[-1].outcome == "snoozed"
    assert "without a result" in str(jobs[6].to_dict())


async def test_a_cancel_kills_the_child_and_what_it_started(app, tmp_path):
    path = tmp_path / "pids"
    job = await in_process(app, hang).now(str(path))
    async with app.worker():
        child, sleeper = await until(lambda: path.exists() and path.read_text().split())
        await app.cancel(id=job.id)
        await reaches(app, job, "cancelled")
        assert gone(child)
        await until(lambda: gone(sleeper))


async def test_an_idle_child_that_died_fails_no_job_and_an_unneeded_one_retires(app, monkeypatch):
    work = in_process(app, act)
    async with app.worker() as worker:
        first = await reaches(app, await work.now(), "succeeded")
        os.kill(first.result, signal.SIGSTOP)  # So that it dies with the next job on its way.
        job = await work.now()
        await until(lambda: worker.runs)
        monkeypatch.setattr(pool, "IDLE_LIFETIME", 0.01)
        os.kill(first.result, signal.SIGKILL)
        second = await reaches(app, job, "succeeded")
        assert len(second.runs) == 1
        await until(lambda: gone(second.result))


async def test_large_values_notes_records_and_middlewares_changes_cross_over(app, caplog):
    @app.middleware
    async def tenant(job, call_next):
        job.meta["tenant"] = "acme"
        job.log("before")
        return [*await call_next(), "after"]

    job = await in_process(app, echo).now("ab" * 3_000_000)
    await drain(app)
    job = await app.get(job.id)
    assert job.result == ["a" * 3_000_000, {"tenant": "acme"}, "after"]
    assert list(job.runs[-1].logs) == ["before"]
    assert "19999" in str({**job.to_dict(), "data": None, "result": None})
    (record,) = [record for record in caplog.records if record.name == "shop"]
    assert (record.getMessage(), record.job, record.job_id) == ("hello you", "echo", job.id)


async def test_a_nested_handler_fails_with_what_to_do_instead(app):
    job = await in_process(app, lambda: None).now()
    await drain(app)
    assert "define it at the top level" in (await app.get(job.id)).error


SCRIPT = """
import asyncio, sys
from scheduler import Retry, Scheduler

app = Scheduler(database=sys.argv[1]) if "mp" not in __name__ else Scheduler()

class Mine(Exception): ...

@app.job(run_in="process", retry=Retry(2, on=(Mine,), delay=600))
def work():
    app.sync.schedule("in 1 hour", "follow-up")
    raise Mine("again")

async def main():
    await work.now()
    async with app.worker() as worker:
        await worker.drain()
"""


async def test_a_scripts_handler_runs_with_the_workers_settings(app, deployment):
    guarded = 'if __name__ == "__main__":\n    asyncio.run(main())'
    (deployment.folder / "script.py").write_text(SCRIPT + guarded)
    # The child's import finds another database in the environment.
    script = deployment.python("script.py", app.settings.database, database="not-this-one")
    assert await exit_code(script) == 0
    assert await app.count(name="follow-up") == 1
    (job,) = [job async for job in app.jobs(name="work")]
    assert (job.state, job.runs[-1].error) == ("queued", "Mine: again")


async def test_a_script_with_no_guard_is_not_run_again(app, deployment):
    (deployment.folder / "script.py").write_text(SCRIPT + "asyncio.run(main())")
    assert await exit_code(deployment.python("script.py", app.settings.database)) == 0
    (job,) = [job async for job in app.jobs()]
    assert 'under `if __name__ == "__main__":`' in job.error


async def test_a_signal_to_every_process_lets_the_run_finish(app, deployment):
    deployment.define("""
        import logging

        @app.job(run_in="process")
        def work():
            mark("start", group=os.getpgrp())
            while not is_open("gate"):
                time.sleep(0.01)
            logging.getLogger("shop").info("hello")
    """)
    job = await app.now("work")
    worker = deployment.worker()
    (start,) = await until(lambda: deployment.marks("start"))
    assert start["group"] != os.getpgid(worker.pid)
    os.kill(start["pid"], signal.SIGINT)
    os.kill(start["pid"], signal.SIGTERM)
    worker.terminate()
    await until(lambda: "Stopping" in worker.output())
    deployment.open("gate")
    assert await exit_code(worker) == 0
    assert (await app.get(job.id)).state == "succeeded"
    lines = [json.loads(line) for line in worker.output().splitlines()]
    said = [(line["job"], line["job_id"]) for line in lines if line["message"] == "hello"]
    assert said == [("work", job.id)]


@pytest.mark.parametrize("end", ["kill", "exec"])
async def test_a_child_that_holds_the_gil_does_not_outlive_its_worker(app, deployment, end):
    deployment.define("""
        import ctypes, subprocess

        @app.job(run_in="process")
        def hold():
            mark("start", sleeper=subprocess.Popen(["sleep", "100"]).pid)
            ctypes.PyDLL(None).sleep(100)

        @app.job
        async def replace():
            os.execvp("sleep", ["sleep", "100"])
    """)
    await app.now("hold")
    worker = deployment.worker()
    (start,) = await until(lambda: deployment.marks("start"))
    if end == "kill":
        worker.kill()
    else:
        await app.now("replace")
    await until(lambda: gone(start["pid"]) and gone(start["sleeper"]))
