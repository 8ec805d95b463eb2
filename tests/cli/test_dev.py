"""`scheduler dev` as a real process, in a project of a user's."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from scheduler import Scheduler
from scheduler.local import find_mongod, free_port
from tests.support.servers import data_directory

JOBS = """
import os, time
from pathlib import Path
from scheduler import Scheduler

app = Scheduler()

@app.job()
def held():
    Path("pid").write_text(str(os.getpid()))
    Path("started").touch()
    while not Path("go").exists():
        time.sleep(0.02)
    return "done"
"""
QUIET = ("--app", "mine:app", "--no-dashboard")


class Project:
    def __init__(self, directory, data):
        self.directory, self.data = directory, Path(data)
        self.url = f"mongodb://127.0.0.1:{free_port()}/dev_command"
        self.log = directory / "log"
        self.processes = []
        (directory / "mine.py").write_text(JOBS)

    def dev(self, *flags, **environment):
        environment = {
            **os.environ,
            "HOME": str(self.data),
            "XDG_DATA_HOME": str(self.data),
            "SCHEDULER_MONGOD": str(find_mongod()),
            "SCHEDULER_MONGO_URL": self.url,
            **environment,
        }
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "scheduler", "dev", *(flags or QUIET)],
                cwd=self.directory,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)

    def start_job(self, url=None):
        """Schedule the job from this process, and return the id of the process that runs it."""
        if url is None:
            self.wait_for_mongodb()
        with closing(Scheduler(url or self.url).sync) as client:
            client.now("held")
        self.wait_for((self.directory / "started").exists)
        return int((self.directory / "pid").read_text())

    def wait_for_mongodb(self):
        self.wait_for(lambda: "Started MongoDB" in self.log.read_text())

    def results(self, url=None):
        with closing(Scheduler(url or self.url).sync) as client:
            return [job.result for job in client.jobs(name="held")]

    def said(self, text):
        self.wait_for(lambda: text in self.log.read_text())

    def release(self):
        (self.directory / "go").touch()

    def servers(self):
        """The process ids in mongod's lock files, which a clean shutdown empties."""
        locks = [lock.read_text() for lock in self.data.rglob("mongod.lock")]
        return [int(pid) for pid in locks if pid]


@pytest.fixture
def project(tmp_path):
    with data_directory() as data:
        project = Project(tmp_path, data)
        yield project
        project.release()
        for process in project.processes:
            process.terminate()
            process.wait()
        for pid in project.servers():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def test_ctrl_c_lets_the_job_finish_then_stops_mongodb_and_keeps_its_data(project):
    dev = project.dev()
    project.start_job()
    assert len(project.servers()) == 1

    os.killpg(dev.pid, signal.SIGINT)  # as a terminal does
    project.wait_for(lambda: "stopping" in project.log.read_text().lower())
    project.release()

    assert dev.wait(60) == 0
    assert project.servers() == []

    dev = project.dev()
    project.wait_for_mongodb()
    assert project.results() == ["done"]
    dev.terminate()
    assert dev.wait(60) == 0
    assert project.servers() == []


def test_mongodb_is_stopped_when_the_worker_dies(project):
    dev = project.dev()
    os.kill(project.start_job(), signal.SIGKILL)
    assert dev.wait(60) == 128 + signal.SIGKILL
    assert project.servers() == []


def test_a_mongodb_that_was_running_is_used_and_left_running(project, own_mongod):
    dev = project.dev(SCHEDULER_MONGO_URL=own_mongod.url)
    project.start_job(own_mongod.url)
    project.release()
    dev.terminate()

    assert dev.wait(60) == 0
    assert not list(project.data.rglob("mongod.lock"))
    assert project.results(own_mongod.url) == ["done"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's parent-death signal")
def test_the_worker_does_not_outlive_a_killed_dev(project, own_mongod):
    dev = project.dev(SCHEDULER_MONGO_URL=own_mongod.url)
    worker = Path(f"/proc/{project.start_job(own_mongod.url)}")
    project.release()
    assert (worker / "cwd").exists()

    dev.kill()

    project.wait_for(lambda: not (worker / "cwd").exists())  # a zombie has no directory either


def test_a_mongod_that_cannot_run_is_a_plain_error(project):
    dev = project.dev(SCHEDULER_MONGOD=str(project.directory / "missing"))
    assert dev.wait(60) != 0
    assert "SCHEDULER_MONGOD is" in project.log.read_text()
    assert "Traceback" not in project.log.read_text()


def test_init_then_dev_runs_a_job_and_serves_the_dashboard_beside_a_taken_port(project):
    subprocess.run([sys.executable, "-m", "scheduler", "init"], cwd=project.directory, check=True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        dev = project.dev("--port", str(taken.getsockname()[1]))
        project.said("The scheduler is running")
        project.said("The dashboard is at")
    port = int(re.search(r"the dashboard uses (\d+)", project.log.read_text())[1])
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/") as page:
        assert "pulse" in page.read().decode()

    dev.terminate()
    assert dev.wait(60) == 0
    assert project.servers() == []
    socket.create_server(("127.0.0.1", port)).close()  # The dashboard has let go of it.


def test_a_save_reloads_and_broken_code_or_settings_wait_for_the_next(project, own_mongod):
    code, env = project.directory / "mine.py", project.directory / ".env"
    dev = project.dev(SCHEDULER_MONGO_URL=own_mongod.url)
    project.start_job(own_mongod.url)

    code.write_text("def broken(:\n")
    project.said("mine.py, line 1: SyntaxError")
    env.write_text("SCHEDULER_MAX_CONCURRENCY=many\n")
    code.write_text(JOBS.replace('"done"', "app.settings.max_concurrency"))
    project.said("Wrong setting max_concurrency")
    project.release()
    env.write_text("SCHEDULER_MAX_CONCURRENCY=7\n")

    # The run that the reload interrupted is taken up by the new code.
    project.wait_for(lambda: project.results(own_mongod.url) == [7])
    assert dev.poll() is None
    assert "Traceback" not in project.log.read_text()


def test_jobs_that_are_broken_from_the_start_are_one_error_and_start_no_server(project):
    (project.directory / "mine.py").write_text("\nimport nowhere\n")
    assert project.dev().wait(60) == 1
    assert project.log.read_text() == (
        "Error: Cannot import mine:app. mine.py, line 2: "
        "ModuleNotFoundError: No module named 'nowhere'\n"
    )
    assert not list(project.data.rglob("mongod.lock"))
