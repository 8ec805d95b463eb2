"""The log line for each run that ends."""

import logging
from collections.abc import Mapping

from scheduler.model.job import State
from scheduler.model.outcome import (
    FAILURES,
    Failed,
    Interrupted,
    Lost,
    Snoozed,
    Succeeded,
    Suspended,
)
from scheduler.model.registry import Spec
from scheduler.model.transitions import End, NextRun, Requeue
from scheduler.store.release import Released

log = logging.getLogger("scheduler")


class JobLogger:
    """Logs each release, at a level that depends on the job's definition."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self._specs = specs

    def released(self, released: Released) -> None:
        """In a flood of jobs, log a success at DEBUG: the line would cost more than the job."""
        spec, outcome = self._specs.get(released.job.name), released.report.outcome
        floods = spec and (spec.batch_lock or spec.bulk)
        if not (floods and type(outcome) is Succeeded and not outcome.no_result):
            log_release(released)
        elif log.isEnabledFor(logging.DEBUG):
            log_release(released, logging.DEBUG)


def log_release(released: Released, success_level: int = logging.INFO) -> None:
    job, report = released.job, released.report
    if report.started_at is None:
        return
    level = logging.ERROR if report.outcome.kind in FAILURES else logging.WARNING
    match report.outcome:
        case Succeeded(_, None):
            seconds = (report.finished_at - report.started_at).total_seconds()
            level, message = success_level, f"Succeeded in {seconds:.3f} s"
        case Succeeded(_, no_result):
            message = str(no_result).rstrip(".")
        case Failed(error):
            message = f"Attempt {job.attempt} failed: {error}"
        case Interrupted(reason):
            level, message = logging.INFO, f"Interrupted ({reason})"
        case Snoozed():
            level, message = logging.INFO, "Snoozed"
        case Suspended(wait):
            level, message = logging.INFO, f"Waits for {wait.describe()}"
        case Lost(error, expired=False):
            message = error.rstrip(".")
        case Lost(error):
            message = f"The lock of {job.locked_by} expired. {error.rstrip('.')}"
    match released.transition:
        case Requeue(at) | NextRun(at):
            message += f"; next run at {at.isoformat(timespec='seconds')}"
        case End(State.CANCELLED):
            message += "; cancelled"
    if not log.isEnabledFor(level):
        return
    record = log.makeRecord(log.name, level, __file__, 0, message, (), None, extra=job.log_fields)
    if isinstance(report.outcome, Failed):
        # Formatters print this capped and masked text. Error trackers read the exception.
        record.exc_text = report.outcome.traceback
        if raised := report.outcome.exception:
            record.exc_info = type(raised), raised, raised.__traceback__
    log.handle(record)
