"""A worker's status and the database's backlog, as Prometheus metrics."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.stats import Stats, rest_after_counting
from scheduler.worker.telemetry.status import BOUNDS, Histogram, Status

_READ_TIMEOUT = 1.0
_BUCKET_LABELS = (*map(str, BOUNDS), "+Inf")
_GAUGES = {
    "running": "Runs under way in this worker.",
    "hung": "Runs that were asked to stop and have not.",
    "overrunning": "Runs with no timeout that hold up their schedule's next tick.",
}


def own_metrics() -> bytes:
    """The default registry: this process's memory and CPU, and the metrics that handlers keep."""
    return generate_latest(REGISTRY)


class Metrics(Collector):
    """Collects the metrics for one scrape of `/metrics`."""

    def __init__(
        self,
        status: Callable[[], Status],
        stats: Callable[[], dict[str, Stats]],
        own: Callable[[], bytes],
    ) -> None:
        """`own` gives the `own_metrics` of the process that runs the jobs."""
        self._status = status
        self._backlog = BacklogReader(stats)
        self._own = own

    def render(self) -> bytes:
        return generate_latest(self) + self._own()

    def collect(self) -> Iterator[Metric]:
        stats = self._backlog.latest()
        status = self._status()
        yield GaugeMetricFamily("scheduler_healthy", "1 if /healthz passes.", not status.faults)
        yield GaugeMetricFamily("scheduler_ready", "1 if /readyz passes.", not status.unready)
        yield CounterMetricFamily(
            "scheduler_process_restarts", "Worker processes that were replaced.", status.restarts
        )
        yield from _runs(status)
        yield _last_successes(status, stats or {})
        if stats is not None:
            yield from _backlog(dict.fromkeys(status.counts, Stats()) | stats)


class BacklogReader:
    """Reads the backlog on a thread, so that a slow MongoDB cannot delay a scrape for long."""

    def __init__(self, read: Callable[[], dict[str, Stats]]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._wait_until = self._rest_until = 0.0
        self._latest: dict[str, Stats] | None = None

    def latest(self) -> dict[str, Stats] | None:
        """A new reading if it arrives in time, or else the last. None if that reading failed."""
        with self._lock:
            now, thread = time.monotonic(), self._thread
            if thread is None or (not thread.is_alive() and now >= self._rest_until):
                thread = threading.Thread(
                    target=self._read_now, name="scheduler-backlog", daemon=True
                )
                self._thread, self._wait_until = thread, now + _READ_TIMEOUT
                thread.start()
        thread.join(max(0, self._wait_until - now))
        return self._latest

    def _read_now(self) -> None:
        began = time.monotonic()
        try:
            self._latest = self._read()
        except Exception as error:
            self._latest = None
            if not isinstance(error, SchedulerError):  # The worker logs an outage itself.
                log.exception("The backlog could not be read for /metrics")
        else:
            ended = time.monotonic()
            self._rest_until = ended + rest_after_counting(ended - began)


def _runs(status: Status) -> Iterator[Metric]:
    runs = CounterMetricFamily("scheduler_runs", "Runs that ended.", labels=["name", "outcome"])
    lost = CounterMetricFamily(
        "scheduler_lost_locks",
        "Locks that this worker lost, or rescued from another worker.",
        labels=["name", "holder"],
    )
    for name, counts in status.counts.items():
        for outcome, count in counts.runs.items():
            runs.add_metric([name, outcome], count)
        lost.add_metric([name, "self"], counts.locks_lost)
        lost.add_metric([name, "other"], counts.locks_rescued)
    yield from (runs, lost)
    durations = {name: counts.durations for name, counts in status.counts.items()}
    yield _histogram("scheduler_run_duration_seconds", "How long runs took.", durations)
    waits = {name: counts.waits for name, counts in status.counts.items()}
    yield _histogram("scheduler_run_wait_seconds", "How long after it was due a run began.", waits)
    for kind, help_text in _GAUGES.items():
        by_name = {name: status.gauges[kind, name] for name in status.counts}
        yield _gauge(f"scheduler_{kind}", help_text, by_name)


def _last_successes(status: Status, stats: Mapping[str, Stats]) -> Metric:
    latest = {name: one.succeeded_at for name, one in status.counts.items() if one.succeeded_at}
    for name, one in stats.items():
        if one.last_success_at:
            latest[name] = max(latest.get(name, 0), one.last_success_at.timestamp())
    help_text = "When a run last succeeded, on any worker."
    return _gauge("scheduler_last_success_timestamp_seconds", help_text, latest)


def _backlog(stats: Mapping[str, Stats]) -> Iterator[Metric]:
    jobs = GaugeMetricFamily(
        "scheduler_backlog_jobs", "Unfinished jobs in the database.", labels=["name", "state"]
    )
    for name, one in stats.items():
        for state in ("waiting", "queued", "running"):
            jobs.add_metric([name, state], getattr(one, state))
    yield jobs
    ages = {
        name: one.oldest_due_age.total_seconds() if one.oldest_due_age else 0
        for name, one in stats.items()
    }
    yield _gauge("scheduler_oldest_due_age_seconds", "How long the oldest due job waits.", ages)
    paused = {name: one.paused for name, one in stats.items()}
    yield _gauge("scheduler_paused", "1 if the name is paused.", paused)
    failing = {name: one.failing_schedules for name, one in stats.items()}
    yield _gauge("scheduler_failing_schedules", "Schedules whose last run failed.", failing)


def _gauge(metric: str, help_text: str, by_name: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(metric, help_text, labels=["name"])
    for name, value in by_name.items():
        family.add_metric([name], value)
    return family


def _histogram(metric: str, help_text: str, by_name: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(metric, help_text, labels=["name"])
    for name, one in by_name.items():
        buckets = list(zip(_BUCKET_LABELS, accumulate(one.buckets), strict=True))
        family.add_metric([name], buckets, one.total)
    return family
