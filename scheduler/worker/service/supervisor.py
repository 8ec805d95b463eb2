"""Keeps a number of worker processes running, and speaks for them all."""

import math
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from scheduler.errors import SchedulerError
from scheduler.settings import Settings
from scheduler.worker.execute.forks import on_stop_signals
from scheduler.worker.loops import log
from scheduler.worker.service.member import Member, Stage
from scheduler.worker.service.service import time_to_exit
from scheduler.worker.telemetry.status import Counts, Status, summed

MAX_FAILED_STARTS = 5
_FIRST_DELAY = 0.25
_MAX_DELAY = 30.0
_STEADY_AFTER = 60.0
_LEEWAY = 5.0
"""Seconds that a process may be late, with a report or with its exit."""


@dataclass(slots=True)
class _Seat:
    """The place of one process, and of those that follow it."""

    member: Member | None = None
    fill_at: float = 0.0
    delay: float = 0.0
    failed_starts: int = 0
    has_started: bool = False


class Supervisor:
    def __init__(
        self, command: Sequence[str], count: int, settings: Settings, *, drain: bool
    ) -> None:
        if os.name != "posix":
            raise SchedulerError("--processes needs Linux or macOS. Start several workers instead.")
        self._command = command
        self._settings = settings
        self._drain = drain
        self._seats = [_Seat() for _ in range(count)]
        self._signals = self._told = 0
        self._kill_at = math.inf
        self._code = 0
        self._restarts = 0
        self._past: dict[str, Counts] = {}
        """What the processes that have ended counted, so that no total falls."""
        self._lock = threading.Lock()

    def run(self) -> int:
        """Return the exit status, once every process has ended for good."""
        on_stop_signals(self._on_signal)
        while self._seats:
            with self._lock:
                self._pass_on_stop()
                self._seats = [seat for seat in self._seats if self._tend(seat)]
            time.sleep(0.05)
        return self._code

    def status(self) -> Status:
        patience = max(self._settings.lock_lifetime.total_seconds(), _LEEWAY)
        faults: list[str] = []
        unready = ["Stopping."] if self._stops else []
        running: Counter[str] = Counter()
        with self._lock:
            members = [seat.member for seat in self._seats if seat.member]
            if missing := len(self._seats) - len(members):
                unready.append(f"Processes yet to start: {missing}.")
            counts = [self._past]
        for member in members:
            who, status = f"Process {member.process.pid}", member.status
            if (silence := member.silence) > patience:
                faults.append(f"{who} has not answered for {silence:.0f} s.")
            faults += [f"{who}: {line}" for line in status.faults]
            unready += [f"{who}: {line}" for line in status.unready]
            running += status.running
            counts.append(status.counts)
        return Status(faults, unready, summed(counts), running, self._restarts)

    @property
    def _stops(self) -> int:
        """How often it has been asked to stop. A failure asks once."""
        return self._signals or int(self._code != 0)

    def _on_signal(self, *_: object) -> None:
        self._signals = min(self._signals + 1, 2)

    def _pass_on_stop(self) -> None:
        if (stops := self._stops) > self._told:
            self._told = stops
            limit = time_to_exit(self._settings, now=stops > 1) + _LEEWAY
            self._kill_at = min(self._kill_at, time.monotonic() + limit)
            for seat in self._seats:
                if seat.member:
                    seat.member.tell(stops)

    def _tend(self, seat: _Seat) -> bool:
        """Say whether the seat is still needed."""
        if (member := seat.member) is None:
            if self._stops:
                return False
            if time.monotonic() >= seat.fill_at:
                seat.member = Member(self._command)
            return True
        if time.monotonic() > self._kill_at and member.process.poll() is None:
            log.error("Process %d did not stop in time, so it is killed", member.process.pid)
            member.process.kill()
            member.process.wait()
        if (code := member.reap()) is None:
            return True
        seat.member, self._past = None, summed([self._past, member.status.counts])
        if self._stops:
            # The same signal may have reached it before it could answer one.
            if code not in (0, -signal.SIGTERM, -signal.SIGINT):
                self._fail(code)
            return False
        if self._drain and code == 0 and member.stage is Stage.FINISHED:
            return False
        return self._replace(seat, member, code)

    def _replace(self, seat: _Seat, member: Member, code: int) -> bool:
        how = f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
        started = member.stage is not Stage.STARTING
        seat.has_started |= started
        seat.failed_starts = 0 if started else seat.failed_starts + 1
        # What has never worked is a mistake to report. What has may only lack a service for now.
        if (code > 0 and not seat.has_started) or seat.failed_starts == MAX_FAILED_STARTS:
            log.error("Process %d could not start: it %s. Stopping", member.process.pid, how)
            self._fail(code or 1)
            return False
        if started and time.monotonic() - member.born > _STEADY_AFTER:
            seat.delay = 0
        seat.delay = min(seat.delay * 2 or _FIRST_DELAY, _MAX_DELAY)
        seat.fill_at = time.monotonic() + seat.delay
        self._restarts += 1
        log.warning("Process %d %s. Another starts in %g s", member.process.pid, how, seat.delay)
        return True

    def _fail(self, code: int) -> None:
        self._code = self._code or (code if code > 0 else 128 - code)
