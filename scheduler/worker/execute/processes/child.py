"""One child process, as its worker sees it. Threads do all that could block the event loop."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from scheduler.errors import SchedulerError
from scheduler.logs import log
from scheduler.model.context import Notes
from scheduler.model.outcome import Succeeded, describe
from scheduler.worker.execute.processes import log_records
from scheduler.worker.execute.processes.channel import (
    Channel,
    Reply,
    Request,
    Setup,
    close_parent_pipe,
    open_parent_pipe,
    unpack,
)
from scheduler.worker.execute.processes.exceptions import Raised
from scheduler.worker.execute.runners import Stopwatch

_PROGRAM = (
    "import signal, sys; sys.path[:] = sys.argv[3:]; "
    "signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from scheduler.worker.execute.processes.main import main; main()"
)


class ProcessDied(SchedulerError):
    """The child process ended in the middle of a run."""

    in_handler = False
    """Whether the handler had started, so that a job's data may be the cause."""


class Child:
    """Starts a child process, and sends it one job at a time.

    One thread sends requests, one reads replies, and one waits for the process to exit.
    """

    def __init__(self, setup: Setup) -> None:
        self._loop = asyncio.get_running_loop()
        self._start()
        self.started_at = time.monotonic()
        self.pid = self._process.pid
        self.jobs = 0
        """How many jobs it has been sent."""
        self.ready = False
        self.taken = False
        """Whether the handler of the latest job may have been called."""
        self.results: dict[int, object] = {}
        """What the latest bulk call has left in `BulkContext.results`."""
        self.dead: asyncio.Future[None] = self._loop.create_future()
        self._answer: asyncio.Future[Any] = self._loop.create_future()
        self._notes = Notes()
        self._watch = Stopwatch()
        self._sender = ThreadPoolExecutor(1, "scheduler-child-sender")
        self._sender.submit(self._send, setup)
        self._reader = threading.Thread(target=self._read, name="scheduler-child", daemon=True)
        self._reaper = threading.Thread(target=self._reap, name="scheduler-reaper", daemon=True)
        self._reader.start()
        self._reaper.start()

    def _start(self) -> None:
        with ExitStack() as always, ExitStack() as on_error:
            ours, theirs = socket.socketpair()
            always.enter_context(theirs)
            on_error.enter_context(ours)
            pipe_end, self._parent_pipe = open_parent_pipe()
            always.callback(os.close, pipe_end)
            on_error.callback(close_parent_pipe, self._parent_pipe)
            ends = theirs.fileno(), pipe_end
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *map(str, [*ends, *sys.path])],
                stdin=subprocess.DEVNULL,
                pass_fds=ends,
                # Ctrl-C does not reach a new session, and its group can be killed as a whole.
                start_new_session=True,
            )
            self._channel = Channel(ours)
            on_error.pop_all()

    async def run(
        self, request: Request, notes: Notes, watch: Stopwatch
    ) -> Succeeded | BaseException:
        """Run one job. Return its result, or the error of the handler or of the process."""
        self.taken, self.results = False, {}
        if not self.ready:
            if error := await self._wait_for_answer():
                assert isinstance(error, BaseException)
                return error
            self.ready = True
        if self.dead.done():
            return self._exit_error()
        self._answer = self._loop.create_future()
        self._notes, self._watch = notes, watch
        self.jobs += 1
        with watch:
            self._sender.submit(self._send, request)
            answer: Succeeded | BaseException = await self._wait_for_answer()
        return answer

    async def started(self, seconds: float) -> bool:
        """Wait up to `seconds`, and return whether the child is ready or has failed."""
        either = [self._answer, self.dead]
        first = asyncio.FIRST_COMPLETED
        return self.ready or bool(
            (await asyncio.wait(either, timeout=seconds, return_when=first))[0]
        )

    def ask_to_exit(self) -> None:
        """Close the channel, so that the child leaves its lifespans and exits."""
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    async def _wait_for_answer(self) -> Any:
        await asyncio.wait([self._answer, self.dead], return_when=asyncio.FIRST_COMPLETED)
        return self._answer.result() if self._answer.done() else self._exit_error()

    def _exit_error(self) -> ProcessDied:
        code = self._process.returncode
        how = f"exited with code {code}"
        if code < 0:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-code, f'signal {-code}')}"
        when = "" if self.taken else " before the handler started"
        hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
        error = ProcessDied(f"The job's process {how}{when}.{hint}")
        error.in_handler = self.taken
        return error

    def _send(self, message: object) -> None:
        try:
            self._channel.send(message)
        except ConnectionError:
            self.kill()
        except BaseException as error:
            fault = f"The job's data and meta cannot be sent to its process: {describe(error)}"
            self._on_loop(self._set_answer, SchedulerError(fault))

    def _read(self) -> None:
        try:
            while True:
                self._handle_reply(*unpack(self._channel.receive()))
        except EOFError:
            pass
        except BaseException:
            log.exception("A child process sent a message that cannot be read")
            self.kill()

    def _handle_reply(self, kind: Reply, value: Any) -> None:
        match kind:
            case Reply.TAKEN:
                self.taken = True
            case Reply.NOTES:
                self._notes.absorb(value)
            case Reply.RESULTS:
                self.results = {
                    position: one.rebuild() if isinstance(one, Raised) else one
                    for position, one in value.items()
                }
            case Reply.RECORD:
                with suppress(Exception):  # A broken log filter is no reason to kill a run.
                    log_records.replay(value)
            case Reply.READY | Reply.ENDED:
                self._watch.stop()  # Here, because the event loop may be blocked.
                self._on_loop(
                    self._set_answer, value.rebuild() if isinstance(value, Raised) else value
                )

    def _reap(self) -> None:
        self._process.wait()
        self._watch.stop()
        self._kill_group()
        # A descendant that left the group may still hold the other end open.
        with suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._on_loop(self._clean_up)

    def _clean_up(self) -> None:
        self._reaper.join()
        self._sender.shutdown(cancel_futures=True)
        self._channel.socket.close()
        close_parent_pipe(self._parent_pipe)
        self.dead.set_result(None)

    def _set_answer(self, answer: object) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)

    def _on_loop(self, function: Callable[..., None], *args: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(function, *args)
