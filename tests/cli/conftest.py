import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from types import ModuleType
from typing import NamedTuple

import pytest

from scheduler.cli import main

AUDIT_LINE = re.compile(r'^\{"time".*"logger": "scheduler.audit".*\n', re.M)


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def command(app, capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, on the test's app. `audit` has the audit log."""
    module = ModuleType("under_test")
    module.app = app
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("SCHEDULER_APP", module.__name__)
    monkeypatch.chdir(tmp_path)

    def run(line, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["scheduler", *shlex.split(line)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        run.audit += map(json.loads, AUDIT_LINE.findall(err))
        return Ran(ended.value.code, out, AUDIT_LINE.sub("", err))

    run.audit = []
    return run


@pytest.fixture
def launch(replica_set, db, tmp_path):
    """Starts a command line as a process, with nothing but settings to go by."""
    started = []

    def start(line, variables=(), **streams):
        settings = {"SCHEDULER_MONGO_URL": replica_set.url, "SCHEDULER_DATABASE": db.name}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, "-m", "scheduler", *shlex.split(line)],
            cwd=tmp_path,
            env={**os.environ, **settings, **dict(variables)},
            text=True,
            # A shell starts a background command with SIGINT ignored, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes | streams,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()
