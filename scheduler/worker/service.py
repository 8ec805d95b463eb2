"""Runs a worker as the whole process: it answers signals, and always exits on time."""

import asyncio
import math
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

from scheduler.worker.handover import exit_hard
from scheduler.worker.worker import FLUSH_GRACE, STOP_GRACE, Worker

LOCK_LOST = 70
"""The exit code after a handler outlived its lock."""

_CLEAN_UP = 1.0


class Service:
    def __init__(self, worker: Worker, *, drain: bool) -> None:
        self._worker = worker
        self._drain = drain
        self._signals = 0
        self._exit_at = math.inf
        self._code = 0
        self._exiting = threading.Lock()
        worker.on_overstay = self._on_overstay

    def run(self) -> None:
        threading.Thread(target=self._keep_time, name="scheduler-exit", daemon=True).start()
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            # Not the loop's own signal handlers, which a handler that blocks it would hold up.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: self._on_signal(loop))
            main = loop.create_task(self._serve())
            while not main.done():
                # These leave the loop when a task that a handler started raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(main)
            main.result()
            if self._worker.runs:
                self._exit(0, FLUSH_GRACE)

    async def _serve(self) -> None:
        try:
            async with self._worker as worker:
                await (worker.drain() if self._drain else worker.wait())
        except BaseException:
            self._code = 1
            raise
        finally:
            self._exit_within(_CLEAN_UP)  # Handlers may have left threads and tasks behind.

    def _on_signal(self, loop: asyncio.AbstractEventLoop) -> None:
        self._signals += 1
        now = self._signals > 1
        wait = 0 if now else self._worker.core.settings.shutdown_timeout.total_seconds()
        self._exit_within(wait + STOP_GRACE + FLUSH_GRACE + _CLEAN_UP)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(lambda: self._worker.stop(now=now))

    def _on_overstay(self) -> None:
        # MongoDB is probably down, and the outcomes in hand are worth waiting for.
        self._exit(LOCK_LOST, 300)

    def _exit_within(self, seconds: float) -> None:
        self._exit_at = min(self._exit_at, time.monotonic() + seconds)

    def _keep_time(self) -> None:
        while time.monotonic() < self._exit_at:
            time.sleep(0.2)
        self._exit(self._code, 0.5)

    def _exit(self, code: int, seconds: float) -> NoReturn:
        with self._exiting:
            exit_hard(self._worker.core, self._worker.held, code, seconds)
