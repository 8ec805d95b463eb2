"""Stores the records of the workflows that run in one process: a worker, or one of its children."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from bson import ObjectId
from pymongo.errors import OperationFailure, PyMongoError

from scheduler.blocking import on_loop, pause
from scheduler.errors import InvalidArguments, InvalidSettings, SchedulerError, Unavailable
from scheduler.heartbeat import margin_of
from scheduler.logs import log
from scheduler.model.context import JobContext
from scheduler.model.hooks import Hooks
from scheduler.model.job import Job
from scheduler.model.retry import Abort, Snooze
from scheduler.model.workflow.records import Halt, Key, Record, Signal
from scheduler.runtime import Runtime
from scheduler.store import parents, signals, step_writer, steps
from scheduler.store.mongo.connections import Connections
from scheduler.store.mongo.errors import InternalError, Slow, translate
from scheduler.store.store import Store

T = TypeVar("T")

_MAX_THREADS = 1000
_RETRY_AFTER = 0.25
_NO_SUCH_TRANSACTION = 251
_MAX_ABORTS = 5
"""A failover aborts a transaction once. After this many in a row, its function is the cause."""
_ABORTED = (
    "MongoDB aborts the transaction {!r} again and again. Its function must not catch an error of "
    "its session, and must end within the server's time limit, which is 60 seconds by default."
)


class _StepThreads(ThreadPoolExecutor):
    """The threads for the plain steps of async handlers."""

    def __init__(self, hooks: Hooks) -> None:
        super().__init__(_MAX_THREADS, "scheduler-step")
        self._hooks = hooks

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def call() -> Any:
            with self._hooks.around_thread():
                return fn(*args, **kwargs)

        return super().submit(call)


class Recorders:
    """Makes the `Recorder` of each run, and holds what they share."""

    def __init__(self, runtime: Runtime, connections: Connections | None) -> None:
        """`connections` is None in a child process that cannot reach the worker's database."""
        self.runtime = runtime
        self.loop = asyncio.get_running_loop()
        self.threads = _StepThreads(runtime.registry)
        self._connections = connections
        self._stores: dict[bool, Store] = {}

    def __call__(self, job: JobContext) -> "MongoRecorder":
        return MongoRecorder(self, job)

    async def store(self, blocking: bool) -> Store:
        """For a blocking caller it is async only if the app has nothing but an async client."""
        if (connections := self._connections) is None:
            raise InvalidSettings(
                "A child process cannot record steps, because it cannot import the database that "
                "Scheduler was given. Create the app at a module's top level, or set mongo_url."
            )
        if not blocking and asyncio.get_running_loop() is not self.loop:
            # A plain handler has called `asyncio.run`, and a client belongs to one loop.
            await asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self.store(False), self.loop)
            )
            return await connections.store(blocking=False)
        if blocking not in self._stores:
            if blocking and not connections.can_block:
                return on_loop(self.loop, partial(self.store, False))
            store = await (
                connections.for_heartbeat() if blocking else connections.store(blocking=False)
            )
            await store.align_clock()
            await self.runtime.ownership.check_helper(store, steps.HELPER)
            await steps.create_collection(store)
            self._stores[blocking] = store
        return self._stores[blocking]

    def close(self) -> None:
        self.threads.shutdown(wait=False)


