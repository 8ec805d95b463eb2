"""Ends a process whose handlers will not stop, and then releases their jobs.

A lock may be released only after its run has stopped, and only the end of the program stops a
thread. So the process replaces its program with this module (by `exec`), which ends all threads.
The new program reads the locked jobs from its standard input, and releases them.
"""

import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NoReturn

from scheduler.errors import SchedulerError
from scheduler.logs import configure_logging, log
from scheduler.model.clock import Clock
from scheduler.model.outcome import Failed, Interrupted, Report, Stop
from scheduler.runtime import Runtime
from scheduler.settings import Settings
from scheduler.store.documents import read_locked
from scheduler.store.mongo.connections import Connections
from scheduler.store.mongo.driver import step
from scheduler.store.release import Completion, release
from scheduler.worker.execute.execution import Execution
from scheduler.worker.telemetry.job_logger import log_release


def exit_hard(
    runtime: Runtime, executions: Iterable[Execution], code: int, seconds: float
) -> NoReturn:
    """Exit with `code`, after trying for `seconds` to release the jobs of `executions`."""
    try:
        now = runtime.clock.now()
        jobs = [(one.job.document, _report(one, now), one.spec.keep) for one in executions]
        with suppress(Exception):
            sys.stdout.flush()
        if jobs and os.name == "posix":
            with tempfile.TemporaryFile() as file:
                pickle.dump((runtime.settings, jobs, code, seconds), file)
                file.seek(0)
                os.dup2(file.fileno(), 0)
                os.execv(sys.executable, [sys.executable, "-m", __name__])
    finally:
        os._exit(code)  # The locks expire instead.


def _report(execution: Execution, now: datetime) -> Report:
    report = execution.report
    if report is None:
        outcome = execution.stopped_outcome(None) or Interrupted(Stop.SHUTDOWN)
        report = Report(outcome, execution.job.locked_at, now, execution.context.notes.snapshot())
    if isinstance(report.outcome, Failed):  # A user's exception may not survive pickling.
        return replace(report, outcome=replace(report.outcome, exception=None))
    return report


def _store(settings: Settings, completions: list[Completion], seconds: float) -> None:
    store = step(Connections(settings, Clock()).store(blocking=True))
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        with suppress(SchedulerError), store.driver.within(left):
            step(store.align_clock())
            for released in step(release(store, completions)):
                log_release(released)
            return
        time.sleep(0.1)
    log.error(
        "%d jobs could not be released. They run again when their locks expire.", len(completions)
    )


def _main() -> None:
    settings, jobs, code, seconds = pickle.load(sys.stdin.buffer)
    configure_logging(settings)
    _store(settings, [Completion(read_locked(job), *rest) for job, *rest in jobs], seconds)
    sys.exit(code)


if __name__ == "__main__":
    _main()
