"""`fake_job`: a `current_job()` for a handler that is called directly, with no database.

Its steps and waits run on the real workflow engine. Only their records are kept in memory.
"""

import asyncio
import secrets
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, NoReturn

from bson import ObjectId
from pydantic import SecretStr

from scheduler.blocking import run_blocking
from scheduler.model.checks import check_count, check_id, check_name
from scheduler.model.clock import EPOCH, Clock
from scheduler.model.codec import MAX_CHECKPOINT, as_read, encode
from scheduler.model.context import JobContext, active
from scheduler.model.encryption import Keyring
from scheduler.model.job import Job, Step
from scheduler.model.locked_job import LockedJob
from scheduler.model.workflow import errors
from scheduler.model.workflow.records import Key, Record, Signal
from scheduler.store.signals import MAX_PAYLOAD
from scheduler.store.steps import as_step
from scheduler.when import parse_moment


def _fail(message: str) -> NoReturn:
    """Under pytest, fail in a way that the handler's `except Exception` does not catch."""
    pytest = sys.modules.get("pytest")
    raise (pytest.fail.Exception if pytest else AssertionError)(message)


class _UndelayedJob(LockedJob):
    def end_of(self, key: str) -> datetime:
        """Each sleep, and each delay before a step's next attempt, is already over."""
        return EPOCH


class _MemoryRecorder:
    """A `Recorder` that never lets a run be suspended."""

    loop: asyncio.AbstractEventLoop | None = None
    threads: Executor | None = None
    around_step: Callable[[str], AbstractContextManager[object]] | None = None

    def __init__(
        self, signals: Iterable[tuple[str, object]], joined: Iterable[Job], session: object
    ) -> None:
        self.keyring = Keyring([SecretStr(secrets.token_urlsafe(32))])
        self._clock = Clock()
        self._signals = [
            as_read({"name": check_name(name), "payload": encode(payload, "payload", MAX_PAYLOAD)})
            for name, payload in signals
        ]
        self._joined = {check_id(job): job for job in joined}
        self._session = session

    def now(self) -> datetime:
        return self._clock.now()

    async def open(self, blocking: bool) -> list[Record]:
        return []

    async def check_lock(self, blocking: bool) -> None:
        pass

    async def put(self, blocking: bool, record: Record) -> Record:
        if record.kind != "signal" or record.finished_at:
            return record
        why = f"fake_job has no signal {record.key.name!r} for this wait."
        if record.until is None:
            _fail(f"{why} It would wait for ever. Pass signals={{{record.key.name!r}: ...}}.")
        return replace(record, error=errors.pack(TimeoutError(why)), finished_at=self.now())

    async def transact(
        self, blocking: bool, key: Key, work: Callable[[Any], Awaitable[Record]]
    ) -> Record:
        return await work(self._session)

    async def start_afresh(self, blocking: bool) -> None:
        pass

    async def take_signal(
        self, blocking: bool, key: Key, before: datetime | None, used: Callable[[str], object]
    ) -> Signal | None:
        for index, signal in enumerate(self._signals):
            if signal["name"] == key.name:
                return Signal(ObjectId(), self._signals.pop(index)["payload"])
        return None

    async def keep_joined(self, blocking: bool, ids: Sequence[ObjectId]) -> None:
        for id in ids:
            if id not in self._joined or not self._joined[id].state.ended:
                _fail(f"The handler joins the job {id}. Pass it in joined=, as an ended Job.")

    async def jobs(self, blocking: bool, ids: Sequence[ObjectId], *, whole: bool) -> list[Job]:
        return [self._joined[id] for id in ids]


class FakeJob(JobContext):
    """A `current_job()` that also shows what the handler reported."""

    @property
    def logs(self) -> list[str]:
        """The lines that the handler passed to `log`."""
        return list(self.notes.snapshot().get("logs", ()))

    @property
    def last_progress(self) -> float | None:
        """The latest percentage that the handler passed to `progress`, or None."""
        return self.notes.snapshot().get("progress")

    @property
    def steps(self) -> list[Step]:
        """The steps and waits that the handler made, as `Scheduler.steps` gives them."""
        records = self._workflow_run().records.values()
        return [as_step(record) for record in sorted(records, key=lambda one: one.position)]

    def _finish(self, error: BaseException | None) -> None:
        """End the run as a worker does. Steps that are still under way cannot be awaited here."""
        if self._run and not self._run.busy:
            run_blocking(self._run.finish(error))


@contextmanager
def fake_job(
    name: str = "test",
    *,
    attempt: int = 1,
    id: str | None = None,
    data: Mapping[str, Any] | None = None,
    meta: Mapping[str, Any] | None = None,
    scheduled_at: datetime | None = None,
    last_checkpoint: object = None,
    cancelled: bool = False,
    signals: Mapping[str, object] | Iterable[tuple[str, object]] = (),
    joined: Iterable[Job] = (),
    session: object = None,
    resources: Mapping[str, Any] | None = None,
) -> Iterator[FakeJob]:
    """Give a handler that you call directly a `current_job()`, with no database.

    Steps run, and their values are stored and restored as in a worker. Sleeps and the delays
    between a step's attempts pass at once. So does the timeout of a wait that has no signal.

    Args:
        name: The job's name.
        attempt: The number of the attempt, from 1.
        id: The job's id. The default is a new one.
        data: The job's `data`. It is not passed to the handler.
        meta: The job's `meta`.
        scheduled_at: The time that the run stands for. The default is now.
        last_checkpoint: The checkpoint of an earlier attempt.
        cancelled: Whether the run has been told to stop.
        signals: The payloads for `wait_for`, by name. To repeat a name, pass a list of pairs.
        joined: The ended jobs that `join` finds by their ids.
        session: What the function of a `transaction` gets as its session.
        resources: The job's `resources`. No lifespan runs.

    Yields:
        The job, whose `steps`, `logs`, `last_progress` and `last_checkpoint` show what was done.
    """
    now = datetime.now(UTC)
    at = now if scheduled_at is None else parse_moment(scheduled_at, now=now, timezone="UTC")
    pairs = signals.items() if isinstance(signals, Mapping) else signals
    recorder = _MemoryRecorder(pairs, joined, session)
    job = FakeJob(
        _UndelayedJob(
            id=ObjectId() if id is None else check_id(id),
            name=check_name(name),
            token=ObjectId(),
            due_at=at,
            scheduled_at=at,
            attempt=check_count(attempt, "attempt"),
            data=dict(data or {}),
            meta=dict(meta or {}),
            checkpoint=encode(last_checkpoint, "last_checkpoint", MAX_CHECKPOINT),
        ),
        lambda _: recorder,
    )
    job.cancelled = cancelled
    job.resources = MappingProxyType(dict(resources or {}))
    before = active.set(job)
    try:
        yield job
    except BaseException as error:
        job._finish(error)
        raise
    else:
        job._finish(None)
    finally:
        active.reset(before)
