"""Ends a program whose handlers will not stop, and then releases their jobs.

A lock may be released only after its run has stopped, and only the end of the program stops a
thread. So the process replaces its program with this module (by `exec`), which ends all threads.
The new program reads the locked jobs from a file that it inherits, and releases them. Then it
exits, unless the old program has left it a `Sequel`.
"""

import asyncio
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NoReturn, Protocol

from scheduler.blocking import run_blocking
from scheduler.discovery import import_app
from scheduler.errors import SchedulerError
from scheduler.logs import configure_logging, log
from scheduler.model.clock import Clock
from scheduler.model.hooks import enter_lifespans
from scheduler.model.outcome import Failed, Interrupted, Report, Stop
from scheduler.runtime import Runtime
from scheduler.settings import Settings
from scheduler.store import workers
from scheduler.store.documents import read_locked
from scheduler.store.mongo.driver import Document
from scheduler.store.release import Completion, Released, release
from scheduler.store.renew import renew
from scheduler.store.store import Store
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.forks import STOP_SIGNALS
from scheduler.worker.shutdown import FLUSH_GRACE, STOP_GRACE
from scheduler.worker.telemetry import sentry
from scheduler.worker.telemetry.events import EventPublisher
from scheduler.worker.telemetry.job_logger import log_release
from scheduler.worker.telemetry.run_stats import RunStats
from scheduler.worker.worker import Worker

_TIME_TO_START = timedelta(seconds=30)
_TIME_FOR_LISTENERS = 30.0
"""Seconds, which include entering and leaving the lifespans."""


def _python() -> list[str]:
    """Without `-P`, a file such as `secrets.py` beside the app would hide a standard module."""
    return [sys.executable] if os.getcwd() in sys.path else [sys.executable, "-P"]


@dataclass(frozen=True, slots=True)
class Origin:
    """How the command was started. Later programs start alike, whatever a handler has changed.

    Make it before the app is imported.
    """

    app: str | None
    """The value of `--app`."""
    python: Sequence[str] = field(default_factory=_python)
    """The command that starts the interpreter."""
    directory: str = field(default_factory=os.getcwd)
    environment: Mapping[str, str] = field(default_factory=os.environ.copy, repr=False)


class Sequel(Protocol):
    """What the new program does while it releases the jobs, and afterwards. It is pickled."""

    @property
    def descriptors(self) -> Iterable[int]:
        """The open files that it needs."""

    def run(self, runtime: Runtime) -> int:
        """Return the exit code. The stop signals are blocked until it handles them."""


@dataclass(frozen=True, slots=True)
class _Remains:
    """What the old program passes to the new one."""

    settings: Settings
    app: str
    borrowed: bool
    """Whether only the app's own client can reach MongoDB."""
    listens: bool
    """Whether the app has listeners, or reports to Sentry."""
    retired: bool
    """Whether a successor is at work, so that there is time for counts and listeners."""
    worker: str
    jobs: list[tuple[Document, Report, timedelta | None]]
    seconds: float
    code: int
    sequel: Sequel | None


def extend_locks(worker: Worker) -> None:
    """Make the locks outlast the start of the new program, during which nothing renews them."""
    with suppress(SchedulerError):
        store = run_blocking(worker.runtime.connections.for_heartbeat())
        leases = [lease for one in worker.held for lease in one.leases]
        if store.driver.blocking and leases:
            with store.driver.within(FLUSH_GRACE):
                run_blocking(renew(store.jobs, leases, store.clock.now() + _TIME_TO_START))


def completions_of(worker: Worker) -> list[Completion]:
    """What to store for the jobs that the worker holds, if its program ends now."""
    now = worker.runtime.clock.now()
    return [_picklable(each) for one in worker.held for each in one.completions(_report(one, now))]


def exit_hard(
    worker: Worker,
    origin: Origin,
    completions: Sequence[Completion],
    code: int,
    seconds: float,
    sequel: Sequel | None,
    retired: bool,
) -> NoReturn:
    """Exit with `code` or go on with `sequel`, and try for `seconds` to store `completions`."""
    try:
        with suppress(Exception):
            sys.stdout.flush()
        if (completions or sequel) and os.name == "posix":
            runtime = worker.runtime
            remains = _Remains(
                settings=runtime.settings,
                app=origin.app or runtime.settings.app,
                borrowed=runtime.connections.borrowed,
                listens=bool(runtime.registry.listeners) or sentry.in_use(),
                retired=retired,
                worker=worker.id,
                jobs=[(one.job.document, one.report, one.keep) for one in completions],
                seconds=seconds,
                code=code,
                sequel=sequel,
            )
            _exec(origin, remains)
    except BaseException:
        code = code or 1
        log.exception("The worker could not replace its program, so it exits")
    finally:
        os._exit(code)  # The locks expire instead.


