"""The state of one run of a workflow, and the rules that hold for all of its steps and waits."""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, NoReturn, Protocol, TypeVar

from scheduler.blocking import pause, refuse_own_loop
from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_name
from scheduler.model.encryption import Secret
from scheduler.model.job import StepKind, Wait
from scheduler.model.locked_job import LockedJob
from scheduler.model.retry import Abort, Snooze, make_final
from scheduler.model.workflow import errors
from scheduler.model.workflow.ids import current_step
from scheduler.model.workflow.records import (
    MAX_PASS_BYTES,
    MAX_STEPS,
    Halt,
    Key,
    Record,
    Recorder,
    Suspension,
    merge_endings,
)

T = TypeVar("T")

_log = logging.getLogger("scheduler.job")

_LOOK_EVERY = 0.002
"""Threads and tasks may both wait for a step, so they look again and again."""


class Running(Protocol):
    """What a workflow needs of its `JobContext`."""

    locked: LockedJob
    cancelled: bool
    ended: Literal["returned", "raised"] | None
    secrets: list[Secret]


class WorkflowRun:
    """Each step and wait goes through `call`. The worker calls `finish` when the handler ends."""

    def __init__(self, job: Running, recorder: Recorder) -> None:
        self.job = job
        self.recorder = recorder
        self.records: dict[str, Record] = {}
        """By the text of their keys."""
        self._opened = self._opening = False
        self._preparing: set[Key] = set()
        self._suspending: set[Key] = set()
        self._positions = self._size = 0
        self._lock = threading.Lock()
        self._numbers: Counter[tuple[str, str]] = Counter()
        self._under_way: dict[Key, asyncio.Task[Any] | None] = {}
        self._raised: list[tuple[Record, BaseException, object]] = []
        """The errors of steps that are not recorded yet, each with the task that got it."""
        self._final: list[BaseException] = []
        """The recorded errors that the handler has got."""
        self._ending: Suspension | Halt | None = None

    @property
    def busy(self) -> bool:
        """Whether a step or a wait is under way."""
        return bool(self._under_way)

    async def call(
        self,
        blocking: bool,
        kind: Any,
        name: str,
        make: Callable[[Key, Record | None], Awaitable[Record]],
        read: Callable[[Record], Awaitable[T]],
    ) -> T:
        """Give what is recorded. If nothing is, `make` gets the key and any open record."""
        try:
            key = self._enter(blocking, kind, name)
            waiter = None if kind == "step" else self._under_way[key]
            cancels = waiter.cancelling() if waiter else 0
            try:
                if not self._opened or self._raised:
                    await self._prepare(blocking, key)
                record = self.records.get(str(key))
                if record is None or record.finished_at is None:
                    self._may_go_on(key)
                    record = await make(key, record)
            except Suspension as suspension:
                await self._let_others_go_first(blocking, key, suspension.wait)
                if waiter and waiter.cancelling() > cancels:
                    # On Python 3.11, the driver loses a cancellation that comes with its reply.
                    raise asyncio.CancelledError from None
                raise
            finally:
                del self._under_way[key]
            if record.error is None:
                return await read(record)
        except (Suspension, Halt) as ending:
            await self._end(blocking, ending)
        self._final.append(error := errors.restore(record.error))
        raise error

    def new_record(self, key: Key, kind: StepKind) -> Record:
        with self._lock:
            self._positions += 1
            if self._positions > MAX_STEPS:
                raise Halt(Abort(f"A pass holds at most {MAX_STEPS:,} steps and waits."))
            return Record(key, kind, self._positions, self.recorder.now())

    def count_bytes(self, record: Record, size: int) -> None:
        if self._size + size > MAX_PASS_BYTES:
            raise Halt(
                Abort(
                    f"The value of {record.key.name!r} cannot be recorded: a pass holds at most "
                    f"{MAX_PASS_BYTES // 10**6} MB. Keep large values elsewhere, and return ids."
                )
            )
        record.size = size

    async def put(self, blocking: bool, record: Record) -> Record:
        return self.note(await self.recorder.put(blocking, record))

    def note(self, stored: Record) -> Record:
        self.records[str(stored.key)] = stored
        self._size += stored.size
        return stored

    def raised(self, blocking: bool, record: Record, error: BaseException) -> None:
        """A step raises into the handler. That is recorded if the handler goes on."""
        record.finished_at, record.error = self.recorder.now(), errors.pack(error)
        with self._lock:
            self._raised.append((record, error, None if blocking else asyncio.current_task()))

    async def finish(self, error: BaseException | None) -> None:
        """Let the steps under way end. Raise what the run ends with, if that is not `error`."""
        while self._under_way:
            if self.job.cancelled:
                for task in list(self._under_way.values()):
                    if task and not task.cancelling():
                        task.cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(_LOOK_EVERY)
        if self._raised and not isinstance(self._ending, Halt) and not self.job.cancelled:
            try:
                await self._settle_errors(error)
            except Halt as halt:
                self._ending = halt
        if self._ending:
            raise self._ending.error if isinstance(self._ending, Halt) else self._ending
        if error is not None and _holds(error, self._final):
            make_final(error)

    async def _settle_errors(self, error: BaseException | None) -> None:
        """The handler has ended with `error`, and has got steps' errors that are not recorded.

        Such an error goes before a suspension. The step may be the one that asks for the signal,
        and the job would then wait for ever.
        """
        raised = [one for _, one, _ in self._raised]
        if error is not None and (
            not self._ending or isinstance(error, Exception) or _holds(error, raised)
        ):
            self._ending = None
            return
        await self._record_errors(False)
        if self._ending:  # It has kept the handler from going on after the error. Replay now.
            raise Halt(Snooze(0))

    def _enter(self, blocking: bool, kind: Any, name: str) -> Key:
        name = check_name(name)
        if (outer := current_step.get()) and outer.job is self.job.locked:
            raise InvalidArguments(
                f"The step {outer.key.name!r} calls {name!r}. A step cannot hold a step or a wait: "
                "call both from the handler."
            )
        if self._ending:
            raise self._ending
        with self._lock:
            self._may_go_on(key := Key(kind, name, self._numbers[kind, name]))
            if self._under_way:
                self._refuse_overlap(blocking, key)
            self._numbers[kind, name] += 1
            self._under_way[key] = None if blocking else asyncio.current_task()
        return key

    def _refuse_overlap(self, blocking: bool, key: Key) -> None:
        if blocking:
            for task in filter(None, list(self._under_way.values())):
                refuse_own_loop(task.get_loop())
        if key.kind == "step" and Key("step", key.name, key.number - 1) in self._under_way:
            raise InvalidArguments(
                f"Two steps named {key.name!r} overlap, so a replay could mix up their values. "
                'Give each its own name, such as f"fetch-{item}".'
            )
        if key.kind == "step" or ((record := self.records.get(str(key))) and record.finished_at):
            return
        if other := next((one for one in list(self._under_way) if one.kind != "step"), None):
            raise InvalidArguments(
                f"The waits {other.name!r} and {key.name!r} overlap. A job has one wait at a time."
            )

    def _may_go_on(self, key: Key) -> None:
        """A suspension does not stop a call that was made before it."""
        if isinstance(self._ending, Halt):
            raise self._ending
        if self.job.ended == "returned":
            _log.warning("%r is skipped: the handler has returned, and did not await it", key.name)
        if self.job.cancelled or self.job.ended:
            raise asyncio.CancelledError

    async def _prepare(self, blocking: bool, key: Key) -> None:
        """Read the pass's records once, and record the errors that the handler has caught."""
        self._preparing.add(key)
        try:
            await self._open(blocking, key)
            task = None if blocking else asyncio.current_task()
            if any(other is not task for _, _, other in self._raised):
                # Another task's error may be on its way out of `gather`, and so is not caught.
                await _let_error_arrive(blocking)
                self._may_go_on(key)
            await self._record_errors(blocking)
        finally:
            self._preparing.remove(key)

    async def _open(self, blocking: bool, key: Key) -> None:
        while not self._opened:
            with self._lock:
                first, self._opening = not self._opening, True
            if not first:
                await pause(blocking, _LOOK_EVERY)
                self._may_go_on(key)
                continue
            try:
                for record in await self.recorder.open(blocking):
                    self._positions = max(self._positions, self.note(record).position)
                self._opened = True
            finally:
                self._opening = False

    async def _record_errors(self, blocking: bool) -> None:
        for entry in list(self._raised):
            record, error, _ = entry
            if (await self.put(blocking, record)).error is None:
                # A former holder of the lock has recorded a value. Replay with that.
                raise Halt(Snooze(0))
            self._final.append(error)
            with self._lock:
                self._raised = [other for other in self._raised if other is not entry]

    async def _let_others_go_first(self, blocking: bool, key: Key, wait: Wait) -> None:
        """Delay a suspension, because no new step starts after it.

        A replay reaches a wait with no I/O, so other tasks first get to their next steps. A step
        that only waits for its next attempt lets them go on for as long as they can.
        """
        self._suspending.add(key)
        try:
            await pause(blocking, 0)
            while not self.job.cancelled and (
                self._preparing
                or (wait.kind == "retry" and len(self._under_way) > len(self._suspending))
            ):
                await pause(blocking, _LOOK_EVERY)
            if self._final:
                await _let_error_arrive(blocking)
        finally:
            self._suspending.remove(key)

    async def _end(self, blocking: bool, ending: Suspension | Halt) -> NoReturn:
        """Raise only once no step is under way, because a `TaskGroup` would cancel those."""
        with self._lock:
            if isinstance(ending, Halt) or not self.job.ended or self._ending:
                self._ending = merge_endings(self._ending, ending)
        while self._under_way and not self.job.cancelled:
            await pause(blocking, _LOOK_EVERY)
        if self._raised:
            await _let_error_arrive(blocking)
        raise self._ending or ending


async def _let_error_arrive(blocking: bool) -> None:
    """Another task's error takes a few turns of the loop to end its `gather` or `TaskGroup`."""
    await pause(blocking, _LOOK_EVERY)
    await pause(blocking, 0)


def _holds(error: BaseException, among: list[BaseException]) -> bool:
    """Whether the error is one of these, or is a group with one of these."""
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return any(error is one for one in among) or any(_holds(one, among) for one in inner)
