"""One worker process, as its parent sees it."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe

from scheduler.worker.execute.processes import lifeline
from scheduler.worker.supervision.link import OPTION, Stage
from scheduler.worker.telemetry.status import Status


class Member:
    def __init__(self, command: Sequence[str]) -> None:
        self.stage = Stage.STARTING
        self.status = Status(unready=["Starting."])
        self.born = self._heard_at = time.monotonic()
        self._connection, end = Pipe()
        line, self._lifeline = lifeline.make()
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
            lifeline.cut(self._lifeline)
            self._listener.join(1)  # For its last report. A fork of it may hold the pipe open.
        return code

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.stage, self.status = self._connection.recv()
                self._heard_at = time.monotonic()
        self.status = Status(unready=["Exiting."], counts=self.status.counts)
