"""A supervised worker's side of the connection to its parent.

Up go its stage and status. Down comes how many signals the parent has had: passed on as signals,
they would count twice under a service manager that signals every process.
"""

import os
import threading
import time
from contextlib import suppress
from enum import IntEnum
from multiprocessing.connection import Connection

from scheduler.worker.execute.processes import lifeline
from scheduler.worker.service.service import Service
from scheduler.worker.telemetry.status import Monitor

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
        lifeline.hang_on(line)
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
