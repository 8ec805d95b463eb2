"""Calls a function on locked tasks, several at a time, on the event loop or on threads."""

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

from scheduler.blocking import run_blocking
from scheduler.model.handlers import await_result, refuse_generator
from scheduler.model.outcome import Failed, Succeeded, clear_locals
from scheduler.store.renew import EditCheck
from scheduler.tasks.locks import GIVEN_BACK, LockedTask, TaskLocks
from scheduler.tasks.task import RunningTask

Function = Callable[[RunningTask], object]


class Pool:
    """Moves tasks from `ready` to `done`, and decides the outcome of each. It writes nothing.

    A runner is an asyncio task or a thread. It calls the function on one ready task after another,
    and ends when none is ready.
    """

    def __init__(self, locks: TaskLocks, function: Function, concurrency: int) -> None:
        blocking = locks._blocking
        self.ready: deque[LockedTask] = deque()
        self.done: deque[LockedTask] = deque()
        self.fatal: BaseException | None = None
        """What the function raised to end the program, such as `SystemExit`."""
        self.seconds: float | None = None
        """The moving average of how long a call takes."""
        self._locks = locks
        self._function = function
        self._concurrency = concurrency
        self._loop = None if blocking else asyncio.get_running_loop()
        self._on_loop = not blocking and inspect.iscoroutinefunction(function)
        self._signal: Any = threading.Event() if blocking else asyncio.Event()
        self._threads = ThreadPoolExecutor(concurrency, "scheduler-task")
        self._runners: list[Any] = []
        self._edit_check = EditCheck(locks.latency)
        # While one runner checks for edits, the others must not start a task.
        self._checking: Any = asyncio.Lock() if self._on_loop else threading.Lock()

    def add(self, tasks: list[LockedTask]) -> None:
        """Add tasks that have just been locked."""
        if not self.ready:
            self._edit_check.reset()
        self.ready.extend(tasks)

    def fill(self) -> None:
        """Start a runner for each ready task, up to the concurrency."""
        self._runners = [runner for runner in self._runners if not runner.done()]
        for _ in range(min(len(self.ready), self._concurrency - len(self._runners))):
            runner: Any
            if self._on_loop:
                runner = asyncio.create_task(self._runner())
            else:
                runner = self._threads.submit(
                    contextvars.copy_context().run, run_blocking, self._runner()
                )
            runner.add_done_callback(self._notify)
            self._runners.append(runner)

    @property
    def busy(self) -> bool:
        return not all(runner.done() for runner in self._runners)

    async def wait(self, seconds: float) -> None:
        """Wait until a call or a runner has ended, or for this many seconds."""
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
                locked = self.ready.pop()
                locked.decide(GIVEN_BACK)
                self.done.append(locked)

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
                locked = await self._next()
            except IndexError:
                return
            call = self._perform(locked)
            try:
                # In an asyncio task of its own, so that the runner survives its cancellation.
                await (asyncio.create_task(call) if self._on_loop else call)
            finally:
                if locked.completion is None:
                    locked.decide(GIVEN_BACK)
                self.done.append(locked)
                self._notify()
            if self._on_loop and (runner := asyncio.current_task()) and runner.cancelling():
                return

    async def _next(self) -> LockedTask:
        """The next ready task, checked for edits. Raises `IndexError` if there is none."""
        if self._on_loop:
            async with self._checking:
                if self.ready and self._edit_check.due_before_start():
                    await self._check_edits()
                return self.ready.popleft()
        with self._checking:
            if self.ready and self._edit_check.due_before_start():
                if self._loop:
                    asyncio.run_coroutine_threadsafe(self._check_edits(), self._loop).result()
                else:
                    await self._check_edits()
            return self.ready.popleft()

    async def _check_edits(self) -> None:
        await self._locks.stop_edited(self.ready.copy())
        self._edit_check.reset()

    async def _perform(self, locked: LockedTask) -> None:
        if self._on_loop and (own := asyncio.current_task()):
            locked.interrupt = lambda: self._soon(own.cancel)
        if not locked.may_start():
            return
        if locked.job.fault:
            locked.decide(Failed(locked.job.fault))
            return
        began = time.monotonic()
        try:
            value = self._function(RunningTask(locked))
            if inspect.isawaitable(value):
                value = (
                    await await_result(value) if self._on_loop else self._from_thread(value, locked)
                )
            refuse_generator(value)
        except (KeyboardInterrupt, SystemExit) as error:
            self.fatal = error
        except BaseException as error:
            if not (locked.completion or locked.stopped or self._runner_cancelled()):
                locked.decide(locked.failure(error))
            clear_locals(error)
        else:
            # A call that was asked to stop may have returned early, so its result proves nothing.
            if not (locked.completion or locked.stopped):
                locked.decide(Succeeded.returning(value))
        locked.interrupt = None
        took = time.monotonic() - began
        self.seconds = took if self.seconds is None else 0.95 * self.seconds + 0.05 * took

    def _runner_cancelled(self) -> bool:
        """Whether a runner was cancelled, as when the loop shuts down. The task did not fail."""
        return self._on_loop and any(runner.cancelling() for runner in self._runners)

    def _from_thread(self, waiting: Awaitable[object], locked: LockedTask) -> object:
        """Await what a function returned on a thread: on the caller's loop, or on a new one."""

        async def result() -> object:
            call = asyncio.ensure_future(await_result(waiting))

            def interrupt() -> None:
                with suppress(RuntimeError):  # The loop has closed.
                    call.get_loop().call_soon_threadsafe(call.cancel)

            locked.interrupt = interrupt
            if locked.stopped:
                call.cancel()
            return await call

        if self._loop:
            return asyncio.run_coroutine_threadsafe(result(), self._loop).result()
        return asyncio.run(result())
