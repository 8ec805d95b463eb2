"""Kills a child process before its job's lock expires, even if the worker is frozen.

The child cannot do this itself: its handler may be in C code that holds the GIL. So one small
process holds a deadline for each running child, and the worker moves it on with each renewal.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler.model.outcome import Stop
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.processes.channel import close_parent_pipe, open_parent_pipe

# It reads lines of a process id and a time on the monotonic clock, which all processes share.
# It imports no package, so it starts at once and stays small.
_PROGRAM = """
import os, select, signal, time  # scheduler-guard
signal.signal(signal.SIGTERM, signal.SIG_IGN)
deadlines, rest = {}, b""
while True:
    wait = min([*deadlines.values(), time.monotonic() + 3600]) - time.monotonic()
    if select.select([0], [], [], max(wait, 0))[0]:
        if not (part := os.read(0, 65536)):
            break
        *lines, rest = (rest + part).split(b"\\n")
        for pid, at in map(bytes.split, lines):
            deadlines[int(pid)] = float(at)
        deadlines = {pid: at for pid, at in deadlines.items() if at}
    for pid in [pid for pid, at in deadlines.items() if at <= time.monotonic()]:
        del deadlines[pid]
        try:
            os.killpg(pid, signal.SIGKILL)
        except OSError:
            pass
"""


class Guard:
    """The worker's side of that process, which starts with the first run in a child."""

    def __init__(self, seconds: float) -> None:
        """A child is killed this many `seconds` after its lock was last renewed."""
        self._seconds = seconds
        self._runs: dict[int, tuple[Execution, float]] = {}
        """By the child's process id: its run, and the deadline that was sent."""
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, pid: int, execution: Execution) -> Iterator[None]:
        try:
            with self._lock:
                self._runs[pid] = execution, execution.lease.renewed + self._seconds
                self._send(pid, self._runs[pid][1])
            yield
        finally:
            with self._lock:
                _, deadline = self._runs.pop(pid)
                if self._process:
                    self._send(pid, 0)
            if time.monotonic() >= deadline:  # The child's death is not the handler's failure.
                execution.stop(Stop.LOCK_LOST)

    def renew(self) -> None:
        """Call several times a second, from any thread."""
        with self._lock:
            for pid, (execution, deadline) in self._runs.items():
                if time.monotonic() < deadline < (later := execution.lease.renewed + self._seconds):
                    self._runs[pid] = execution, later
                    self._send(pid, later)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            close_parent_pipe(self._pipe)
            process.kill()
            process.wait()

    def _send(self, pid: int, deadline: float) -> None:
        try:
            if self._process:
                os.write(self._pipe, f"{pid} {deadline}\n".encode())
                return
        except OSError:  # Somebody has killed or stopped it.
            self.close()
        self._start()
        for other, (_, at) in self._runs.items():
            os.write(self._pipe, f"{other} {at}\n".encode())

    def _start(self) -> None:
        theirs, self._pipe = open_parent_pipe()
        try:
            os.set_blocking(self._pipe, False)
            # In its own session, so that Ctrl-Z does not freeze it with the worker.
            command = [sys.executable, "-I", "-S", "-c", _PROGRAM]
            self._process = subprocess.Popen(command, stdin=theirs, start_new_session=True)
        except OSError:
            close_parent_pipe(self._pipe)
            raise
        finally:
            os.close(theirs)
