"""One worker process, as its parent sees it."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from scheduler.worker.execute.processes.channel import cut_lifeline, hang_on_lifeline, make_lifeline
from scheduler.worker.service.service import Service
from scheduler.worker.telemetry.status import Monitor, Status

OPTION = "--supervised"
_REPORT_EVERY = 0.5


class Stage(IntEnum):
    STARTING = 0
    STARTED = 1
    FINISHED = 2


class Link:
    def __init__(self, descriptors: str) -> None:
        """From here on, this process dies with its parent."""
        end, line = map(int, descriptors.split(","))
        hang_on_lifeline(line)
        os.set_inheritable(end, False)
        self._connection = Connection(end)
        self._sending = threading.Lock()
        self._stage = Stage.STARTING

    def attach(self, service: Service) -> None:
        """Call before the service runs."""
        self._service = service
        self._monitor = Monitor(service)
        # At once, because its first job may kill it, and that is no failure to start.
        service.on_started.append(lambda: self._reach(Stage.STARTED))
        service.on_finished.append(lambda: self._reach(Stage.FINISHED))
        for target in (self._obey, self._keep_reporting):
            threading.Thread(target=target, name="scheduler-link", daemon=True).start()

    def _reach(self, stage: Stage) -> None:
        self._stage = stage
        self._report()

    def _report(self) -> None:
        with self._sending, suppress(OSError):
            self._connection.send((self._stage, self._monitor.status()))

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(_REPORT_EVERY)
            self._report()

    def _obey(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._service.stop(now=self._connection.recv() > 1)


class Member:
    def __init__(self, command: Sequence[str]) -> None:
        self.stage = Stage.STARTING
        self.status = Status(unready=["Starting."])
        self.born = self._heard_at = time.monotonic()
        self._connection, end = Pipe()
        line, self._lifeline = make_lifeline()
        try:
            # Its own session keeps the terminal's Ctrl-C away, and gives the lifeline its group.
            self.process = subprocess.Popen(
                [*command, f"{OPTION}={end.fileno()},{line}"],
                stdin=subprocess.DEVNULL,
                pass_fds=(end.fileno(), line),
                start_new_session=True,
            )
        finally:
            end.close()
            os.close(line)
        self._listener = threading.Thread(target=self._listen, name="scheduler-link", daemon=True)
        self._listener.start()

    @property
    def silence(self) -> float:
        """Seconds since a worker that should be reporting last did."""
        expected = self.stage is Stage.STARTED and self._listener.is_alive()
        return time.monotonic() - self._heard_at if expected else 0

    def tell(self, signals: int) -> None:
        with suppress(OSError):  # It has gone.
            self._connection.send(signals)

    def reap(self) -> int | None:
        """Its exit code, if it has ended. Once it has, do not call again."""
        if (code := self.process.poll()) is not None:
            cut_lifeline(self._lifeline)
            self._listener.join(1)  # For its last report. A fork of it may hold the pipe open.
        return code

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.stage, self.status = self._connection.recv()
                self._heard_at = time.monotonic()
        self.status = Status(unready=["Exiting."], counts=self.status.counts)
