"""Keeps worker processes running: those of `--processes`, or the successors of a single worker."""

import math
import os
import secrets
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.settings import Settings
from scheduler.worker.execute.forks import on_stop_signals
from scheduler.worker.service.hard_exit import Origin
from scheduler.worker.service.service import time_to_exit
from scheduler.worker.service.supervised import LINEAGE_OPTION, Order, Stage, WorkerProcess
from scheduler.worker.telemetry.status import Counts, Status, summed

MAX_FAILED_STARTS = 5
MAX_RETIRING = 4
"""How many old processes may finish their runs beside each current one. It bounds memory."""
_FIRST_DELAY = 0.25
_MAX_DELAY = 30.0
_STEADY_AFTER = 60.0
"""Seconds that a process must live for its replacement's delay to start again from the least."""
_GRACE = 5.0
"""Seconds that a process may be late, with a report or with its exit."""
_CHECK_EVERY = 0.05
_METRICS_TIMEOUT = 1.0


@dataclass(slots=True)
class _Replica:
    """One of the processes that were asked for, through all its replacements."""

    lineage: str = field(default_factory=secrets.token_hex)
    worker: WorkerProcess | None = None
    start_at: float = 0.0
    delay: float = 0.0
    failed_starts: int = 0
    has_started: bool = False


