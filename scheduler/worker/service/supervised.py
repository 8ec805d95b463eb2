"""Both ends of the connection between a supervisor and one of its worker processes.

The worker sends reports, and the supervisor sends orders. It does not forward the stop signals
themselves, because they would count twice under a service manager that signals every process.
"""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum

from scheduler.worker.execute.processes.channel import (
    Channel,
    close_parent_pipe,
    die_with_parent,
    open_parent_pipe,
    take_messages,
)
from scheduler.worker.service.hard_exit import Origin
from scheduler.worker.service.service import Service
from scheduler.worker.telemetry.status import Monitor, Status

OPTION = "--supervised"
LINEAGE_OPTION = "--lineage"
_REPORT_EVERY = 0.5
_REPORT_TIMEOUT = 0.05


class Stage(IntEnum):
    STARTING = 0
    STARTED = 1
    FINISHED = 2


class Order(IntEnum):
    """A supervisor's message, which is one byte."""

    STOP = 1
    STOP_NOW = 2
    MAY_RETIRE = 3
    """A process that retires will be replaced at once."""
    SEND_METRICS = 4


@dataclass(frozen=True, slots=True)
class WorkerReport:
    stage: Stage
    status: Status
    retiring: bool = False
    """Whether it only finishes its runs, so that another process must take the new jobs."""
    metrics: bytes | None = None
    """The process's own metrics, if they were asked for."""


class Link:
    """In a worker process: reports to the supervisor, and follows its orders."""

    def __init__(self, descriptors: str) -> None:
        """From here on, this process dies with its parent."""
        end, pipe_end = map(int, descriptors.split(","))
        die_with_parent(pipe_end)
        os.set_inheritable(end, False)
        self._channel = Channel(socket.socket(fileno=end))
        self._sending = threading.Lock()
        self._stage = Stage.STARTING
        self._may_retire = self._retiring = False

    def attach(self, service: Service) -> None:
        """Call before the service runs."""
        self._service = service
        self._monitor = Monitor(service)
        # Report at once: the first job may kill the process, which is not a failure to start.
        service.on_started.append(lambda: self._enter_stage(Stage.STARTED))
        service.on_finished.append(lambda: self._enter_stage(Stage.FINISHED))
        service.succession = self
        for target in (self._follow_orders, self._keep_reporting):
            threading.Thread(target=target, name="scheduler-link", daemon=True).start()

    def start_successor(self) -> bool:
        if self._may_retire:
            self._retiring = True
            self._report_soon()
        return self._retiring

    def hand_over(self) -> None:
        self._report_soon()

    def _report_soon(self) -> None:
        """A frozen supervisor reads nothing, and must not hold up the end of a handler."""
        reporting = threading.Thread(target=self._report, name="scheduler-link", daemon=True)
        reporting.start()
        reporting.join(_REPORT_TIMEOUT)

    def _enter_stage(self, stage: Stage) -> None:
        self._stage = stage
        self._report()

    def _report(self, metrics: bytes | None = None) -> None:
        with self._sending, suppress(OSError):
            status = self._monitor.status()
            self._channel.send(WorkerReport(self._stage, status, self._retiring, metrics))

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_REPORT_EVERY)
            self._report()

    def _follow_orders(self) -> None:
        with suppress(OSError):
            while order := self._channel.socket.recv(1):
                match Order(order[0]):
                    case Order.MAY_RETIRE:
                        self._may_retire = True
                    case Order.SEND_METRICS:  # A collector of the user's may be slow or fail.
                        threading.Thread(target=self._report_metrics, daemon=True).start()
                    case stop:
                        self._service.stop(now=stop is Order.STOP_NOW)

    def _report_metrics(self) -> None:
        from scheduler.worker.telemetry.metrics import own_metrics

        self._report(own_metrics())


class WorkerProcess:
    """In the supervisor: starts one worker process, and keeps its latest report.

    It holds only numbers and plain data, so that it can be pickled and used after an `exec`.
    """

    def __init__(self, command: Sequence[str], origin: Origin, *, with_stdin: bool) -> None:
        self.report = WorkerReport(Stage.STARTING, Status(unready=["Starting."]))
        self.metrics: bytes | None = None
        self.may_retire = False
        self.started_at = self._heard_at = time.monotonic()
        self._received = bytearray()
        self._connected = True
        ours, theirs = socket.socketpair()
        pipe_end, self._parent_pipe = open_parent_pipe()
        with ours, theirs:
            try:
                # Ctrl-C does not reach a new session, and `die_with_parent` needs its group.
                process = subprocess.Popen(
                    [*command, f"{OPTION}={theirs.fileno()},{pipe_end}"],
                    stdin=None if with_stdin else subprocess.DEVNULL,
                    pass_fds=(theirs.fileno(), pipe_end),
                    cwd=origin.directory,
                    env=origin.environment,
                    start_new_session=True,
                )
            except OSError:
                close_parent_pipe(self._parent_pipe)
                raise
            finally:
                os.close(pipe_end)
            ours.setblocking(False)
            self._connection = ours.detach()
        self.pid = process.pid
        process.returncode = 0  # Otherwise `subprocess` would take the exit code from us.

    @property
    def descriptors(self) -> tuple[int, int]:
        return self._connection, self._parent_pipe

    @property
    def silent_for(self) -> float:
        """Seconds since the last report, or 0 if no report is expected."""
        expected = self.report.stage is Stage.STARTED and self._connected
        return time.monotonic() - self._heard_at if expected else 0

    def send(self, order: Order) -> None:
        with suppress(OSError):  # The process has exited, or is frozen.
            os.write(self._connection, bytes([order]))

    def listen(self) -> None:
        """Read the reports that have arrived, without waiting."""
        with suppress(BlockingIOError):
            while self._connected:
                try:
                    part = os.read(self._connection, 1 << 16)
                except ConnectionError:
                    part = b""
                self._received += part
                self._connected = bool(part)
        for report in take_messages(self._received):
            self.report, self._heard_at = report, time.monotonic()
            self.metrics = self.metrics if report.metrics is None else report.metrics
        if not self._connected:
            status = Status(unready=["Exiting."], counts=self.report.status.counts)
            self.report = replace(self.report, status=status)

    def close(self) -> None:
        os.close(self._connection)
        close_parent_pipe(self._parent_pipe)
