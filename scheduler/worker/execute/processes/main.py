"""The program of a child process: it runs one job after another until the channel closes."""

import asyncio
import inspect
import logging
import os
import socket
import sys
import threading
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from scheduler.logs import configure_logging, log
from scheduler.model.bulk import BulkContext
from scheduler.model.context import JobContext, Notes, active, finish_after
from scheduler.model.hooks import enter_lifespans
from scheduler.model.outcome import Succeeded, clear_locals
from scheduler.model.registry import Spec
from scheduler.store.documents import read_locked
from scheduler.worker.execute.forks import on_stop_signals
from scheduler.worker.execute.processes.channel import (
    Channel,
    Reply,
    Request,
    Setup,
    die_with_parent,
    unpack,
)
from scheduler.worker.execute.processes.exceptions import Raised
from scheduler.worker.execute.processes.imports import HandlerAddress, Imported
from scheduler.worker.execute.processes.log_records import Forwarder
from scheduler.worker.execute.recorder import Recorders
from scheduler.worker.execute.runners import Runner, Stopwatch, Threads, on_loop, wrapped
from scheduler.worker.telemetry import sentry

_NOTES_EVERY = 0.1
_NOTES_AT_ONCE = 10


class _SentNotes(Notes):
    """A run's progress, checkpoint and log lines, which are sent to the worker as they change.

    The first few changes are sent immediately, because the process may crash right after them.
    Further changes wait for the next `tick`. Each tick without a change allows one more
    immediate send.
    """

    def __init__(self, channel: Channel, start: dict[str, Any]) -> None:
        super().__init__()
        self._channel = channel
        self._lock = threading.RLock()
        self._sends_left = 0
        self._open = True
        self.absorb(start)
        self._sent = self.version
        self._sends_left = _NOTES_AT_ONCE

    def set(self, **fields: Any) -> None:
        super().set(**fields)
        self._changed()

    def add_line(self, line: str) -> None:
        super().add_line(line)
        self._changed()

    def tick(self) -> None:
        if not self._flush():
            self._sends_left = min(self._sends_left + 1, _NOTES_AT_ONCE)

    def close(self) -> None:
        with self._lock:
            self._flush()
            self._open = False

    def stop_sending(self) -> None:
        self._sends_left = 0

    def _changed(self) -> None:
        if self._sends_left > 0:
            self._sends_left -= 1
            self._flush()

    def _flush(self) -> bool:
        with self._lock:
            if changed := self._open and self._sent != self.version:
                self._sent = self.version
                self._channel.send((Reply.NOTES, self.snapshot()))
            return changed


class _Server:
    """Imports the app, enters its lifespans, and answers the worker's requests."""

    def __init__(self, channel: Channel, setup: Setup) -> None:
        self._channel = channel
        self._setup = setup
        self._notes: _SentNotes | None = None
        self._forwarder = Forwarder(setup.loggers, lambda one: channel.send((Reply.RECORD, one)))

    def run(self) -> None:
        os.register_at_fork(after_in_child=self._after_fork)
        threading.Thread(target=self._send_notes, name="scheduler-notes", daemon=True).start()
        self._forwarder.install()
        try:
            # Before there is a loop, as in the worker: a module may call asyncio.run.
            self._app = Imported(self._setup.app, self._setup.settings)
            self._app.spec(self._setup.first)
            self._forwarder.install()
        except BaseException as error:
            self._channel.send((Reply.READY, Raised.of(error)))
        else:
            asyncio.run(self._serve_jobs())

    async def _serve_jobs(self) -> None:
        runtime = self._app.runtimes[0]
        cut_off = self._setup.borrowed and not runtime.connections.borrowed
        self._recorders = Recorders(runtime, None if cut_off else runtime.connections)
        wrappers = runtime.registry.wrappers
        self._on_loop, self._threads = partial(on_loop, wrappers), Threads(1, wrappers)
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._disconnect)
                try:
                    self._resources = await enter_lifespans(stack, self._app.lifespans)
                except BaseException as error:
                    self._channel.send((Reply.READY, Raised.of(error)))
                    return
                self._forwarder.install()  # A lifespan may have set up logging.
                self._channel.send((Reply.READY, None))
                while body := await self._next_request():
                    self._channel.send((Reply.TAKEN, None))
                    # A task, so that each job starts from the lifespans' context variables.
                    await asyncio.create_task(self._serve_job(body))
        except Exception:
            log.exception("A child process failed while it left its lifespans")

    async def _next_request(self) -> bytes | None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._channel.socket, readable.set)
        await readable.wait()
        loop.remove_reader(self._channel.socket)
        try:
            return self._channel.receive()
        except EOFError:
            return None

    async def _serve_job(self, body: bytes) -> None:
        answer: Succeeded | Raised
        try:
            answer = await self._call(unpack(body))
        except BaseException as error:
            answer = Raised.of(error)
            clear_locals(error)
        if self._notes:
            self._notes.close()
        with suppress(Exception):  # A later SIGKILL would lose the buffered output.
            sys.stdout.flush()
        self._channel.send((Reply.ENDED, answer))

    async def _call(self, request: Request) -> Succeeded:
        spec = await self._spec(request.handler)
        for runtime in self._app.runtimes:
            runtime.clock.setting = request.clock
        jobs, recorders = [read_locked(one) for one in request.documents], self._recorders
        job = BulkContext(jobs, recorders) if spec.bulk else JobContext(jobs[0], recorders)
        job.data, job.meta, job.resources = request.data, request.meta, self._resources
        job.notes = self._notes = _SentNotes(self._channel, request.notes)
        active.set(job)
        runner: Runner = (
            self._on_loop if inspect.iscoroutinefunction(spec.function) else self._threads
        )
        middlewares = [
            one for runtime in self._app.runtimes for one in runtime.registry.child_middlewares
        ]
        if sentry.in_use():
            middlewares.insert(0, sentry.in_child)
        call = finish_after(job, wrapped(runner, middlewares)(spec, job, Stopwatch()))
        encoded = partial(Succeeded.returning, keyring=spec.arguments.keyring)
        if not isinstance(job, BulkContext):
            return encoded(await call)
        try:
            await call
        finally:
            results = {
                position: Raised.of(one) if isinstance(one, BaseException) else encoded(one)
                for position, one in job.results.items()
            }
            self._channel.send((Reply.RESULTS, results))
        return Succeeded()

    async def _spec(self, handler: HandlerAddress) -> Spec:
        if not self._app.knows(handler):
            await asyncio.to_thread(self._app.spec, handler)
            self._forwarder.install()
        return self._app.spec(handler)

    async def _disconnect(self) -> None:
        for runtime in self._app.runtimes:
            await runtime.connections.close(blocking=False)

    def _send_notes(self) -> None:
        while True:
            time.sleep(_NOTES_EVERY)
            if notes := self._notes:
                notes.tick()

    def _after_fork(self) -> None:
        """A fork that a handler starts must not write to the channel."""
        logging.root.removeHandler(self._forwarder)
        configure_logging(self._setup.settings)
        if self._notes:
            self._notes.stop_sending()


def main() -> None:
    end, pipe_end = map(int, sys.argv[1:3])
    die_with_parent(pipe_end)
    # A service manager may signal every process, but only the worker decides when a run stops.
    # Not SIG_IGN, which the programs that a handler starts would inherit.
    on_stop_signals(lambda *_: None)
    os.set_inheritable(end, False)
    channel = Channel(socket.socket(fileno=end))
    try:
        setup: Setup = unpack(channel.receive())
    except EOFError:
        return
    sys.argv = setup.argv
    _Server(channel, setup).run()
