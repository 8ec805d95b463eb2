"""Calls a function on locked tasks, so many at a time: on the event loop, or on threads."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from scheduler.model.handlers import await_result, refuse_generator
from scheduler.model.outcome import Failed, Succeeded, clear_locals
from scheduler.store.mongo.driver import step
from scheduler.tasks.hold import GIVEN_BACK, Hold
from scheduler.tasks.task import RunningTask

Function = Callable[[RunningTask], object]


class Pool:
    """Moves holds from `ready` to `done`, each with its ending decided. It writes nothing."""

    def __init__(self, function: Function, concurrency: int, *, blocking: bool) -> None:
        self.ready: deque[Hold] = deque()
        self.done: deque[Hold] = deque()
        self.fatal: BaseException | None = None
        """What the function raised to end the program, such as `SystemExit`."""
        self.seconds: float | None = None
        """How long a call has taken of late."""
        self._function = function
        self._concurrency = concurrency
        self._loop = None if blocking else asyncio.get_running_loop()
        self._on_loop = not blocking and inspect.iscoroutinefunction(function)
        self._signal: Any = threading.Event() if blocking else asyncio.Event()
        self._threads = ThreadPoolExecutor(concurrency, "scheduler-task")
        self._runners: list[Any] = []

    def fill(self) -> None:
        """Open a runner for each ready task that there is room for."""
        self._runners = [runner for runner in self._runners if not runner.done()]
        for _ in range(min(len(self.ready), self._concurrency - len(self._runners))):
            runner: Any
            if self._on_loop:
                runner = asyncio.create_task(self._runner())
            else:
                runner = self._threads.submit(contextvars.copy_context().run, step, self._runner())
            runner.add_done_callback(self._notify)
            self._runners.append(runner)

    @property
    def busy(self) -> bool:
        return not all(runner.done() for runner in self._runners)

    async def wait(self, seconds: float) -> None:
        """Until a call or a runner has ended."""
        if self._loop:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._signal.wait()
        else:
            self._signal.wait(seconds)
        self._signal.clear()

    def give_back_ready(self) -> None:
        with suppress(IndexError):
            while True:
                hold = self.ready.pop()
                hold.decide(GIVEN_BACK)
                self.done.append(hold)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _notify(self, _: object = None) -> None:
        if not self._signal.is_set():
            self._soon(self._signal.set)

    def _soon(self, call: Callable[[], object]) -> None:
        if self._loop is None:
            call()
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(call)

    async def _runner(self) -> None:
        while self.fatal is None:
            try:
                hold = self.ready.popleft()
            except IndexError:
                return
            call = self._perform(hold)
            try:
                # In an asyncio task of its own, so that cancelling it spares the runner.
                await (asyncio.create_task(call) if self._on_loop else call)
            finally:
                if hold.ending is None:
                    hold.decide(GIVEN_BACK)
                self.done.append(hold)
                self._notify()
            if self._on_loop and (runner := asyncio.current_task()) and runner.cancelling():
                return

    async def _perform(self, hold: Hold) -> None:
        if self._on_loop and (own := asyncio.current_task()):
            hold.interrupt = lambda: self._soon(own.cancel)
        if hold.stopped:
            return
        if hold.job.fault:
            hold.decide(Failed(hold.job.fault))
            return
        began = time.monotonic()
        try:
            value = self._function(RunningTask(hold))
            if inspect.isawaitable(value):
                value = (
                    await await_result(value) if self._on_loop else self._from_thread(value, hold)
                )
            refuse_generator(value)
        except (KeyboardInterrupt, SystemExit) as error:
            self.fatal = error
        except BaseException as error:
            if not (hold.ending or hold.stopped or self._runner_cancelled()):
                hold.decide(hold.failure(error))
            clear_locals(error)
        else:
            # A call that was asked to stop may have returned early, so its result proves nothing.
            if not (hold.ending or hold.stopped):
                hold.decide(Succeeded.returning(value))
        hold.interrupt = None
        took = time.monotonic() - began
        self.seconds = took if self.seconds is None else 0.95 * self.seconds + 0.05 * took

    def _runner_cancelled(self) -> bool:
        """As when the loop shuts down, which is no fault of the task."""
        return self._on_loop and any(runner.cancelling() for runner in self._runners)

    def _from_thread(self, waiting: Awaitable[object], hold: Hold) -> object:
        async def result() -> object:
            call = asyncio.ensure_future(await_result(waiting))

            def interrupt() -> None:
                with suppress(RuntimeError):  # The loop has closed.
                    call.get_loop().call_soon_threadsafe(call.cancel)

            hold.interrupt = interrupt
            if hold.stopped:
                call.cancel()
            return await call

        if self._loop:
            return asyncio.run_coroutine_threadsafe(result(), self._loop).result()
        return asyncio.run(result())
