"""Both ends of the connection between a supervisor and one of its worker processes.

The worker sends its stage and its status. The supervisor sends the number of stop signals that it
has had. It does not forward the signals themselves, because they would count twice under a service
manager that signals every process.
"""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from scheduler.worker.execute.processes.channel import (
    close_parent_pipe,
    die_with_parent,
    open_parent_pipe,
)
from scheduler.worker.service.service import Service
from scheduler.worker.telemetry.status import Monitor, Status

OPTION = "--supervised"
_REPORT_EVERY = 0.5


class Stage(IntEnum):
    STARTING = 0
    STARTED = 1
    FINISHED = 2


class Link:
    """In a worker process: reports to the supervisor, and stops the service when asked."""

    def __init__(self, descriptors: str) -> None:
        """From here on, this process dies with its parent."""
        end, pipe_end = map(int, descriptors.split(","))
        die_with_parent(pipe_end)
        os.set_inheritable(end, False)
        self._connection = Connection(end)
        self._sending = threading.Lock()
        self._stage = Stage.STARTING

    def attach(self, service: Service) -> None:
        """Call before the service runs."""
        self._service = service
        self._monitor = Monitor(service)
        # Report at once: the first job may kill the process, which is not a failure to start.
        service.on_started.append(lambda: self._enter_stage(Stage.STARTED))
        service.on_finished.append(lambda: self._enter_stage(Stage.FINISHED))
        for target in (self._receive_stops, self._keep_reporting):
            threading.Thread(target=target, name="scheduler-link", daemon=True).start()

    def _enter_stage(self, stage: Stage) -> None:
        self._stage = stage
        self._report()

    def _report(self) -> None:
        with self._sending, suppress(OSError):
            self._connection.send((self._stage, self._monitor.status()))

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_REPORT_EVERY)
            self._report()

    def _receive_stops(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._service.stop(now=self._connection.recv() > 1)


class WorkerProcess:
    """In the supervisor: starts one worker process, and keeps its latest report."""

    def __init__(self, command: Sequence[str]) -> None:
        self.stage = Stage.STARTING
        self.status = Status(unready=["Starting."])
        self.started_at = self._heard_at = time.monotonic()
        self._connection, end = Pipe()
        pipe_end, self._parent_pipe = open_parent_pipe()
        try:
            # Ctrl-C does not reach a new session, and `die_with_parent` needs its process group.
            self.process = subprocess.Popen(
                [*command, f"{OPTION}={end.fileno()},{pipe_end}"],
                stdin=subprocess.DEVNULL,
                pass_fds=(end.fileno(), pipe_end),
                start_new_session=True,
            )
        finally:
            end.close()
            os.close(pipe_end)
        self._listener = threading.Thread(target=self._listen, name="scheduler-link", daemon=True)
        self._listener.start()

    @property
    def silent_for(self) -> float:
        """Seconds since the last report, or 0 if no report is expected."""
        expected = self.stage is Stage.STARTED and self._listener.is_alive()
        return time.monotonic() - self._heard_at if expected else 0

    def send_stop(self, signals: int) -> None:
        with suppress(OSError):  # The process has exited.
            self._connection.send(signals)

    def reap(self) -> int | None:
        """The exit code, or None while the process runs. Do not call again after an exit code."""
        if (code := self.process.poll()) is not None:
            close_parent_pipe(self._parent_pipe)
            self._listener.join(1)  # Wait for the last report. A fork may keep the pipe open.
        return code

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.stage, self.status = self._connection.recv()
                self._heard_at = time.monotonic()
        self.status = Status(unready=["Exiting."], counts=self.status.counts)
