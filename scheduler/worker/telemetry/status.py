"""How one worker stands, in a form that any thread can read and another process can be sent."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from scheduler.model.outcome import Stop
from scheduler.worker.execute.execution import Run
from scheduler.worker.monitoring.counts import Counts, RunCounter, summed
from scheduler.worker.service.service import Service

_LOOK_EVERY = 0.25
_TIME_TO_STOP = 1.0


@dataclass(frozen=True, slots=True)
class Status:
    faults: list[str] = field(default_factory=list)
    """What only a restart mends."""
    unready: list[str] = field(default_factory=list)
    """Why it takes no jobs."""
    counts: dict[str, Counts] = field(default_factory=dict)
    running: Counter[str] = field(default_factory=Counter)
    restarts: int = 0


class Monitor:
    """Make it before the service runs."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._worker = worker = service.worker
        self._counter = RunCounter(worker.names)
        self._patience = worker.core.settings.lock_lifetime.total_seconds()
        self._looked_at: float | None = None
        self._stop_by: dict[Run, float] = {}
        self._overdue: list[str] = []
        worker.on_released.append(self._counter.released)
        worker.on_lost.append(self._counter.lost)
        service.on_started.append(self._look)

    def status(self) -> Status:
        running = Counter(run.job.name for run in self._worker.runs)
        return Status(self._faults(), self._unready(), summed([self._counter.copy()]), running)

    def _faults(self) -> list[str]:
        faults = [f"The job {name!r} has outlived its timeout." for name in self._overdue]
        if self._looked_at and (stuck := time.monotonic() - self._looked_at) > self._patience:
            faults.append(f"The event loop has been blocked for {stuck:.0f} s.")
        return faults

    def _unready(self) -> list[str]:
        if self._service.stopping:
            return ["Stopping."]
        if self._looked_at is None:
            return ["Starting."]
        return [] if self._worker.connected else ["Waiting for MongoDB."]

    def _look(self) -> None:
        """Runs on the event loop, so the time of its last call says whether that still turns."""
        self._looked_at = now = time.monotonic()
        self._stop_by = {
            run: self._stop_by.get(run, now + left + _TIME_TO_STOP)
            for run in self._worker.runs
            if (left := _time_left(run)) is not None
        }
        self._overdue = sorted({run.job.name for run, by in self._stop_by.items() if now > by})
        asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look)


def _time_left(run: Run) -> float | None:
    """The most that remains of the timeout of a run that was asked to stop."""
    if not run.stopped or not (timeout := run.job.timeout or run.spec.timeout):
        return None
    # The first reason stands, so a run that was cancelled never shows that it timed out.
    return 0 if run.stopped is Stop.TIMEOUT else timeout.total_seconds()
