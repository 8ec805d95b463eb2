"""How one worker stands, in a form that any thread can read and another process can be sent."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from operator import add

from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Interrupted, Lost, Stop
from scheduler.store.release import Released
from scheduler.worker.execute.execution import Execution
from scheduler.worker.service.service import Service

BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0)
"""The histograms' upper bounds, in seconds."""
OUTCOMES = ("succeeded", "retrying", "failed", "snoozed", "interrupted")


@dataclass(slots=True)
class Histogram:
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    total: float = 0.0

    def observe(self, seconds: float) -> None:
        self.buckets[bisect_left(BOUNDS, seconds)] += 1
        if seconds > 0:  # The clock may have been set back.
            self.total += seconds

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(list(map(add, self.buckets, other.buckets)), self.total + other.total)


@dataclass(slots=True)
class Counts:
    """What has happened to the runs of one name."""

    runs: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))
    took: Histogram = field(default_factory=Histogram)
    waited: Histogram = field(default_factory=Histogram)
    locks_lost: int = 0
    locks_rescued: int = 0
    succeeded_at: float = 0.0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            {outcome: self.runs[outcome] + other.runs[outcome] for outcome in OUTCOMES},
            self.took + other.took,
            self.waited + other.waited,
            self.locks_lost + other.locks_lost,
            self.locks_rescued + other.locks_rescued,
            max(self.succeeded_at, other.succeeded_at),
        )


def summed(parts: Iterable[Mapping[str, Counts]]) -> dict[str, Counts]:
    """The sum by name, which shares nothing with its parts."""
    total: dict[str, Counts] = {}
    for part in parts:
        for name, counts in part.items():
            total[name] = total.get(name, Counts()) + counts
    return total


class RunCounter(dict[str, Counts]):
    def __init__(self, names: Iterable[str]) -> None:
        # From zero, or Prometheus would not see a name's first failure as an increase.
        super().__init__({name: Counts() for name in names})

    def __missing__(self, name: str) -> Counts:
        return self.setdefault(name, Counts())

    def released(self, released: Released) -> None:
        job, report = released.job, released.report
        counts, outcome, started_at = self[job.name], report.outcome, report.started_at
        if outcome.kind == "succeeded":
            counts.succeeded_at = report.finished_at.timestamp()
        else:
            counts.locks_rescued += isinstance(outcome, Lost)
            counts.locks_lost += outcome == Interrupted(Stop.LOCK_LOST)
        if started_at is not None and outcome.kind in OUTCOMES:
            counts.runs[outcome.kind] += 1
            counts.took.observe((report.finished_at - started_at).total_seconds())
            counts.waited.observe((started_at - job.due_at).total_seconds())

    def lost(self, job: LockedJob) -> None:
        self[job.name].locks_lost += 1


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
        self._patience = worker.runtime.settings.lock_lifetime.total_seconds()
        self._looked_at: float | None = None
        self._stop_by: dict[Execution, float] = {}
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


def _time_left(run: Execution) -> float | None:
    """The most that remains of the timeout of a run that was asked to stop."""
    if not run.stopped or not (timeout := run.job.timeout or run.spec.timeout):
        return None
    # The first reason stands, so a run that was cancelled never shows that it timed out.
    return 0 if run.stopped is Stop.TIMEOUT else timeout.total_seconds()
