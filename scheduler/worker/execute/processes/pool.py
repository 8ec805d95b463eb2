"""The pool of child processes. The worker's slots limit their number."""

import asyncio
import multiprocessing  # noqa: F401  It lets pickle find the main script's classes as __mp_main__.
import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any

from scheduler.errors import SchedulerError
from scheduler.heartbeat import Heartbeat
from scheduler.logs import log
from scheduler.model.bulk import BulkContext
from scheduler.model.context import JobContext
from scheduler.model.outcome import Succeeded
from scheduler.model.registry import Spec
from scheduler.runtime import Runtime
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.processes import imports, log_records
from scheduler.worker.execute.processes.channel import Request, Setup
from scheduler.worker.execute.processes.child import Child, ProcessDied
from scheduler.worker.execute.processes.guard import Guard
from scheduler.worker.execute.recycler import past_limit
from scheduler.worker.execute.runners import Stopwatch

IDLE_LIFETIME = 60.0
START_TIMEOUT = 60.0
LEAVE_GRACE = 1.0


class Processes:
    """The runner that calls each handler in a child process: an idle one, or else a new one."""

    def __init__(self, runtime: Runtime, heartbeat: Heartbeat) -> None:
        imports.refuse_worker_on_import()
        self._runtime = runtime
        self._handlers: dict[str, imports.HandlerAddress] = {}
        self._children: set[Child] = set()
        self._idle: dict[Child, asyncio.TimerHandle] = {}
        self._reserved: dict[JobContext, tuple[Child, bool]] = {}
        """The children that `warm_up` has acquired for runs that have not begun."""
        self._executions: dict[JobContext, Execution] = {}
        # A worker that is not frozen stops the run itself, a whole margin before the expiry.
        self._guard = Guard(runtime.settings.lock_lifetime.total_seconds() - heartbeat.margin / 2)
        heartbeat.watchers.append(self._guard.renew)

    async def __call__(self, spec: Spec, job: JobContext, watch: Stopwatch) -> Any:
        handler = self._handler(spec)
        notes, clock = job.notes.snapshot(), self._runtime.clock.setting
        jobs = job.jobs if isinstance(job, BulkContext) else [job.locked]
        request = Request(handler, [one.document for one in jobs], job.data, job.meta, notes, clock)
        while True:
            reserved = self._reserved.pop(job, None)
            child, was_idle = reserved or self._acquire(handler)
            answer = await self._run(child, request, job, watch)
            # If an idle child broke before it took this job, the job did not fail: try another.
            broken = not child.ready or isinstance(answer, ProcessDied)
            if child.taken or job.cancelled or not (was_idle and broken):
                break
        if isinstance(answer, BaseException):
            raise answer
        # Middleware expects the handler's value. Otherwise it need not be encoded again.
        return (
            answer.result if self._runtime.registry.middlewares and not answer.no_result else answer
        )

    async def warm_up(self, execution: Execution) -> None:
        """A gate that notes the run, and may start its child early.

        The child's slow start then skews no rate or timeout.
        """
        spec = execution.spec
        if spec.run_in != "process" or not (task := asyncio.current_task()):
            return
        self._executions[execution.context] = execution
        task.add_done_callback(lambda _: self._end_run(execution.context))
        if not (execution.timeout or (spec.limits and spec.limits.rate)):
            return
        with suppress(Exception):  # The run meets the same error, and reports it.
            child, _ = self._reserved[execution.context] = self._acquire(self._handler(spec))
            while not (execution.stopped or await child.started(0.1)):
                if time.monotonic() - child.started_at > START_TIMEOUT:
                    return

    def _end_run(self, job: JobContext) -> None:
        del self._executions[job]
        if reserved := self._reserved.pop(job, None):
            self._make_idle(reserved[0])

    def _acquire(self, handler: imports.HandlerAddress) -> tuple[Child, bool]:
        """Return a child, and whether it was idle rather than started for this run."""
        idle = self._take_idle()
        return idle or self._start(handler), idle is not None

    def _handler(self, spec: Spec) -> imports.HandlerAddress:
        if spec.name not in self._handlers:
            self._handlers[spec.name] = imports.locate_handler(spec)
        return self._handlers[spec.name]

    async def close(self) -> None:
        while child := self._take_idle():
            self._shut_down(child)
        await _wait_for_exit(self._children)
        self._guard.close()

    async def _run(
        self, child: Child, request: Request, job: JobContext, watch: Stopwatch
    ) -> Succeeded | BaseException:
        try:
            with self._guard.watching(child.pid, self._executions[job]):
                answer = await child.run(request, job.notes, watch)
        except BaseException:
            # A child that is still starting has run nothing, so the next run can use it.
            if not child.ready and time.monotonic() - child.started_at < START_TIMEOUT:
                self._make_idle(child)
            else:
                child.kill()
                await _wait_for_exit([child])
            raise
        if isinstance(job, BulkContext):
            job.results, child.results = child.results, {}
        if not child.ready:
            self._shut_down(child)
        elif why := past_limit(self._runtime.settings, child.pid, child.jobs):
            log.info("Child process %d %s, so it is replaced", child.pid, why)
            self._shut_down(child)
        else:
            self._make_idle(child)
        return answer

    @cached_property
    def _app(self) -> imports.AppAddress:
        return imports.locate_app(self._runtime)

    def _start(self, first: imports.HandlerAddress) -> Child:
        if os.name != "posix":
            raise SchedulerError('run_in="process" needs Linux or macOS. On Windows, use WSL.')
        settings, borrowed = self._runtime.settings, self._runtime.connections.borrowed
        loggers = log_records.logger_settings()
        child = Child(Setup(settings, sys.argv, loggers, self._app, first, borrowed))
        self._children.add(child)
        child.dead.add_done_callback(lambda _: self._forget(child))
        return child

    def _take_idle(self) -> Child | None:
        """Prefer the ready child that was used last, so that spare children time out."""
        latest = next(reversed(self._idle), None)
        child = next((one for one in reversed(self._idle) if one.ready), latest)
        if child:
            self._idle.pop(child).cancel()
        return child

    def _make_idle(self, child: Child) -> None:
        if not child.dead.done():
            loop = asyncio.get_running_loop()
            self._idle[child] = loop.call_later(IDLE_LIFETIME, self._shut_down, child)

    def _shut_down(self, child: Child) -> None:
        self._idle.pop(child, None)
        child.ask_to_exit()
        timer = asyncio.get_running_loop().call_later(LEAVE_GRACE, child.kill)
        child.dead.add_done_callback(lambda _: timer.cancel())

    def _forget(self, child: Child) -> None:
        self._children.discard(child)
        if timer := self._idle.pop(child, None):
            timer.cancel()


async def _wait_for_exit(children: Collection[Child]) -> None:
    """Wait until the children have exited, even if this task is cancelled."""
    while exits := [child.dead for child in children if not child.dead.done()]:
        with suppress(asyncio.CancelledError):
            await asyncio.wait(exits)