class Supervisor:
    """Starts worker processes, replaces those that die or retire, and combines their statuses.

    After `freeze` it can be pickled, and can `run` in the program that replaces this one.
    """

    def __init__(
        self, command: Sequence[str], origin: Origin, count: int, settings: Settings, *, drain: bool
    ) -> None:
        if os.name != "posix":
            raise SchedulerError("--processes needs Linux or macOS. Start several workers instead.")
        self._command = command
        self._origin = origin
        self._count = count
        self._settings = settings
        self._drain = drain
        self._replicas = [_Replica() for _ in range(count)]
        self._retiring: list[WorkerProcess] = []
        self._host: Callable[[], Status] | None = None
        """The status of a retiring worker in this same process."""
        self._signals = self._stops_sent = 0
        self._kill_at = math.inf
        self._code = 0
        self._restarts = 0
        self._past_counts: dict[str, Counts] = {}
        """The counts of processes that have ended. Without them a total would decrease."""
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": threading.Lock()}

    @property
    def descriptors(self) -> list[int]:
        return [descriptor for worker in self._workers for descriptor in worker.descriptors]

    def run(self) -> int:
        """Return the exit status, once every process has ended and none will be replaced."""
        on_stop_signals(self.on_signal)
        self._keep_supervising()
        return self._code

    def run_beside(self, host: Callable[[], Status], lineage: str) -> None:
        """Supervise on a thread, in the process of a retiring worker whose status is `host()`."""
        self._host = host
        self._restarts += 1
        self._replicas = [_Replica(lineage, has_started=True)]
        threading.Thread(target=self._keep_supervising, name="scheduler-super", daemon=True).start()

    def freeze(self) -> None:
        """Change nothing more in this program, whose worker has ended."""
        self._lock.acquire()
        if self._host:
            self._past_counts = summed([self._past_counts, self._host().counts])
        self._host = None

    def on_signal(self, *_: object) -> None:
        self._signals = min(self._signals + 1, 2)

    def status(self) -> Status:
        timeout = max(self._settings.lock_lifetime.total_seconds(), _GRACE)
        faults: list[str] = []
        unready = ["Stopping."] if self._stops else []
        with self._lock:
            current, past_counts = self._current, self._past_counts
            if missing := len(self._replicas) - len(current):
                unready.append(f"Processes yet to start: {missing}.")
            statuses = [worker.report.status for worker in self._workers]
            statuses += [self._host()] if self._host else []
        for worker in current:  # A retiring process has a successor, so it fails no probe.
            who, status = f"Process {worker.pid}", worker.report.status
            if (silent_for := worker.silent_for) > timeout:
                faults.append(f"{who} has not answered for {silent_for:.0f} s.")
            faults += [f"{who}: {line}" for line in status.faults]
            unready += [f"{who}: {line}" for line in status.unready]
        return Status(
            faults,
            unready,
            summed([past_counts, *(status.counts for status in statuses)]),
            sum((status.gauges for status in statuses), Counter()),
            self._restarts,
        )

    def own_metrics(self) -> bytes:
        """Those of the only worker process. Several processes' metrics cannot be added up."""
        with self._lock:
            if self._count > 1 or not self._current:
                return b""
            (worker,) = self._current
            worker.metrics = None
            worker.send(Order.SEND_METRICS)
        deadline = time.monotonic() + _METRICS_TIMEOUT
        while worker.metrics is None and time.monotonic() < deadline:
            time.sleep(_CHECK_EVERY / 5)
        return worker.metrics or b""

    @property
    def _current(self) -> list[WorkerProcess]:
        return [replica.worker for replica in self._replicas if replica.worker]

    @property
    def _workers(self) -> list[WorkerProcess]:
        return self._current + self._retiring

    @property
    def _stops(self) -> int:
        """The number of requests to stop. A failure counts as one request."""
        return self._signals or int(self._code != 0)

    def _keep_supervising(self) -> None:
        while self._replicas or self._retiring:
            with self._lock:
                self._send_stop()
                exits = self._reap()
                for worker in self._workers:
                    self._watch(worker, exits.get(worker.pid))
                self._replicas = [one for one in self._replicas if self._supervise(one, exits)]
                self._retiring = [one for one in self._retiring if one.pid not in exits]
                self._allow_retirements()
            time.sleep(_CHECK_EVERY)

    def _send_stop(self) -> None:
        if (stops := self._stops) > self._stops_sent:
            self._stops_sent = stops
            limit = time_to_exit(self._settings, now=stops > 1) + _GRACE
            self._kill_at = min(self._kill_at, time.monotonic() + limit)
            for worker in self._workers:
                worker.send(Order.STOP_NOW if stops > 1 else Order.STOP)

    def _reap(self) -> dict[int, int]:
        """The exit codes of the processes that have ended since the last call, by their ids."""
        exits = {}
        # A process also inherits children: as PID 1, and from its former program. But beside a
        # worker, the other children are its handlers'.
        for wanted in [worker.pid for worker in self._workers] if self._host else [-1]:
            with suppress(ChildProcessError):
                while (ended := os.waitpid(wanted, os.WNOHANG))[0]:
                    exits[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return exits

    def _watch(self, worker: WorkerProcess, code: int | None) -> None:
        worker.listen()
        if code is not None:
            worker.close()
            self._past_counts = summed([self._past_counts, worker.report.status.counts])
            # The signal may have reached the process before its signal handlers were set.
            if self._stops and code not in (0, -signal.SIGTERM, -signal.SIGINT):
                self._fail(code)
            elif code and worker in self._retiring:
                log.warning("Process %d %s before it had finished its runs", worker.pid, _how(code))
        elif time.monotonic() > self._kill_at:
            log.error("Process %d did not stop in time, so it is killed", worker.pid)
            os.kill(worker.pid, signal.SIGKILL)

    def _supervise(self, replica: _Replica, exits: dict[int, int]) -> bool:
        """Start or replace the process. Return whether the replica is still needed."""
        if (worker := replica.worker) and worker.report.retiring:
            self._retiring.append(worker)
            self._restarts += 1
            replica.worker, replica.failed_starts, replica.has_started = None, 0, True
        elif worker:
            if (code := exits.get(worker.pid)) is None:
                return True
            replica.worker = None
            drained = self._drain and code == 0 and worker.report.stage is Stage.FINISHED
            return not (self._stops or drained) and self._replace(replica, worker, code)
        if not self._stops and time.monotonic() >= replica.start_at:
            self._start(replica)
        return not self._stops or replica.worker is not None

    def _start(self, replica: _Replica) -> None:
        command = [*self._command, f"{LINEAGE_OPTION}={replica.lineage}"]
        try:
            replica.worker = WorkerProcess(command, self._origin, with_stdin=self._count == 1)
        except OSError as error:  # Raising would end the other processes, and their runs.
            log.error("No process could be started: %s. Trying again", error)
            self._delay_start(replica)

    def _allow_retirements(self) -> None:
        allowed = sum(worker.may_retire for worker in self._workers) + bool(self._host)
        waiting = [worker for worker in self._current if not worker.may_retire]
        for worker in waiting[: max(0, MAX_RETIRING * self._count - allowed)]:
            worker.may_retire = True
            worker.send(Order.MAY_RETIRE)

    def _replace(self, replica: _Replica, worker: WorkerProcess, code: int) -> bool:
        started = worker.report.stage is not Stage.STARTING
        replica.has_started |= started
        # An old process may still hold something that the new one needs, such as a port.
        excused = started or self._retiring or self._host
        replica.failed_starts = 0 if excused else replica.failed_starts + 1
        # An error at the first start is probably a mistake in the app, so stop at once. After a
        # good start, the cause may be an outage of something that the app needs, so try again.
        if (code > 0 and not replica.has_started) or replica.failed_starts == MAX_FAILED_STARTS:
            log.error("Process %d could not start: it %s. Stopping", worker.pid, _how(code))
            self._fail(code or 1)
            return False
        if started and time.monotonic() - worker.started_at > _STEADY_AFTER:
            replica.delay = 0
        self._delay_start(replica)
        self._restarts += 1
        log.warning("Process %d %s. Another starts in %g s", worker.pid, _how(code), replica.delay)
        return True

    def _delay_start(self, replica: _Replica) -> None:
        replica.delay = min(replica.delay * 2 or _FIRST_DELAY, _MAX_DELAY)
        replica.start_at = time.monotonic() + replica.delay

    def _fail(self, code: int) -> None:
        self._code = self._code or (code if code > 0 else 128 - code)


def _how(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
