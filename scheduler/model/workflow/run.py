"""The state of one run of a workflow, and the rules that hold for all of its steps and waits."""

import asyncio
import hashlib
import threading
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NoReturn, Protocol, TypeVar

from bson import ObjectId

from scheduler.blocking import pause
from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_name
from scheduler.model.encryption import Secret
from scheduler.model.job import StepKind
from scheduler.model.locked_job import LockedJob
from scheduler.model.retry import Abort, Snooze, make_final
from scheduler.model.workflow import errors
from scheduler.model.workflow.records import (
    MAX_PASS_BYTES,
    MAX_STEPS,
    Halt,
    Key,
    Record,
    Recorder,
    Suspension,
)

T = TypeVar("T")

_LOOK_EVERY = 0.002
"""Threads and tasks may both wait for a step, so they look again and again."""


class Running(Protocol):
    """What a workflow needs of its `JobContext`."""

    locked: LockedJob
    cancelled: bool
    secrets: list[Secret]

    def _start_afresh(self) -> None: ...


class StepIds:
    """The ids of the jobs that one step adds. They are the same each time that it is made."""

    def __init__(self, job: LockedJob, key: Key) -> None:
        self.job = job
        self.key = key
        self._counts: dict[str, int] = {}

    def take(self, name: str, count: int) -> list[ObjectId]:
        """The next ids for jobs of this name, in rising order."""
        job, first = self.job, self._counts.get(name, 0)
        self._counts[name] = first + count
        seed = f"{job.id} {job.scheduled_at.timestamp()} {self.key}\0{name}"
        # The top bit stays clear, so that counting up cannot reach the seconds.
        start = int.from_bytes(hashlib.blake2b(seed.encode(), digest_size=8).digest()) >> 1
        start |= int(job.scheduled_at.timestamp()) % 2**32 << 64
        return [ObjectId((start + n).to_bytes(12)) for n in range(first, first + count)]


current_step: ContextVar[StepIds | None] = ContextVar("scheduler_step", default=None)


class WorkflowRun:
    """Each step and wait goes through `call`. The worker calls `finish` when the handler ends."""

    def __init__(self, job: Running, recorder: Recorder) -> None:
        self.job = job
        self.recorder = recorder
        self.records: dict[str, Record] = {}
        """By the text of their keys."""
        self._opened = self._opening = self._closed = False
        self._positions = self._size = 0
        self._lock = threading.Lock()
        self._numbers: Counter[tuple[str, str]] = Counter()
        self._under_way: dict[Key, asyncio.Task[Any] | None] = {}
        self._raised: list[tuple[Record, BaseException, object]] = []
        """The errors of steps that are not recorded yet, each with the task that got it."""
        self._final: list[BaseException] = []
        """The recorded errors that the handler has got."""
        self._ending: Suspension | Halt | None = None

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
            try:
                if not self._opened or self._raised:
                    await self._prepare(blocking)
                record = self.records.get(str(key))
                if record is None or record.finished_at is None:
                    self._may_go_on()
                    record = await make(key, record)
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
        self._raised.append((record, error, None if blocking else asyncio.current_task()))

    async def finish(self, error: BaseException | None) -> None:
        """Let the steps under way end. Raise what the run ends with, if that is not `error`."""
        self._closed = True
        while self._under_way:
            if self.job.cancelled:
                for task in list(self._under_way.values()):
                    if task and not task.cancelling():
                        task.cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(_LOOK_EVERY)
        if error is None and self._ending is None and not self.job.cancelled:
            try:
                await self._record_errors(False)
            except Halt as halt:
                self._ending = halt
        if self._ending:
            raise self._ending.error if isinstance(self._ending, Halt) else self._ending
        if error is not None and self._is_recorded(error):
            make_final(error)

    def _enter(self, blocking: bool, kind: Any, name: str) -> Key:
        name = check_name(name)
        if (outer := current_step.get()) and outer.job is self.job.locked:
            raise InvalidArguments(
                f"The step {outer.key.name!r} calls {name!r}. A step cannot hold a step or a wait: "
                "call both from the handler."
            )
        self._may_go_on()
        with self._lock:
            key = Key(kind, name, self._numbers[kind, name])
            for other in list(self._under_way):
                self._refuse_overlap(key, other)
            self._numbers[kind, name] += 1
            self._under_way[key] = None if blocking else asyncio.current_task()
        return key

    def _refuse_overlap(self, key: Key, other: Key) -> None:
        if key.kind == other.kind == "step" and key.name == other.name:
            raise InvalidArguments(
                f"Two steps named {key.name!r} overlap, so a replay could mix up their values. "
                'Give each its own name, such as f"fetch-{item}".'
            )
        finished = (record := self.records.get(str(key))) and record.finished_at
        if "step" not in (key.kind, other.kind) and not finished:
            raise InvalidArguments(
                f"The waits {other.name!r} and {key.name!r} overlap. A job has one wait at a time."
            )

    def _may_go_on(self) -> None:
        if self._ending:
            raise self._ending
        if self.job.cancelled or self._closed:
            raise asyncio.CancelledError

    async def _prepare(self, blocking: bool) -> None:
        while not self._opened:
            with self._lock:
                first, self._opening = not self._opening, True
            if not first:
                await pause(blocking, _LOOK_EVERY)
                self._may_go_on()
                continue
            try:
                for record in await self.recorder.open(blocking):
                    self._positions = max(self._positions, self.note(record).position)
                self._opened = True
            finally:
                self._opening = False
        task = None if blocking else asyncio.current_task()
        if any(other is not task for _, _, other in self._raised):
            # Another task's error may be on its way out of `gather`, and so is not caught at all.
            await pause(blocking, _LOOK_EVERY)
            self._may_go_on()
        await self._record_errors(blocking)

    async def _record_errors(self, blocking: bool) -> None:
        for entry in list(self._raised):
            record, error, _ = entry
            if (await self.put(blocking, record)).error is None:
                # A former holder of the lock has recorded a value. Replay with that.
                raise Halt(Snooze(timedelta(0)))
            self._final.append(error)
            self._raised = [other for other in self._raised if other is not entry]

    async def _end(self, blocking: bool, ending: Suspension | Halt) -> NoReturn:
        """Raise only once no step is under way, because a `TaskGroup` would cancel those."""
        if isinstance(ending, Halt):
            self._ending = self._ending if isinstance(self._ending, Halt) else ending
        elif not self._closed:
            self._ending = _sooner(self._ending, ending)
        while self._under_way and not self.job.cancelled:
            await pause(blocking, _LOOK_EVERY)
        raise self._ending or ending

    def _is_recorded(self, error: BaseException) -> bool:
        inner = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        return any(error is one for one in self._final) or any(map(self._is_recorded, inner))


def _sooner(known: Suspension | Halt | None, new: Suspension) -> Suspension | Halt:
    """Steps may wait for their next attempts, also beside a wait. The job waits for one of them.

    That is the soonest attempt. A signal or a joined job is then noticed when that is due.
    """
    if known is None:
        return new
    if isinstance(known, Halt):
        return known
    return min(known, new, key=lambda one: (one.wait.kind != "retry", one.wait.until))
