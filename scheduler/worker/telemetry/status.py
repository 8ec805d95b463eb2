"""A worker's health and counts, in a form that any thread can read and that can be pickled.

The counts are plain numbers, which cost less than Prometheus' locked ones and can be added up
across processes. Only the worker's event loop writes them.
"""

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
from scheduler.worker.service.service import Service

BOUNDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 21600.0)
"""The histograms' upper bounds, in seconds."""
OUTCOMES = ("succeeded", "retrying", "failed", "snoozed", "suspended", "interrupted")
"""The kinds of outcome that count as a run that ended."""

_CHECK_EVERY = 0.25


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
    durations: Histogram = field(default_factory=Histogram)
    waits: Histogram = field(default_factory=Histogram)
    locks_lost: int = 0
    locks_rescued: int = 0
    succeeded_at: float = 0.0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            {outcome: self.runs[outcome] + other.runs[outcome] for outcome in OUTCOMES},
            self.durations + other.durations,
            self.waits + other.waits,
            self.locks_lost + other.locks_lost,
            self.locks_rescued + other.locks_rescued,
            max(self.succeeded_at, other.succeeded_at),
        )


def summed(parts: Iterable[Mapping[str, Counts]]) -> dict[str, Counts]:
    """Add up counts by name. The result is a copy, which later counting does not change."""
    total: dict[str, Counts] = {}
    for part in parts:
        for name, counts in part.items():
            total[name] = total.get(name, Counts()) + counts
    return total


class RunCounter(dict[str, Counts]):
    """Counts a worker's runs by job name."""

    def __init__(self, names: Iterable[str]) -> None:
        # Start each name at zero, or Prometheus would not see its first failure as an increase.
        super().__init__({name: Counts() for name in names})

    def __missing__(self, name: str) -> Counts:
        return self.setdefault(name, Counts())

    def released(self, released: Released) -> None:
        job, report = released.job, released.report
        counts, outcome, started_at = self[job.name], report.outcome, report.started_at
        if outcome.kind == "succeeded":
            counts.succeeded_at = report.finished_at.timestamp()
        else:
            counts.locks_rescued += isinstance(outcome, Lost) and outcome.expired
            counts.locks_lost += outcome == Interrupted(Stop.LOCK_LOST)
        if started_at is not None and outcome.kind in OUTCOMES:
            counts.runs[outcome.kind] += 1
            counts.durations.observe((report.finished_at - started_at).total_seconds())
            counts.waits.observe((started_at - job.due_at).total_seconds())

    def lost(self, job: LockedJob) -> None:
        self[job.name].locks_lost += 1


@dataclass(frozen=True, slots=True)
class Status:
    """What the probes and metrics report, for one worker or for all under a supervisor."""

    faults: list[str] = field(default_factory=list)
    """The problems that only a restart can fix."""
    unready: list[str] = field(default_factory=list)
    """The reasons why the worker takes no jobs."""
    counts: dict[str, Counts] = field(default_factory=dict)
    gauges: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many runs are `running`, `hung` or `overrunning`, by that word and their name."""
    restarts: int = 0


class Monitor:
    """Watches a service and gives its `Status`. Create the monitor before the service runs."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._worker = worker = service.worker
        self._counter = RunCounter(worker.names)
        self._blocked_timeout = worker.runtime.settings.lock_lifetime.total_seconds()
        self._checked_at: float | None = None
        worker.on_released.append(self._counter.released)
        worker.on_lost.append(self._counter.lost)
        service.on_abandoned.append(self._counter.released)
        service.on_started.append(self._check)

    def status(self) -> Status:
        gauges: Counter[tuple[str, str]] = Counter()
        for run in self._worker.runs:
            gauges["running", run.job.name] += 1
            if run.trouble:
                gauges["hung" if run.hung else "overrunning", run.job.name] += 1
        return Status(self._faults(), self._unready(), summed([self._counter.copy()]), gauges)

    def _faults(self) -> list[str]:
        # Where the worker replaces itself, a restart would only interrupt the healthy runs.
        hung = [] if self._service.succession else [run for run in self._worker.runs if run.hung]
        return (
            sorted({f"The job {run.job.name!r} does not stop." for run in hung}) + self._blocked()
        )

    def _blocked(self) -> list[str]:
        blocked = time.monotonic() - self._checked_at if self._checked_at else 0
        late = blocked > self._blocked_timeout
        return [f"The event loop has been blocked for {blocked:.0f} s."] if late else []

    def _unready(self) -> list[str]:
        if self._service.stopping:
            return ["Stopping."]
        if self._checked_at is None:
            return ["Starting."]
        return self._worker.stuck + self._blocked()

    def _check(self) -> None:
        """Runs on the event loop, so its last call's time shows whether the loop is blocked."""
        self._checked_at = time.monotonic()
        asyncio.get_running_loop().call_later(_CHECK_EVERY, self._check)
