"""Runs a worker as the whole process: it answers signals, and always exits on time."""

import asyncio
import logging
import os
import signal
from contextlib import suppress

from scheduler.worker.worker import Worker

log = logging.getLogger("scheduler")


class Service:
    def __init__(self, worker: Worker, *, drain: bool) -> None:
        self._worker = worker
        self._drain = drain
        self._signals = 0

    def run(self) -> None:
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._on_signal))
            main = loop.create_task(self._serve())
            while not main.done():
                # These leave the loop when a task that a handler started raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(main)
            main.result()
            if self._worker.runs:
                logging.shutdown()
                os._exit(0)

    async def _serve(self) -> None:
        async with self._worker as worker:
            await (worker.drain() if self._drain else worker.wait())

    def _on_signal(self) -> None:
        self._signals += 1
        self._worker.stop(now=self._signals > 1)