class MongoRecorder:
    """The `Recorder` of one run."""

    def __init__(self, shared: Recorders, job: JobContext) -> None:
        runtime, wrap = shared.runtime, shared.runtime.registry.around_step
        self.keyring = runtime.registry.keyring
        self.loop: asyncio.AbstractEventLoop | None = shared.loop
        self.threads: Any = shared.threads
        self.around_step: Any = wrap and partial(wrap, job)
        self._shared = shared
        self._job = job
        self._clock = runtime.clock
        self._prefix = steps.prefix_of(job.locked.id, job.locked.scheduled_at)
        self._lock_span = runtime.settings.lock_lifetime
        self._lifetime = self._lock_span.total_seconds()
        self._safe_until = job.locked.lock_sent_at + self._lifetime - margin_of(self._lifetime)

    def now(self) -> datetime:
        return self._clock.now()

    async def open(self, blocking: bool) -> list[Record]:
        if self._job.locked.has_records:
            return await self._persist(blocking, steps.read_pass, self._prefix)
        _require_lock(await self._persist(blocking, steps.begin_pass, self._job.locked))
        return []

    async def check_lock(self, blocking: bool) -> None:
        """It asks MongoDB, because after a freeze the heartbeat may not have noticed yet."""
        if (sent := time.monotonic()) >= self._safe_until:
            now = self.now()
            expiry = await self._persist(blocking, steps.lock_expiry, self._job.locked)
            left = ((expiry or now) - now).total_seconds() - margin_of(self._lifetime)
            self._safe_until = sent + left
            _require_lock(time.monotonic() < self._safe_until)

    async def put(self, blocking: bool, record: Record) -> Record:
        return await self._persist(blocking, step_writer.put, self._prefix, record)

    async def start_afresh(self, blocking: bool) -> None:
        _require_lock(await self._persist(blocking, steps.start_afresh, self._job.locked))
        self._job.locked.attempt, self._job.locked.losses = 1, 0
        self._job.notes.start_afresh()

    async def take_signal(
        self, blocking: bool, key: Key, before: datetime | None, used: Callable[[str], object]
    ) -> Signal | None:
        job = self._job.locked
        holds, signal = await self._persist(blocking, signals.take, job, key, before, used)
        _require_lock(holds)
        return signal

    async def keep_joined(self, blocking: bool, ids: Sequence[ObjectId]) -> None:
        # In this order, because a job that no other job names as a parent is not kept.
        _require_lock(await self._persist(blocking, steps.keep_joined, self._job.locked, ids))
        await self._persist(
            blocking, parents.check_parents, ids, self._shared.runtime.check_kept, "join"
        )

    async def jobs(self, blocking: bool, ids: Sequence[ObjectId], *, whole: bool) -> list[Job]:
        return await self._persist(blocking, parents.joined, ids, whole)

    async def transact(
        self, blocking: bool, key: Key, work: Callable[[Any], Awaitable[Record]]
    ) -> Record:
        store = await self._persist(blocking, _itself)
        if store.topology == "standalone server":
            raise Halt(
                Abort(
                    f"The transaction {key.name!r} needs a replica set, and this MongoDB is a "
                    "standalone server. A replica set may have a single member."
                )
            )
        if store.driver.blocking != blocking:
            raise Halt(
                InvalidSettings(
                    f"The function of the transaction {key.name!r} is plain, and this scheduler "
                    "was given an async database. Make it an async def, or also set mongo_url."
                )
            )
        began, tries, aborts = time.monotonic(), 0, 0
        tried_lock: list[bool] = []
        while True:
            try:
                if record := await self._try(store, work, tried_lock):
                    return record
                error: Exception | None = None
            except Exception as raised:
                error = raised
            # An earlier try may have committed although its reply was lost, or a former holder's.
            if record := await self._persist(blocking, steps.finished, self._prefix, key):
                return record
            if error and not _may_pass(error):
                raise error
            tries += 1
            aborts = aborts + 1 if getattr(error, "code", None) == _NO_SUCH_TRANSACTION else 0
            if aborts == _MAX_ABORTS:
                raise Halt(SchedulerError(_ABORTED.format(key.name)))
            began = time.monotonic() if aborts else began
            await self._before_next_try(
                blocking, began, error, random.uniform(0, 0.002 * 2 ** min(tries, 7))
            )

    async def _try(
        self, store: Store, work: Callable[[Any], Awaitable[Record]], tried_lock: list[bool]
    ) -> Record | None:
        """One transaction. It returns None if the step is recorded already.

        The write to the job comes last, so that edits and renewals wait only for the commit. But
        one of those during a long transaction is a conflict. So if the last try got as far as
        that write, and has left an entry in `tried_lock`, it comes first.
        """
        notes, began, this = self._job.notes, time.monotonic(), object()
        holds = notes.holds = set() if notes.holds is None else notes.holds
        lock_first, until = bool(tried_lock), self.now() + self._lock_span
        tried_lock.clear()

        async def prove_lock() -> None:
            holds.add(this)
            _require_lock(await _own(steps.prove_lock(inside, self._job.locked, until)))

        try:
            async with store.transaction() as inside:
                if lock_first:
                    await prove_lock()
                record = await work(inside.driver.session)
                if not await _own(steps.put_in_transaction(inside, self._prefix, record)):
                    return None
                if not lock_first:
                    tried_lock.append(True)
                    await prove_lock()
                await _own(inside.driver.commit())
        finally:
            holds.discard(this)
        notes.renewed = max(notes.renewed, began)
        return record

    async def _persist(
        self, blocking: bool, call: Callable[..., Coroutine[Any, Any, T]], *args: Any
    ) -> T:
        """Call with a store, through an outage: a step that is not recorded would be repeated."""
        began = time.monotonic()
        while True:
            try:
                store = await self._shared.store(blocking)
                if blocking and not store.driver.blocking:
                    return on_loop(self.loop, partial(call, store, *args))
                return await call(store, *args)
            except (Unavailable, InternalError) as error:
                await self._before_next_try(blocking, began, error, _RETRY_AFTER)
            except InvalidArguments:
                raise
            except Exception as error:
                raise Halt(error) from None

    async def _before_next_try(
        self, blocking: bool, began: float, error: Exception | None, seconds: float
    ) -> None:
        if time.monotonic() - began > self._lifetime:
            if isinstance(error, InternalError):
                raise Halt(error)
            message = "A step cannot be recorded, so the job is queued again. %s"
            log.warning(message, error, extra=self._job.locked.log_fields)
            raise Halt(Snooze(_RETRY_AFTER))
        if self._job.cancelled:
            raise asyncio.CancelledError
        await pause(blocking, seconds)


async def _itself(store: Store) -> Store:
    return store


async def _own(write: Awaitable[T]) -> T:
    """A refusal of the scheduler's own write in a transaction is not an error of the step."""
    try:
        return await write
    except Exception as error:
        if _may_pass(error):
            raise
        raise Halt(error) from None


def _require_lock(holds: bool) -> None:
    """If the lock is only in doubt, the release queues the job. Otherwise it writes nothing."""
    if not holds:
        raise Halt(Snooze(0))


def _may_pass(error: Exception) -> bool:
    """Whether MongoDB has aborted the transaction for a conflict, an outage or a write block."""
    if isinstance(error, PyMongoError) and error.has_error_label("TransientTransactionError"):
        return True
    if isinstance(error, OperationFailure):
        translated = translate(error, "")
        # `Slow` is here a time limit that the function has set.
        return isinstance(translated, Unavailable) and not isinstance(translated, Slow)
    return isinstance(error, Unavailable | InternalError)
