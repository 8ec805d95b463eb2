"""`scheduler worker --processes`: one parent that keeps several worker processes running."""

import math
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.settings import Settings
from scheduler.worker.execute.forks import on_stop_signals
from scheduler.worker.service.service import time_to_exit
from scheduler.worker.service.supervised import Stage, WorkerProcess
from scheduler.worker.telemetry.status import Counts, Status, summed

MAX_FAILED_STARTS = 5
_FIRST_DELAY = 0.25
_MAX_DELAY = 30.0
_STEADY_AFTER = 60.0
"""Seconds that a process must live for its replacement's delay to start again from the least."""
_GRACE = 5.0
"""Seconds that a process may be late, with a report or with its exit."""


@dataclass(slots=True)
class _Replica:
    """One of the processes that were asked for, through all its replacements."""

    worker: WorkerProcess | None = None
    start_at: float = 0.0
    delay: float = 0.0
    failed_starts: int = 0
    has_started: bool = False


class Supervisor:
    """Starts worker processes, replaces those that die, and combines their statuses."""

    def __init__(
        self, command: Sequence[str], count: int, settings: Settings, *, drain: bool
    ) -> None:
        if os.name != "posix":
            raise SchedulerError("--processes needs Linux or macOS. Start several workers instead.")
        self._command = command
        self._settings = settings
        self._drain = drain
        self._replicas = [_Replica() for _ in range(count)]
        self._signals = self._stops_sent = 0
        self._kill_at = math.inf
        self._code = 0
        self._restarts = 0
        self._past_counts: dict[str, Counts] = {}
        """The counts of processes that have ended. Without them a total would decrease."""
        self._lock = threading.Lock()

    def run(self) -> int:
        """Return the exit status, once every process has ended and none will be replaced."""
        on_stop_signals(self._on_signal)
        while self._replicas:
            with self._lock:
                self._send_stop()
                self._replicas = [replica for replica in self._replicas if self._supervise(replica)]
            time.sleep(0.05)
        return self._code

    def status(self) -> Status:
        timeout = max(self._settings.lock_lifetime.total_seconds(), _GRACE)
        faults: list[str] = []
        unready = ["Stopping."] if self._stops else []
        running: Counter[str] = Counter()
        with self._lock:
            workers = [replica.worker for replica in self._replicas if replica.worker]
            if missing := len(self._replicas) - len(workers):
                unready.append(f"Processes yet to start: {missing}.")
            counts = [self._past_counts]
        for worker in workers:
            who, status = f"Process {worker.process.pid}", worker.status
            if (silent_for := worker.silent_for) > timeout:
                faults.append(f"{who} has not answered for {silent_for:.0f} s.")
            faults += [f"{who}: {line}" for line in status.faults]
            unready += [f"{who}: {line}" for line in status.unready]
            running += status.running
            counts.append(status.counts)
        return Status(faults, unready, summed(counts), running, self._restarts)

    @property
    def _stops(self) -> int:
        """The number of requests to stop. A failure counts as one request."""
        return self._signals or int(self._code != 0)

    def _on_signal(self, *_: object) -> None:
        self._signals = min(self._signals + 1, 2)

    def _send_stop(self) -> None:
        if (stops := self._stops) > self._stops_sent:
            self._stops_sent = stops
            limit = time_to_exit(self._settings, now=stops > 1) + _GRACE
            self._kill_at = min(self._kill_at, time.monotonic() + limit)
            for replica in self._replicas:
                if replica.worker:
                    replica.worker.send_stop(stops)

    def _supervise(self, replica: _Replica) -> bool:
        """Start, kill or replace the process. Return whether the replica is still needed."""
        if (worker := replica.worker) is None:
            if self._stops:
                return False
            if time.monotonic() >= replica.start_at:
                replica.worker = WorkerProcess(self._command)
            return True
        if time.monotonic() > self._kill_at and worker.process.poll() is None:
            log.error("Process %d did not stop in time, so it is killed", worker.process.pid)
            worker.process.kill()
            worker.process.wait()
        if (code := worker.reap()) is None:
            return True
        replica.worker, self._past_counts = None, summed([self._past_counts, worker.status.counts])
        if self._stops:
            # The signal may have reached the process before its signal handlers were set.
            if code not in (0, -signal.SIGTERM, -signal.SIGINT):
                self._fail(code)
            return False
        if self._drain and code == 0 and worker.stage is Stage.FINISHED:
            return False
        return self._replace(replica, worker, code)

    def _replace(self, replica: _Replica, worker: WorkerProcess, code: int) -> bool:
        how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        started = worker.stage is not Stage.STARTING
        replica.has_started |= started
        replica.failed_starts = 0 if started else replica.failed_starts + 1
        # An error at the first start is probably a mistake in the app, so stop at once. After a
        # good start, the cause may be an outage of something that the app needs, so try again.
        if (code > 0 and not replica.has_started) or replica.failed_starts == MAX_FAILED_STARTS:
            log.error("Process %d could not start: it %s. Stopping", worker.process.pid, how)
            self._fail(code or 1)
            return False
        if started and time.monotonic() - worker.started_at > _STEADY_AFTER:
            replica.delay = 0
        replica.delay = min(replica.delay * 2 or _FIRST_DELAY, _MAX_DELAY)
        replica.start_at = time.monotonic() + replica.delay
        self._restarts += 1
        log.warning("Process %d %s. Another starts in %g s", worker.process.pid, how, replica.delay)
        return True

    def _fail(self, code: int) -> None:
        self._code = self._code or (code if code > 0 else 128 - code)
