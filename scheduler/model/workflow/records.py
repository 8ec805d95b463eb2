"""What a workflow stores, and what it needs from the place that stores it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

from bson import ObjectId

from scheduler.model.clock import EPOCH
from scheduler.model.encryption import Keyring
from scheduler.model.job import Job, StepKind, Wait

MAX_STEPS = 10_000
MAX_PASS_BYTES = 64_000_000
MAX_PASSES = 10
"""How many of a job's passes keep their records."""


class Key(NamedTuple):
    """Identifies a record within its pass. A transaction has the key of a step."""

    kind: Literal["step", "sleep", "signal", "join"]
    name: str
    number: int
    """How often the run had used this kind and name before."""

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}:{self.name}"


@dataclass(slots=True)
class Record:
    """A step or a wait. It is *open* until it has `finished_at`, and never changes after that."""

    key: Key
    kind: StepKind
    position: int
    """Orders the records of a pass."""
    started_at: datetime
    finished_at: datetime | None = None
    value: dict[str, Any] | None = None
    """As `values.py` packs it."""
    error: dict[str, Any] | None = None
    """As `errors.py` packs it. In an open record, it is the error of the last attempt."""
    until: datetime | None = None
    """A wait's deadline, or the time of a step's next attempt."""
    attempts: int = 0
    """How many attempts of a step have failed."""
    signal: ObjectId | None = None
    """The id of the signal that ended the wait."""
    size: int = 0


class Signal(NamedTuple):
    id: ObjectId
    payload: Any


class Suspension(BaseException):
    """Ends a run, so that its job waits. `except Exception` does not catch it."""

    def __init__(self, wait: Wait) -> None:
        super().__init__(wait)
        self.wait = wait


class Halt(BaseException):
    """Ends a run with `error`, whatever the handler does. `except Exception` does not catch it."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


def merge_endings(known: Suspension | Halt | None, new: Suspension | Halt) -> Suspension | Halt:
    """How a run ends that has two reasons to end. The first `Halt` counts."""
    if known is None or known is new:
        return new
    if isinstance(known, Suspension) and isinstance(new, Suspension):
        return Suspension(_one_wait(known.wait, new.wait))
    return known if isinstance(known, Halt) else new


def _one_wait(*waits: Wait) -> Wait:
    """Steps may wait for their next attempts, also beside a wait. The job wakes for the soonest.

    A join has no deadline, so beside such a step its end is noticed at that step's next attempt.
    """
    timed = [one for one in waits if one.until]
    soonest = min(timed, key=lambda one: one.until or EPOCH, default=waits[0])
    signal = next((one for one in waits if one.kind == "signal"), None)
    return replace(signal, until=soonest.until) if signal else soonest


class Recorder(Protocol):
    """Stores the records of one run. A method raises `Halt` if it cannot do its work.

    With `blocking`, a method never suspends, so it needs no event loop on the caller's thread.
    """

    keyring: Keyring
    loop: asyncio.AbstractEventLoop | None
    """Where a blocking caller's async steps run."""
    threads: Executor | None
    """Where an async caller's plain steps run."""
    around_step: Callable[[str], AbstractContextManager[object]] | None
    """Wraps each attempt of a step, as in a tracing span. It gets the step's name."""

    def now(self) -> datetime: ...

    async def open(self, blocking: bool) -> list[Record]:
        """Begin the pass, or else read its records."""

    async def check_lock(self, blocking: bool) -> None:
        """Return only if the job's lock is sure to hold for a while."""

    async def put(self, blocking: bool, record: Record) -> Record:
        """Store the record, unless its key has a finished one. Return the one that counts."""

    async def transact(
        self, blocking: bool, key: Key, work: Callable[[Any], Awaitable[Record]]
    ) -> Record:
        """Call `work` with a session, and commit its writes together with its record."""

    async def start_afresh(self, blocking: bool) -> None:
        """Forget the job's attempts and lost locks."""

    async def take_signal(
        self, blocking: bool, key: Key, before: datetime | None, used: Callable[[str], object]
    ) -> Signal | None:
        """Reserve the first signal of the key's name for that wait.

        `used` takes a key's text, and gives the signal that its finished record has, or None.
        """

    async def keep_joined(self, blocking: bool, ids: Sequence[ObjectId]) -> None:
        """Keep these jobs until this job has ended."""

    async def jobs(self, blocking: bool, ids: Sequence[ObjectId], *, whole: bool) -> list[Job]:
        """These jobs in order, or without `whole` little more than their states."""
