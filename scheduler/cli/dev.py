"""`scheduler dev`: runs a worker and the dashboard, and restarts them when the code is saved.

It also starts a local MongoDB if none answers.
"""

import ctypes
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, redirect_stdout, suppress
from functools import partial
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Annotated, Any, NamedTuple

import typer

from scheduler.cli.loading import load_app
from scheduler.cli.options import AppOption
from scheduler.cli.output import note
from scheduler.errors import SchedulerError
from scheduler.local import find_mongod, free_port, initiate
from scheduler.local.mongod import HOST, dev_server_for
from scheduler.settings import load_settings
from scheduler.settings.sources import FILES

_STOP_SIGNALS = {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"}
_STOP_TIMEOUT = 2  # Seconds that a running job may delay a reload.
_KILL_TIMEOUT = 15  # Seconds between the second SIGTERM and SIGKILL.
_WAITING = "Waiting for the next save."

_POLL_SECONDS = 0.1
_INSPECT = f"import sys; from {__name__} import print_project; print_project(sys.argv[1])"

_PR_SET_PDEATHSIG = 1


def dev(
    app: AppOption = None,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The dashboard's port, if it is free.")
    ] = 8000,
    dashboard: Annotated[bool, typer.Option(help="Run the dashboard.")] = True,
    reload: Annotated[bool, typer.Option(help="Restart when code or settings are saved.")] = True,
) -> None:
    """Run a worker and the dashboard, on a local MongoDB that is started if none answers."""
    project = _inspect_project(app, lambda: False)
    if server := dev_server_for(project.mongo_url):
        find_mongod(server.directory)  # It may download, so call it while Ctrl-C still works.
    dashboard = dashboard and _installed(
        "The dashboard", "dashboard", "fastapi", "jinja2", "uvicorn"
    )
    reload = reload and _installed("Reloading", "local", "watchfiles")

    with closing(_Session(app, port if dashboard else None)) as session:
        for number in signal.Signals:
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if number.name in _STOP_SIGNALS and not under_nohup:
                signal.signal(number, lambda *_: session.stop())
        with closing(_saved_files(project.folder if reload else None)) as saves:
            next(saves)  # Watch before the worker reads the code, so that no save is missed.
            session.start(project.mongo_url)
            while (status := session.status(wait_for_save=reload)) is None:
                if (paths := next(saves)) and not session.stopping:
                    session.reload(paths)
    raise typer.Exit(status)


def _installed(feature: str, extra: str, *modules: str) -> bool:
    if not (found := all(map(find_spec, modules))):
        note(f'{feature} is off. For it, install mongo-scheduler with its "{extra}" extra.')
    return found


class _Session:
    """The processes that `dev` runs: MongoDB, the worker and the dashboard.

    The worker is a child process, so that MongoDB is stopped even if the worker crashes.
    """

    def __init__(self, spec: str | None, port: int | None) -> None:
        self._spec = spec
        self._port = port
        self._servers = ExitStack()
        self._worker: Popen[bytes] | None = None
        self._dashboard: Popen[bytes] | None = None
        self.stopping = False

    def start(self, mongo_url: str) -> None:
        if not self.stopping and (server := dev_server_for(mongo_url)):
            initiate(self._servers.enter_context(server))
            note(f"Started MongoDB at {server.url}, data in {server.directory}")
        if self.stopping:
            return
        self._worker = self._run("worker")
        if self.stopping:  # The signal came while it was starting.
            self._worker.terminate()
        elif self._port:
            self._port = _usable_port(self._port)
            self._dashboard = self._run("dashboard", "--port", str(self._port))

    def reload(self, paths: list[str]) -> None:
        note(f"Reloading: {', '.join(paths[:3])}{' and more' if paths[3:] else ''} changed.")
        self._end_worker()
        try:
            project = _inspect_project(self._spec, lambda: self.stopping)
            self._end_dashboard()  # Only after the app has loaded: broken code leaves it up.
            self.start(project.mongo_url)
        except SchedulerError as error:
            if not self.stopping:
                note(f"Error: {error}\n{_WAITING}")

    def status(self, *, wait_for_save: bool) -> int | None:
        """The status to exit with, as a shell would give it, or None to go on."""
        if self._dashboard and self._dashboard.poll() is not None:
            self._dashboard = None
            note("The dashboard has stopped. The worker goes on.")
        if self._worker is None:
            return 0 if self.stopping else None
        status = self._worker.poll()
        if status is None:
            return None
        if status > 0 and wait_for_save and not self.stopping:
            self._worker = None
            note(f"The worker ended with status {status}. {_WAITING}")
            return None
        if self.stopping and status == -signal.SIGTERM:  # It had no signal handlers yet.
            return 0
        return status if status >= 0 else 128 - status

    def stop(self) -> None:
        """Pass one request to stop on to the worker."""
        self.stopping = True
        if self._worker:
            self._worker.terminate()

    def close(self) -> None:
        with self._servers:
            self._end_worker()
            self._end_dashboard()

    def _run(self, *arguments: str) -> Popen[bytes]:
        app = ["--app", self._spec] if self._spec else []
        return _start_python("-m", "scheduler", *arguments, *app)

    def _end_worker(self) -> None:
        if self._worker:
            _end_process(self._worker)
            self._worker = None

    def _end_dashboard(self) -> None:
        if self._dashboard:
            _end_process(self._dashboard)
            self._dashboard = None


