"""`scheduler dev`: a worker and the dashboard that follow the code, and a MongoDB for them."""

import signal
import socket
from contextlib import ExitStack, closing
from importlib.util import find_spec
from subprocess import Popen
from typing import Annotated

import typer

from scheduler.cli import children
from scheduler.cli.common import AppOption
from scheduler.cli.output import note
from scheduler.cli.reloading import changes, probe
from scheduler.errors import SchedulerError
from scheduler.local import find_mongod, free_port, initiate
from scheduler.local.development import stand_in_for
from scheduler.local.mongod import HOST

_STOP_SIGNALS = {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"}
_RELOAD_PATIENCE = 2  # Seconds that a running job may hold up a reload.
_WAITING = "Waiting for the next save."


def dev(
    app: AppOption = None,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The dashboard's port, if it is free.")
    ] = 8000,
    dashboard: Annotated[bool, typer.Option(help="Run the dashboard.")] = True,
    reload: Annotated[bool, typer.Option(help="Restart when code or settings are saved.")] = True,
) -> None:
    """Run a worker and the dashboard, on a local MongoDB that is started if none answers."""
    project = probe(app, lambda: False)
    if server := stand_in_for(project.mongo_url):
        find_mongod(server.directory)  # may download, so do it while Ctrl-C still interrupts
    dashboard = dashboard and _installed(
        "The dashboard", "dashboard", "fastapi", "jinja2", "uvicorn"
    )
    reload = reload and _installed("Reloading", "local", "watchfiles")

    with closing(_Session(app, port if dashboard else None)) as session:
        for number in signal.Signals:
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if number.name in _STOP_SIGNALS and not under_nohup:
                signal.signal(number, lambda *_: session.stop())
        with closing(changes(project.folder if reload else None)) as saves:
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
    """The worker is a child, so that MongoDB is stopped even if the worker exits hard."""

    def __init__(self, spec: str | None, port: int | None) -> None:
        self._spec = spec
        self._port = port
        self._servers = ExitStack()
        self._worker: Popen[bytes] | None = None
        self._dashboard: Popen[bytes] | None = None
        self.stopping = False

    def start(self, mongo_url: str) -> None:
        if not self.stopping and (server := stand_in_for(mongo_url)):
            initiate(self._servers.enter_context(server))
            note(f"Started MongoDB at {server.url}, data in {server.directory}")
        if self.stopping:
            return
        self._worker = self._run("worker")
        if self.stopping:  # The signal came while it was starting.
            self._worker.terminate()
        elif self._port:
            self._port = _usable(self._port)
            self._dashboard = self._run("dashboard", "--port", str(self._port))

    def reload(self, paths: list[str]) -> None:
        note(f"Reloading: {', '.join(paths[:3])}{' and more' if paths[3:] else ''} changed.")
        self._end_worker()
        try:
            project = probe(self._spec, lambda: self.stopping)
            self._end_dashboard()  # Only now, so that it stays up while the code is broken.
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
        if self.stopping and status == -signal.SIGTERM:  # stopped before it had handlers
            return 0
        return status if status >= 0 else 128 - status

    def stop(self) -> None:
        """Pass on one request to stop."""
        self.stopping = True
        if self._worker:
            self._worker.terminate()

    def close(self) -> None:
        with self._servers:
            self._end_worker()
            self._end_dashboard()

    def _run(self, *arguments: str) -> Popen[bytes]:
        app = ["--app", self._spec] if self._spec else []
        return children.start("-m", "scheduler", *arguments, *app)

    def _end_worker(self) -> None:
        if self._worker:
            children.end(self._worker, _RELOAD_PATIENCE)
            self._worker = None

    def _end_dashboard(self) -> None:
        if self._dashboard:
            children.end(self._dashboard, _RELOAD_PATIENCE)
            self._dashboard = None


def _usable(port: int) -> int:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        other = free_port()
        note(f"Port {port} is taken, so the dashboard uses {other}.")
        return other
    return port