def _exec(origin: Origin, remains: _Remains) -> NoReturn:
    with tempfile.TemporaryFile() as file:
        pickle.dump(remains, file)
        file.seek(0)
        for descriptor in (file.fileno(), *(remains.sequel.descriptors if remains.sequel else ())):
            os.set_inheritable(descriptor, True)
        if remains.sequel:
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        with suppress(OSError):  # A deploy may have removed it.
            os.chdir(origin.directory)
        # The last words are not read. By them, `ps` and `pgrep` still find the command.
        command = [*origin.python, "-m", __name__, str(file.fileno()), "scheduler", *sys.argv[1:]]
        os.execve(sys.executable, command, origin.environment)


def _report(execution: Execution, now: datetime) -> Report:
    report = execution.report
    if report is None:
        outcome = execution.stopped_outcome(None) or Interrupted(Stop.SHUTDOWN)
        report = Report(outcome, execution.job.locked_at, now, execution.context.notes.snapshot())
    return report


def _picklable(completion: Completion) -> Completion:
    """A user's exception may not survive pickling."""
    if isinstance(outcome := completion.report.outcome, Failed):
        completion.report = replace(completion.report, outcome=replace(outcome, exception=None))
    return completion


def _store(remains: _Remains, runtime: Runtime) -> None:
    with asyncio.Runner() as runner:
        store = runner.run(runtime.connections.store(blocking=False))
        if not (released := runner.run(_release(remains, store))) or not remains.retired:
            return
        runner.run(_count(store, released))
        if remains.listens:
            try:  # Only now, so that a slow import delays neither the jobs nor the probes.
                telling = _tell_listeners(_import(remains), released)
                runner.run(asyncio.wait_for(telling, _TIME_FOR_LISTENERS))
            except Exception:
                log.exception("The listeners may not have heard of the released jobs")


async def _release(remains: _Remains, store: Store) -> list[Released]:
    completions = [Completion(read_locked(job), report, keep) for job, report, keep in remains.jobs]
    deadline = time.monotonic() + remains.seconds
    while (left := deadline - time.monotonic()) > 0:
        with suppress(SchedulerError), store.driver.within(left):
            await store.align_clock()
            for one in (released := await release(store, completions)):
                log_release(one)
            with suppress(SchedulerError):  # The entry expires instead.
                await workers.unregister(store, remains.worker)
            return released
        await asyncio.sleep(0.1)
    log.error(
        "%d jobs could not be released. They run again when their locks expire.", len(completions)
    )
    return []


async def _count(store: Store, released: list[Released]) -> None:
    run_stats = RunStats(store)
    for one in released:
        run_stats.released(one)
    with suppress(SchedulerError):
        await run_stats.save()


async def _tell_listeners(runtime: Runtime, released: list[Released]) -> None:
    async with AsyncExitStack() as stack:
        # A listener may use what they open.
        await enter_lifespans(stack, runtime.registry.lifespans)
        publisher = EventPublisher(runtime.registry)
        for one in released:
            if sentry.in_use():
                sentry.report(one)
            publisher.released(one)
        await publisher.close(STOP_GRACE)


def _import(remains: _Remains) -> Runtime:
    runtime: Runtime = import_app(remains.app)._runtime  # type: ignore[attr-defined]
    configure_logging(remains.settings)  # The app may have set up logging itself.
    return runtime


def _open(remains: _Remains) -> Runtime:
    configure_logging(remains.settings)
    if remains.borrowed:
        try:
            return _import(remains)
        except Exception:
            log.exception("The app cannot be imported, so its jobs wait for their locks to expire")
            remains.jobs.clear()
    return Runtime(remains.settings, Clock(), None)


def _main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        remains: _Remains = pickle.load(file)
    runtime = _open(remains)
    storing = threading.Thread(target=_store, args=(remains, runtime), daemon=True)
    if remains.jobs:
        storing.start()
    code = remains.sequel.run(runtime) if remains.sequel else remains.code
    if remains.jobs:
        storing.join(FLUSH_GRACE if remains.sequel else None)
    sys.exit(code)


if __name__ == "__main__":
    _main()
