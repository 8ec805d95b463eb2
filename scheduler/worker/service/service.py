"""Runs a worker as the whole process: it answers signals, and always exits on time."""

import asyncio
import gc
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from scheduler.settings import Settings
from scheduler.worker.execute.forks import on_stop_signals
from scheduler.worker.service.hard_exit import exit_hard
from scheduler.worker.worker import FLUSH_GRACE, STOP_GRACE, Worker

LOCK_LOST = 70
"""The exit code after a handler outlived its lock."""

_CLEAN_UP_TIMEOUT = 1.0


def time_to_exit(settings: Settings, *, now: bool) -> float:
    """Seconds from a request to stop until the process ends, whatever its handlers do."""
    wait = 0 if now else settings.shutdown_timeout.total_seconds()
    return wait + STOP_GRACE + FLUSH_GRACE + _CLEAN_UP_TIMEOUT


class Service:
    """Runs one worker on an event loop of its own, until a signal or the end of a drain.

    A thread ends the process at a deadline, because a handler may block the loop or ignore a stop.
    """

    def __init__(self, worker: Worker, *, drain: bool) -> None:
        self.worker = worker
        self.on_started: list[Callable[[], None]] = []
        """Called on the loop once the worker has started or waits for MongoDB, before any run."""
        self.on_finished: list[Callable[[], None]] = []
        """Called on the loop once the worker has stopped without an error."""
        self._runner = asyncio.Runner()
        self._loop = self._runner.get_loop()
        self._drain = drain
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
        self._exit_within(time_to_exit(self.worker.runtime.settings, now=now))
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: self.worker.stop(now=now))

    def run(self) -> None:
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
            main.result()
            if self.worker.runs:
                self._exit(0, FLUSH_GRACE)

    async def _serve(self) -> None:
        try:
            async with self.worker as worker:
                for listener in self.on_started:
                    listener()
                await (worker.drain() if self._drain else worker.wait())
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

    def _on_overstay(self) -> None:
        # MongoDB is probably down. Wait long for it, so that finished jobs need not run again.
        self._exit(LOCK_LOST, 300)

    def _exit_within(self, seconds: float) -> None:
        self._exit_at = min(self._exit_at, time.monotonic() + seconds)

    def _exit_at_deadline(self) -> None:
        while time.monotonic() < self._exit_at:
            time.sleep(0.2)
        self._exit(self._code, 0.5)

    def _exit(self, code: int, seconds: float) -> NoReturn:
        with self._exiting:
            exit_hard(self.worker.runtime, self.worker.held, code, seconds)
