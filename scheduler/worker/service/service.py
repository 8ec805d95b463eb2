"""Runs a worker as the whole process: it answers signals, and always exits on time."""

import asyncio
import gc
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import NoReturn, Protocol

from scheduler.logs import log
from scheduler.settings import Settings
from scheduler.store.release import Released, plan_for
from scheduler.worker.execute.forks import on_stop_signals
from scheduler.worker.service.hard_exit import (
    Origin,
    Sequel,
    completions_of,
    exit_hard,
    extend_locks,
)
from scheduler.worker.shutdown import FLUSH_GRACE, STOP_GRACE
from scheduler.worker.worker import Worker

LOCK_LOST = 70
"""The exit code after a handler outlived its lock."""

_CLEAN_UP_TIMEOUT = 1.0
_OUTAGE_TIMEOUT = 300.0
"""Seconds that an ended program's outcomes wait for MongoDB, so that no finished job runs again."""


def time_to_exit(settings: Settings, *, now: bool) -> float:
    """Seconds from a request to stop until the process ends, whatever its handlers do."""
    wait = 0 if now else settings.shutdown_timeout.total_seconds()
    return wait + STOP_GRACE + FLUSH_GRACE + _CLEAN_UP_TIMEOUT


class Succession(Protocol):
    """How a new process takes over from a service that retires."""

    def start_successor(self) -> bool:
        """Return whether a new process will take the new jobs. Called on any thread."""

    def hand_over(self) -> Sequel | None:
        """Called just before the program is ended. Return what this process must do afterwards."""


class Service:
    """Runs one worker on an event loop of its own, until a signal or the end of a drain.

    A thread ends the process at a deadline, because a handler may block the loop or ignore a stop.
    """

    def __init__(self, worker: Worker, origin: Origin, *, drain: bool) -> None:
        self.worker = worker
        self.succession: Succession | None = None
        self.on_signal: list[Callable[[], None]] = []
        self.on_abandoned: list[Callable[[Released], None]] = []
        """Called for each job that is released only after this program has ended."""
        self.on_started: list[Callable[[], None]] = []
        """Called on the loop once the worker has started or waits for MongoDB, before any run."""
        self.on_finished: list[Callable[[], None]] = []
        """Called on the loop once the worker has stopped without an error."""
        self._runner = asyncio.Runner()
        self._loop = self._runner.get_loop()
        self._origin = origin
        self._drain = drain
        self._retiring = self._stop_requested = False
        self._signals = 0
        self._exit_at = math.inf
        self._code = 0
        self._exiting = threading.Lock()
        worker.on_overstay = self._on_overstay

    @property
    def stopping(self) -> bool:
        return self._exit_at < math.inf

    def stop(self, *, now: bool) -> None:
        """Safe from any thread, and from a signal handler."""
        self._stop_requested = True
        self._exit_within(time_to_exit(self.worker.runtime.settings, now=now))
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: self.worker.stop(now=now))

    def run(self) -> None:
        if self.succession:
            self.worker.replace_process = self._retire
        # Many quick jobs make many short-lived objects. With its default settings, the garbage
        # collector would take a tenth of the time.
        gc.freeze()
        gc.set_threshold(20_000)
        threading.Thread(target=self._exit_at_deadline, name="scheduler-exit", daemon=True).start()
        with self._runner:
            # Not `loop.add_signal_handler`, because a job that blocks the loop would delay it.
            on_stop_signals(self._on_signal)
            main = self._loop.create_task(self._serve())
            while not main.done():
                # These leave the loop when a task that a handler started raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_until_complete(main)
            if not self._retiring:
                main.result()
            elif not main.cancelled() and (error := main.exception()):
                log.error("The worker failed as it stopped", exc_info=error)
            if self._retiring and not self._stop_requested:
                self._exit_retired()
            if self.worker.runs or self._retiring:
                self._exit(self._code, FLUSH_GRACE)

    async def _serve(self) -> None:
        try:
            async with self.worker as worker:
                for listener in self.on_started:
                    listener()
                if self._drain:
                    await worker.drain()
                # Leaving the block would give a retiring worker's runs only `shutdown_timeout`.
                if self._retiring or not self._drain:
                    await worker.wait()
            for listener in self.on_finished:
                listener()
        except BaseException:
            self._code = 1
            raise
        finally:
            self._exit_within(_CLEAN_UP_TIMEOUT)  # Handlers may have left threads and tasks behind.

    def _on_signal(self, *_: object) -> None:
        self._signals += 1
        self.stop(now=self._signals > 1)
        for listener in self.on_signal:
            listener()

    def _retire(self) -> bool:
        with self._exiting:
            if not self.stopping and self.succession and self.succession.start_successor():
                self._retiring = True
                self._loop.call_soon_threadsafe(self.worker.retire)
        return self._retiring or self.stopping

    def _on_overstay(self) -> None:
        self._exit(LOCK_LOST, _OUTAGE_TIMEOUT)  # MongoDB is probably down.

    def _exit_within(self, seconds: float) -> None:
        self._exit_at = min(self._exit_at, time.monotonic() + seconds)

    def _exit_at_deadline(self) -> None:
        while time.monotonic() < self._exit_at:
            time.sleep(0.2)
            # No other run can end while a hung handler blocks the loop, so do not wait for them.
            if self._retiring and any(r.abandoned and r.blocks_loop for r in self.worker.runs):
                self._exit_retired()
        self._exit(self._code, 0.5)

    def _exit_retired(self) -> NoReturn:
        """A successor is at work, so nobody waits for this exit."""
        self._exit(self._code, _OUTAGE_TIMEOUT, retired=True)

    def _exit(self, code: int, seconds: float, *, retired: bool = False) -> NoReturn:
        with self._exiting:
            completions = []
            try:
                if retired:
                    extend_locks(self.worker)
                completions = completions_of(self.worker)
                for listener, completion in product(self.on_abandoned, completions):
                    listener(plan_for(completion, completion.report.finished_at))
            finally:
                sequel = self.succession.hand_over() if self.succession else None
                exit_hard(self.worker, self._origin, completions, code, seconds, sequel, retired)
