"""What needs a process of its own: imports, pipes, signals and terminals."""

import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command

from scheduler.cli import EXAMPLES, cli


@pytest.fixture
def terminal():
    ours, theirs = pty.openpty()
    yield ours, theirs
    os.close(ours)
    os.close(theirs)


def read_until(screen, text):
    seen = b""
    while text.encode() not in seen:
        seen += os.read(screen, 4096)


def test_the_version_is_the_distributions(command):
    assert command("--version").out == f"mongo-scheduler {version('mongo-scheduler')}\n"


def test_every_example_in_the_help_and_the_docs_parses():
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    lines = [f"{name} {line}" for name, lines in EXAMPLES.items() for line in lines]
    lines += re.findall(r"^scheduler (.*)", page, re.M)
    commands = get_command(cli).commands
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        assert commands[name].make_context(name, arguments).args == []


def test_settings_are_enough_where_there_are_no_jobs(launch, app, tmp_path):
    # An editable install would find this repository's own jobs package.
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['jobs'] = None")
    out, _ = launch("now a --json", {"PYTHONPATH": str(tmp_path)}).communicate()
    assert app.sync.get(json.loads(out)["id"]).name == "a"


def test_the_users_app_is_used_and_what_it_prints_stays_out_of_the_json(launch, db, tmp_path):
    source = "from scheduler import Scheduler\nprint('hi')\napp = Scheduler(collection='mine')"
    (tmp_path / "jobs.py").write_text(source)
    out, _ = launch("now a --json").communicate()
    assert json.loads(out)["id"] == str(db.mine.find_one()["_id"])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\ndef broken(:", "line 2: SyntaxError"),
        ("import json\n\njson.loads('')", "line 3: JSONDecodeError"),
        ("from scheduler import Retry\nRetry(0)", "line 2: InvalidArguments: attempts"),
        ("raise OSError('mongodb://u:secret@h \\x1b')", "line 1: OSError: mongodb://u:***@h \\x1b"),
    ],
)
def test_a_broken_jobs_module_is_one_line_with_its_place(command, tmp_path, source, cause):
    (tmp_path / "broken.py").write_text(source)
    ran = command("list --app broken:app")
    assert (ran.code, ran.err.count("\n")) == (1, 1)
    assert ran.err.startswith(f"Error: Cannot import broken:app. broken.py, {cause}")


def test_an_app_that_is_named_must_exist(command, monkeypatch):
    monkeypatch.setenv("SCHEDULER_APP", "elsewhere:app")
    assert 'There is no module "elsewhere"' in command("list").err


def test_a_closed_pipe_ends_a_command_in_silence(launch, app):
    app.sync.now("a")
    process = launch("list")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 1)


def test_a_wait_draws_a_bar_and_ctrl_c_ends_it_with_130(launch, terminal):
    screen, tty = terminal
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"mongodb://127.0.0.1:{mute.getsockname()[1]}"
        process = launch("cancel a", {"SCHEDULER_MONGO_URL": url, "TERM": "xterm"}, stderr=tty)
        read_until(screen, "Cancel")
        process.send_signal(signal.SIGINT)
        read_until(screen, "Interrupted")
        assert process.wait() == 130


@pytest.mark.parametrize(("answer", "code", "left"), [(b"\n", 1, 2), (b"y\n", 0, 0)])
def test_a_terminal_is_asked_before_a_bulk_removal(launch, app, terminal, answer, code, left):
    screen, tty = terminal
    app.sync.push("a", [{}] * 2)
    process = launch("remove a", stdin=tty, stderr=tty)
    read_until(screen, "Remove 2 jobs from")
    os.write(screen, answer)
    assert (process.wait(), app.sync.count()) == (code, left)


@pytest.mark.parametrize("line", ["remove", "update --priority 7"])
def test_a_command_that_asks_changes_only_jobs_that_it_counted_and_that_still_match(
    launch, app, terminal, line
):
    screen, tty = terminal
    _, moved_on = app.sync.push("a", [{"n": 0}] * 2)
    process = launch(f"{line} --data '{{\"n\": 0}}'", stdin=tty, stderr=tty)
    read_until(screen, "[y/N]")
    app.sync.update({"data": {"n": 1}}, id=moved_on)
    late = app.sync.now("a", {"n": 0}).id
    os.write(screen, b"y\n")
    read_until(screen, "Left 1 of them unchanged")
    assert process.wait() == 0
    assert [job.id for job in app.sync.jobs() if job.priority == 0] == [moved_on, late]


def test_starting_loads_no_extra():
    code = "import sys, scheduler.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "uvicorn", "watchfiles", "rattler"} & set(loaded)
