"""Real `scheduler worker` processes, on a `jobs` module that the test writes."""

import copy
import json
import os
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.support.waiting import until

PRELUDE = """
import asyncio, json, os, signal, sys, threading, time
from scheduler import *

app = Scheduler()

def mark(what, **more):
    '''Leave a trace outside the scheduler.'''
    line = json.dumps({"what": what, "pid": os.getpid(), "at": time.time(), **more})
    with open("marks", "a") as marks:
        marks.write(line + "\\n")

def is_open(gate):
    return os.path.exists(gate)
"""


class Deployment:
    def __init__(self, folder, url, database):
        self.folder = folder
        self.settings = {"mongo_url": url, "database": database}
        self._interpreter = sys.executable
        self._environment = {}
        self._processes = []

    def importing_from(self, folder, interpreter=sys.executable):
        """The same deployment, whose processes look for packages in `folder` first."""
        other = copy.copy(self)
        other._interpreter = interpreter
        other._environment = {"PYTHONPATH": str(folder)}
        return other

    def define(self, source):
        (self.folder / "jobs.py").write_text(PRELUDE + textwrap.dedent(source))

    def python(self, *args, **settings):
        env = {f"SCHEDULER_{k.upper()}": str(v) for k, v in (self.settings | settings).items()}
        path = self.folder / f"{len(self._processes)}.log"
        with path.open("w") as output:
            process = subprocess.Popen(
                [self._interpreter, *args],
                cwd=self.folder,
                env=os.environ | self._environment | env,
                stdout=output,
                stderr=output,
            )
        process.output = path.read_text
        self._processes.append(process)
        return process

    def worker(self, *args, **settings):
        return self.python("-m", "scheduler", "worker", *args, **settings)

    async def ready_worker(self, *args, **settings):
        worker = self.worker(*args, **settings)
        await until(lambda: " runs " in worker.output() or worker.poll() is not None)
        assert worker.poll() is None, worker.output()
        return worker

    def open(self, gate):
        (self.folder / gate).touch()

    def marks(self, what):
        path = self.folder / "marks"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [mark for mark in map(json.loads, lines) if mark["what"] == what]

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
            print(process.output()[-3000:])


async def exit_code(process):
    await until(lambda: process.poll() is not None)
    return process.returncode


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def deployment(tmp_path, replica_set, db):
    made = Deployment(tmp_path, replica_set.url, db.name)
    yield made
    made.close()
