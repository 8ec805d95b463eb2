"""`scheduler dev`: a worker, and a MongoDB for it if none answers."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import typer

from scheduler.cli.common import AppOption, load_app
from scheduler.local import find_mongod, initiate
from scheduler.local.development import stand_in_for

_STOP_SIGNALS = {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"}
_PR_SET_PDEATHSIG = 1


def dev(app: AppOption = None) -> None:
    """Run a worker for development, on a local MongoDB that is started if none answers."""
    server = stand_in_for(load_app(app).settings.mongo_url.get_secret_value())
    if server:
        find_mongod()  # may download, so do it while Ctrl-C still interrupts
    worker = _WorkerProcess(["--app", app] if app else [])
    for number in signal.Signals:
        under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
        if number.name in _STOP_SIGNALS and not under_nohup:
            signal.signal(number, lambda *_: worker.stop())
    with ExitStack() as stack:
        if server:
            initiate(stack.enter_context(server))
            typer.echo(f"Started MongoDB at {server.url}, data in {server.directory}", err=True)
        status = worker.run()
    raise typer.Exit(status)


class _WorkerProcess:
    """`scheduler worker` as a child, so that MongoDB is stopped even if the worker exits hard."""

    def __init__(self, arguments: list[str]) -> None:
        self._command = [sys.executable, "-m", "scheduler", "worker", *arguments]
        self._process: subprocess.Popen[bytes] | None = None
        self._stopping = False

    def run(self) -> int:
        """Run the worker until it ends, and return the exit status as a shell would."""
        if self._stopping:
            return 0
        # In our session it would get each Ctrl-C twice, and a second signal skips its wait.
        process = subprocess.Popen(
            self._command, start_new_session=True, preexec_fn=_stop_with_parent()
        )
        missed_stop, self._process = self._stopping, process
        if missed_stop:
            process.terminate()
        status = process.wait()
        if self._stopping and status == -signal.SIGTERM:  # stopped before it had handlers
            return 0
        return status if status >= 0 else 128 - status

    def stop(self) -> None:
        """Pass on one request to stop."""
        self._stopping = True
        if self._process:
            self._process.terminate()


def _stop_with_parent() -> Callable[[], object] | None:
    """An editor's stop button may kill us outright. A worker left behind would run stale code."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
