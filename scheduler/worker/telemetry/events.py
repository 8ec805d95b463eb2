"""Delivers a worker's events. Whatever a listener does, the worker and its jobs go on."""

import asyncio
import contextvars
import inspect
import threading
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Self

from bson import ObjectId

from scheduler.logs import log
from scheduler.model.hooks import Event, EventType, Hooks, Listener
from scheduler.model.job import State
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import FAILURES, Failed, clear_locals
from scheduler.model.transitions import Delete, End, Requeue
from scheduler.store.documents import read_job
from scheduler.store.mongo.driver import Document
from scheduler.store.release import Released

MAX_BEHIND = 10_000
"""Events that one listener or stream may have outstanding. Further ones are dropped."""
LOCALS_GRACE = 1.0
"""Seconds for which a failed handler's local variables are kept for listeners that are slow."""


class EventStream:
    """A worker's events, from the creation of this stream up to `stopped`."""

    def __init__(self, types: Collection[str]) -> None:
        self.types = types
        self._events: deque[Event] = deque(maxlen=MAX_BEHIND)
        self._arrived = asyncio.Event()
        self._ended = False

    def put(self, event: Event) -> None:
        if event.type in self.types:
            self._events.append(event)
        self._ended |= event.type == "stopped"
        self._arrived.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._ended:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self._events.popleft()


class EventPublisher:
    """Turns starts, releases and errors into events, for the app's listeners and for streams."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._streams: weakref.WeakSet[EventStream] = weakref.WeakSet()
        self._deliveries: set[asyncio.Task[None]] = set()
        self._behind: Counter[Listener] = Counter()
        self._warned: set[Listener] = set()
        self._one_at_a_time: defaultdict[Listener, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last_progress: dict[tuple[ObjectId, ObjectId], Document] = {}
        """The latest progress that was published for a run, by job id and lock token."""
        self._closed = self._had_stream = False

    @property
    def _heard(self) -> bool:
        return self._had_stream or bool(self._hooks.listeners)

    def stream(self, types: Collection[str]) -> EventStream:
        stream, self._had_stream = EventStream(types), True
        self._streams.add(stream)
        if self._closed:
            stream.put(Event("stopped"))
        return stream

    def started(self, job: LockedJob) -> None:
        if self._heard:
            self._emit("started", job.name, lambda: job.document)

    def progressed(self, job: LockedJob, notes: Mapping[str, Any]) -> None:
        """Publish the progress in a run's stored notes, unless it is the same as before."""
        if "progress" not in notes or not self.hears("progress", job.name):
            return
        progress = {field: notes[field] for field in ("progress", "progressMessage")}
        if self._last_progress.get((job.id, job.token)) != progress:
            self._last_progress[job.id, job.token] = progress
            self._emit("progress", job.name, lambda: job.document | progress)

    def forget(self, job: LockedJob) -> None:
        """Call when a run's lock has ended."""
        self._last_progress.pop((job.id, job.token), None)

    def released(self, released: Released) -> None:
        outcome = released.report.outcome
        if self._heard and released.report.notes:
            self.progressed(released.job, released.report.notes)
            self.forget(released.job)
        if (self._heard or type(outcome) is Failed) and (kind := _event_of(released)):
            exception = outcome.exception if isinstance(outcome, Failed) else None
            emit = partial(self._emit, name=released.job.name, document=lambda: released.document)
            deliveries = emit(kind, exception=exception)
            if released.report.started_at:
                deliveries += emit("complete", exception=exception)
            # Error trackers read the locals: from the log record, before this, or in a listener.
            if exception is not None and deliveries:
                self._start(_clear_locals_after(deliveries, exception))
            elif exception is not None:
                clear_locals(exception)

    def hears(self, kind: EventType, name: str) -> bool:
        """Whether such an event would reach anyone."""
        return bool(self._streams_of(kind) or self._listeners(kind, name))

    def ended_without_run(self, job: Document) -> None:
        self._emit(
            "failed" if job["state"] == State.FAILED else "cancelled", job.get("name"), lambda: job
        )

    def error(self, exception: BaseException) -> None:
        self._emit("error", None, None, exception)

    async def close(self, seconds: float) -> None:
        """Publish `stopped`, and give the listeners `seconds` to finish."""
        self._emit("stopped", None, None)
        self._closed = True
        await self.flush(seconds)

    async def flush(self, seconds: float) -> None:
        """Give the listeners `seconds` for the events so far, and cancel those that take longer."""
        if self._deliveries:
            _, late = await asyncio.wait(self._deliveries, timeout=seconds)
            for task in late:
                task.cancel()
            await asyncio.sleep(0)

    def _emit(
        self,
        kind: EventType,
        name: str | None,
        document: Callable[[], Document] | None,
        exception: BaseException | None = None,
    ) -> list[asyncio.Task[None]]:
        """Publish an event, and return the tasks that deliver it to the listeners."""
        listeners, streams = self._listeners(kind, name), self._streams_of(kind)
        if self._closed or not (listeners or streams):
            return []
        event = Event(kind, read_job(document()) if document else None, exception)
        for stream in streams:
            stream.put(event)
        deliveries = []
        for listener in listeners:
            if self._behind[listener] < MAX_BEHIND:
                self._behind[listener] += 1
                deliveries.append(self._start(self._deliver(listener, event)))
            elif listener not in self._warned:
                self._warned.add(listener)
                log.warning(
                    "The listener %r is too far behind, and misses events", listener.function
                )
        return deliveries

    def _streams_of(self, kind: EventType) -> list[EventStream]:
        if not self._had_stream:
            return []
        return [one for one in self._streams if kind in one.types or kind == "stopped"]

    def _listeners(self, kind: EventType, name: str | None) -> list[Listener]:
        return [
            one for one in self._hooks.listeners if one.type == kind and one.name in (None, name)
        ]

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)
        return task

    def _call(self, listener: Listener, event: Event) -> object:
        with self._hooks.around_thread():
            return listener.function(event)

    async def _deliver(self, listener: Listener, event: Event) -> None:
        try:
            if inspect.iscoroutinefunction(listener.function):
                await listener.function(event)
            else:
                async with self._one_at_a_time[listener]:
                    result = await _on_daemon_thread(partial(self._call, listener), event)
                if inspect.isawaitable(result):
                    await result
        except asyncio.CancelledError:
            raise
        except BaseException:
            log.exception("The listener %r failed", listener.function)
        finally:
            self._behind[listener] -= 1


def _event_of(released: Released) -> EventType | None:
    match released.transition, released.report.outcome.kind:
        case End(State.CANCELLED) | Delete(), _:
            return "cancelled"
        case _, "succeeded":
            return "succeeded"
        case Requeue(), "retrying":
            return "retrying"
        case _, kind if kind in FAILURES:  # Also if an edit has replaced the retry by a new run.
            return "failed"
    return None


async def _clear_locals_after(deliveries: list[asyncio.Task[None]], error: BaseException) -> None:
    await asyncio.wait(deliveries, timeout=LOCALS_GRACE)
    clear_locals(error)


async def _on_daemon_thread(function: Callable[[Event], object], event: Event) -> object:
    """Call a plain listener. On a pool's thread, a hanging one would block the process's exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function(event))
        except BaseException:
            log.exception("The listener %r failed", function)
            future.set_result(None)

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    return await asyncio.wrap_future(future)