def _usable_port(port: int) -> int:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        other = free_port()
        note(f"Port {port} is taken, so the dashboard uses {other}.")
        return other
    return port


class Project(NamedTuple):
    """What `dev` needs to know about the user's app."""

    mongo_url: str
    folder: str
    """Where the jobs are."""


def _inspect_project(spec: str | None, stopping: Callable[[], bool]) -> Project:
    """Load the app in a new process, which is the only sure way to see the code as it is saved."""
    with _start_python("-c", _INSPECT, spec or "", stdout=PIPE, stderr=PIPE) as child:
        try:
            while not stopping():
                with suppress(TimeoutExpired):
                    output, errors = child.communicate(timeout=_POLL_SECONDS)
                    break
            else:
                raise SchedulerError("Stopped while the jobs were loading.")
        finally:
            child.kill()
    if child.returncode or not output:
        raise SchedulerError(f"Loading the jobs ended Python. {errors.decode(errors='replace')}")
    answer = json.loads(output.splitlines()[-1])
    if isinstance(answer, str):
        raise SchedulerError(answer)
    return Project(*answer)


def print_project(spec: str) -> None:
    """Run in the process that `_inspect_project` starts. Print the `Project` or the error."""
    answer: Project | str
    try:
        spec = spec or load_settings().app
        with redirect_stdout(sys.stderr):
            url = load_app(spec).settings.mongo_url.get_secret_value()
        module = sys.modules[spec.partition(":")[0]]
        answer = Project(url, os.path.dirname(module.__file__ or "") or os.getcwd())
    except SchedulerError as error:
        answer = str(error)
    print("\n" + json.dumps(answer), flush=True)
    os._exit(0)  # The jobs may have started threads.


def _saved_files(folder: str | None) -> Generator[list[str]]:
    """Yield the code and settings files that were saved, ten times a second.

    With no folder, nothing is watched and every list is empty.
    """
    while folder is None:
        time.sleep(_POLL_SECONDS)
        yield []
    from watchfiles import Change, PythonFilter, watch

    here, is_code = Path.cwd(), PythonFilter()
    settings = {str(here / file) for file in FILES}

    def matters(change: Change, path: str) -> bool:
        return path in settings or is_code(change, path)

    for batch in watch(
        *([here] if Path(folder).is_relative_to(here) else [here, folder]),
        watch_filter=matters,
        rust_timeout=int(_POLL_SECONDS * 1000),
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        paths = sorted({path for _, path in batch})
        for path in paths:
            # Delete the cached bytecode. Python checks it by the source's size and time in seconds,
            # and so would miss a second save of the same size within one second.
            with suppress(OSError):
                os.unlink(cache_from_source(path))
        yield [os.path.relpath(path) for path in paths]


def _start_python(*arguments: str, **streams: Any) -> Popen[bytes]:
    """Start Python as a child process that ends when this process does."""
    # In this process's session, the child would get each Ctrl-C twice: from the terminal, and
    # from `dev`. A second signal makes a worker skip the wait for its running jobs.
    return Popen(
        [sys.executable, *arguments],
        start_new_session=True,
        preexec_fn=_stop_with_parent(),
        **streams,
    )


def _end_process(child: Popen[bytes]) -> None:
    """Send SIGTERM twice before killing. At the second, a worker releases its jobs at once."""
    for seconds in (_STOP_TIMEOUT, _KILL_TIMEOUT):
        child.terminate()
        try:
            child.wait(seconds)
            return
        except TimeoutExpired:
            continue
    child.kill()
    child.wait()


def _stop_with_parent() -> Callable[[], object] | None:
    """A function that asks Linux to send the child SIGTERM when this process dies.

    An editor's stop button may kill this process. A worker that stayed would run outdated code.
    """
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
