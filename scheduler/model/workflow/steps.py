"""Makes a step or a transaction: calls its function, by its own retry rule, and records it."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal

from scheduler.blocking import in_thread, on_loop, pause, run_blocking
from scheduler.errors import InvalidArguments
from scheduler.model.clock import later
from scheduler.model.handlers import await_result, refuse_generator
from scheduler.model.job import Wait
from scheduler.model.outcome import Failed
from scheduler.model.retry import Abort, Retry, Snooze, judge
from scheduler.model.workflow import errors, values
from scheduler.model.workflow.ids import StepIds, current_step
from scheduler.model.workflow.records import Halt, Key, Record, Suspension
from scheduler.model.workflow.run import WorkflowRun

_LONGEST_PAUSE = timedelta(seconds=1)
"""If a step's next attempt is further away, the job frees its slot and waits."""


@dataclass(frozen=True, slots=True)
class Rules:
    retry: Retry | None = None
    timeout: timedelta | None = None


class StepCall:
    """One call of `step` or `transaction`."""

    __slots__ = ("_arguments", "_blocking", "_function", "_interrupted", "_kind", "_rules", "_run")

    def __init__(
        self,
        run: WorkflowRun,
        blocking: bool,
        rules: Rules,
        kind: Literal["step", "transaction"],
        function: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
    ) -> None:
        if not callable(function):
            if inspect.iscoroutine(function):
                function.close()
            raise InvalidArguments(
                f"{kind} takes a function and its arguments, not a {type(function).__name__}. "
                f'Write {kind}("charge", charge, order), not {kind}("charge", charge(order)).'
            )
        self._run = run
        self._blocking = blocking
        self._rules = rules
        self._kind = kind
        self._function = function
        self._arguments = arguments
        self._interrupted = False

    async def read(self, record: Record) -> Any:
        run = self._run
        try:
            keyring, secrets = run.recorder.keyring, run.job.secrets
            return values.restore(record.value or {}, self._function, keyring, secrets)
        except Exception as error:  # The step has succeeded, so the handler must not catch this.
            why = f"The recorded value of the step {record.key.name!r} cannot be restored. {error}"
            raise Halt(Abort(why)) from None

    async def make(self, key: Key, opened: Record | None) -> Record:
        run = self._run
        record = replace(opened) if opened else run.new_record(key, self._kind)
        while True:
            if record.until:
                await self._wait_for_attempt(key, run.job.locked.end_of(str(key)) or record.until)
            await run.recorder.check_lock(self._blocking)
            try:
                stored = await self._attempt(record)
                break
            except Snooze:
                raise
            except Exception as error:
                if self._interrupted or run.job.cancelled:
                    raise asyncio.CancelledError from error
                if (finished := await self._after_error(record, error)) is not None:
                    return finished
        if (job := run.job.locked).attempt > 1 or job.losses:
            await run.recorder.start_afresh(self._blocking)
        if self._interrupted:
            raise asyncio.CancelledError
        return stored

    async def _after_error(self, record: Record, error: Exception) -> Record | None:
        """Raise the error, or plan the next attempt. Return a record if another run has one."""
        run, failed = self._run, judge(error, record.attempts + 1, self._rules.retry)
        if not isinstance(failed, Failed) or failed.retry_in is None:
            if str(record.key) in run.records:  # A retry of the job gives the step all attempts.
                await run.put(self._blocking, replace(record, attempts=0, until=None))
            run.raised(self._blocking, replace(record, until=None), error)
            raise error
        if run.job.locked.end_of(str(record.key)):
            run.job.locked.wait = None  # That wait was for the attempt that has just failed.
        record.attempts += 1
        record.until = later(run.recorder.now(), failed.retry_in)
        if failed.retry_in > _LONGEST_PAUSE:
            stored = await run.put(self._blocking, replace(record, error=errors.pack(error)))
            return stored if stored.finished_at else None
        return None

    async def _wait_for_attempt(self, key: Key, until: datetime) -> None:
        run = self._run
        if (left := until - run.recorder.now()) > _LONGEST_PAUSE:
            raise Suspension(Wait("retry", key.name, until, key=str(key)))
        await pause(self._blocking, max(left.total_seconds(), 0))
        if run.job.cancelled:
            raise asyncio.CancelledError

    async def _attempt(self, record: Record) -> Record:
        run, key = self._run, record.key
        around, inside = run.recorder.around_step, current_step.set(StepIds(run.job.locked, key))
        try:
            with around(key.name) if around else nullcontext():
                if self._kind == "transaction":
                    return run.note(await self._transact(record))
                return await run.put(self._blocking, self._finished(record, await self._value()))
        finally:
            current_step.reset(inside)

    def _finished(self, record: Record, value: object) -> Record:
        run = self._run
        try:
            packed = values.pack(value, self._function, run.recorder.keyring)
        except Exception as error:
            why = f"The value of the step {record.key.name!r} cannot be recorded. {error}"
            raise Halt(Abort(why)) from None
        done = Record(record.key, self._kind, record.position, record.started_at)
        done.finished_at, done.value = run.recorder.now(), packed
        run.count_bytes(done, values.size_of(packed))
        return done

    async def _value(self) -> Any:
        args, kwargs = self._arguments
        call = partial(self._function, *args, **kwargs)
        if _is_async(self._function):
            return await self._on_loop(lambda: self._timed_async(call))
        value = await self._off_loop(lambda: self._timed_plain(call))
        if inspect.isawaitable(value):  # A lambda or a plain decorator hid an async function.
            return await self._on_loop(lambda: self._timed_async(lambda: value))
        return refuse_generator(value)

    async def _transact(self, record: Record) -> Record:
        """The whole transaction runs where its function does, with that kind of session."""
        run, (args, kwargs), is_async = self._run, self._arguments, _is_async(self._function)

        async def work(session: Any) -> Record:
            current_step.set(StepIds(run.job.locked, record.key))  # Each try adds the same ids.
            call = partial(self._function, session, *args, **kwargs)
            if is_async:
                return self._finished(record, await self._timed_async(call))
            if inspect.iscoroutine(value := self._timed_plain(call)):
                value.close()
                raise InvalidArguments(
                    f"The function of the transaction {record.key.name!r} is plain, and so got a "
                    "blocking session, but it returned a coroutine. Pass the async def itself."
                )
            return self._finished(record, refuse_generator(value))

        transact = partial(run.recorder.transact, not is_async, record.key, work)
        stored: Record = await (
            self._on_loop(transact)
            if is_async
            else self._off_loop(lambda: run_blocking(transact()))
        )
        return stored

    async def _on_loop(self, start: Callable[[], Any]) -> Any:
        if not self._blocking:
            return await start()
        return on_loop(self._run.recorder.loop, start, lambda: self._run.job.cancelled)

    async def _off_loop(self, call: Callable[[], Any]) -> Any:
        """A thread cannot be interrupted. So its value is recorded before a cancel takes effect."""
        if self._blocking:
            return call()
        return await in_thread(self._run.recorder.threads, call, self._interrupt)

    def _interrupt(self) -> None:
        self._interrupted = True

    async def _timed_async(self, call: Callable[[], Any]) -> Any:
        if self._rules.timeout is None:
            return await await_result(call())
        try:
            async with asyncio.timeout(self._rules.timeout.total_seconds()) as limit:
                return await await_result(call())
        except TimeoutError as error:
            if limit.expired():
                raise self._timed_out() from error
            raise

    def _timed_plain(self, call: Callable[[], Any]) -> Any:
        began, value, timeout = time.monotonic(), call(), self._rules.timeout
        if timeout and time.monotonic() - began > timeout.total_seconds():
            raise self._timed_out()
        return value

    def _timed_out(self) -> TimeoutError:
        seconds = (self._rules.timeout or timedelta()).total_seconds()
        return TimeoutError(f"The step timed out: its timeout is {seconds:g} s.")


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )
