"""`Worker`: starts a worker's parts once MongoDB answers, and stops them in stages."""

import asyncio
import math
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Self

from scheduler.client.admin import capped_concurrency
from scheduler.errors import InvalidArguments, SchedulerError, Unavailable
from scheduler.logs import log
from scheduler.model.checks import check_keywords, check_name
from scheduler.model.hooks import DEFAULT_EVENT_TYPES, EVENT_TYPES, EventType, enter_lifespans
from scheduler.model.locked_job import LockedJob
from scheduler.runtime import Runtime, process_name
from scheduler.store import fetch
from scheduler.store.mongo.connections import Connections
from scheduler.store.release import Released
from scheduler.when import Duration, parse_duration
from scheduler.worker import shutdown
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.forks import reset_forks
from scheduler.worker.launcher import Launcher
from scheduler.worker.missed_jobs import warn_of_missed_jobs
from scheduler.worker.telemetry.events import EventPublisher, EventStream


class Worker:
    """Runs jobs on the caller's event loop for as long as its `async with` block lasts.

    Make one with `app.worker()`. It runs once. If MongoDB does not answer at the start, the block
    is entered all the same, and the worker waits for MongoDB in the background. Leaving the block
    stops the worker as `stop` does, and waits until it has stopped.
    """

    def __init__(
        self, runtime: Runtime, names: Iterable[str] | None, exclude: Iterable[str] | None
    ) -> None:
        self.runtime = runtime
        self._names = runtime.settings.names if names is None else _patterns(names)
        self._exclude = runtime.settings.exclude if exclude is None else _patterns(exclude)
        if names is not None and not self._names:
            raise InvalidArguments("names is empty. To run every job, leave it out.")
        self._specs = runtime.registry.select(self._names, self._exclude)
        self._dropped: set[str] = set()
        self.id = f"{process_name(runtime.settings.worker_name)}-{secrets.token_hex(3)}"
        """Its id, as in `Job.worker` and `app.pause(worker=)`."""
        self.lineage = self.id
        """What it shares with the workers that it replaces and that replace it, for a pause."""
        self.on_overstay: Callable[[], None] = lambda: None
        """Called, on another thread, when a handler outlives its lock."""
        self.replace_process: Callable[[], bool] | None = None
        """Called, on any thread, when a new process should take over. Returns whether one does."""
        self.on_released: list[Callable[[Released], None]] = []
        """Called after each lock that it ends: its own, or an expired one that it rescues."""
        self.on_lost: list[Callable[[LockedJob], None]] = []
        """Called when a run's outcome does not count, because the run had lost its lock."""
        self._publisher = EventPublisher(runtime.registry)
        self._built: Launcher | None = None
        self._launcher: Launcher | None = None
        """The same, once it has started."""
        self._main: asyncio.Task[None] | None = None
        self._entered = asyncio.Event()
        self._stopping = asyncio.Event()
        self._left = asyncio.Event()
        self._deadline = math.inf

    @property
    def names(self) -> list[str]:
        """The names of the jobs that it runs."""
        return sorted(self._specs)

    @property
    def stopped(self) -> bool:
        """Whether it has stopped."""
        return self._left.is_set()

    @property
    def connected(self) -> bool:
        """Whether it has started, and MongoDB answered when it last tried."""
        return self._launcher is not None and self._launcher.loops.connected

    @property
    def stuck(self) -> list[str]:
        """Why it starts no jobs or stores no outcomes, as sentences. Empty while all is well."""
        if (launcher := self._built) is None:
            return []
        waiting = (
            [] if self.connected else [f"Waiting for MongoDB. {launcher.loops.outage}".strip()]
        )
        return waiting + launcher.diagnosis.stuck

    @property
    def runs(self) -> list[Execution]:
        """The executions whose handler has not ended."""
        return list(self._launcher.executor.running) if self._launcher else []

    @property
    def held(self) -> list[Execution]:
        """The executions whose job it holds locked: prefetched, running or not yet stored."""
        held = self._launcher.executor.held.copy() if self._launcher else {}
        return list(dict.fromkeys(held.values()))

    def process(self, name: str) -> None:
        """Start running the jobs of a name too, or of a pattern such as "send-*".

        Raises:
            InvalidArguments: No definition has such a name.
        """
        added = self.runtime.registry.select([check_name(name)], ())
        self._specs |= added
        self._dropped -= added.keys()
        if self._launcher:
            self._launcher.wakeups.due(added)

    def unprocess(self, name: str) -> None:
        """Start no more jobs of a name or pattern. Those that are running finish.

        Raises:
            InvalidArguments: No definition has such a name.
        """
        for dropped in self.runtime.registry.select([check_name(name)], ()):
            self._specs.pop(dropped, None)
            self._dropped.add(dropped)

    def events(self, *types: EventType) -> EventStream:
        """Its events from now on, as an async iterator that ends when the worker has stopped.

        Args:
            *types: The events to give. The default is all but `complete` and `progress`.

        Raises:
            InvalidArguments: A type is unknown.
        """
        check_keywords(map(str, types), EVENT_TYPES, "event")
        return self._publisher.stream(types or DEFAULT_EVENT_TYPES)

    async def __aenter__(self) -> Self:
        if self._main:
            raise SchedulerError("A worker runs once. Make another with app.worker().")
        selected = self.runtime.registry.select(self._names, self._exclude)
        self._specs |= {name: selected[name] for name in selected.keys() - self._dropped}
        warn_of_missed_jobs(self.runtime)
        for warning in capped_concurrency(self._specs.values(), self.runtime.settings):
            log.warning("%s", warning)
        reset_forks()
        self._main = asyncio.create_task(self._run(), name="scheduler-worker")
        try:
            await self._entered.wait()
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        if self._main.done():
            self._main.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        try:
            await self.wait()
        except asyncio.CancelledError:
            self.stop(now=True)
            await self.wait()
            raise

    def stop(self, *, now: bool = False) -> None:
        """Begin to stop, and return at once. No more jobs are locked.

        Running jobs get the setting `shutdown_timeout` to finish. The rest are then cancelled, and
        are queued again with no attempt used.

        Args:
            now: Cancel the running jobs without that wait.
        """
        self._stop_within(0 if now else self.runtime.settings.shutdown_timeout.total_seconds())

    def retire(self) -> None:
        """Begin to stop as `stop` does, but give the running jobs all the time that they need."""
        self._stop_within(math.inf)
        if self._launcher:
            self._launcher.registration.retiring = True

    def _stop_within(self, wait: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + wait)
        self._stopping.set()
        if self._launcher:
            self._launcher.dispatcher.stop()

    async def wait(self) -> None:
        """Return once the worker has stopped. If an error stopped it, raise that error."""
        await self._left.wait()
        if self._main and self._main.done() and not self._main.cancelled():
            self._main.result()

    async def drain(self, *, patience: Duration | None = None) -> None:
        """Return once no job of its names is due or running on any worker, or it is stopping.

        It does not wait for the jobs of a paused name.

        Args:
            patience: Do not wait for jobs that a rate holds back for longer than this.

        Raises:
            SchedulerError: The worker has not been started.
        """
        seconds = None if patience is None else parse_duration(patience).total_seconds()
        if self._main is None:
            raise SchedulerError("Start the worker first: async with app.worker() as worker.")
        busy_at = time.monotonic()
        while not self._stopping.is_set():
            launcher = self._launcher
            with suppress(Unavailable):
                if launcher and await self._drained(launcher, seconds):
                    return
            busy_at = busy_at if launcher and launcher.idle else time.monotonic()
            # The longer it has waited for a rate or another worker, the less often it looks.
            await asyncio.sleep(min(0.005 + (time.monotonic() - busy_at) / 4, 0.5))

    async def _drained(self, launcher: Launcher, patience: float | None) -> bool:
        """Whether no job of its names is due, or is running on any worker."""
        if not launcher.idle or launcher.resolver.busy:
            return False
        names = await launcher.poller.startable(patience)
        # Due jobs are looked for twice, because a job can pass from either state to the other.
        return not (
            await launcher.poller.finds_due(names)
            or await fetch.any_running(launcher.store, self.names)
            or await launcher.expirer.cancel_all()
            or await launcher.resolver.resolve()
            or await launcher.poller.finds_due(names)
            or not launcher.idle
        )

    async def _run(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                resources = await enter_lifespans(stack, self.runtime.registry.lifespans)
                stack.push_async_callback(self._publisher.close, shutdown.STOP_GRACE)
                # Its own connections, so it can close them and never uses up the application's.
                connections = self.runtime.connections.fresh()
                stack.push_async_callback(connections.close, blocking=False)
                launcher = self._built = await self._build(connections)
                launcher.executor.resources = resources
                if await self._connect(launcher):
                    stack.push_async_callback(self._close, launcher)
                    await connections.check_one_cluster()
                    launcher.start()
                    self._launcher = launcher
                    log.info("Worker %s runs %s", self.id, ", ".join(self.names) or "no jobs")
                    self._entered.set()
                    await self._stopping.wait()
                    await self._finish_jobs(launcher)
        finally:
            for event in (self._entered, self._stopping, self._left):
                event.set()

    async def _build(self, connections: Connections) -> Launcher:
        stores = await connections.store(blocking=False), await connections.for_heartbeat()
        launcher = Launcher(
            self.runtime,
            self.id,
            self.lineage,
            self._specs,
            connections,
            stores,
            self._publisher,
            self.on_overstay,
        )
        launcher.executor.on_released += self.on_released
        launcher.executor.on_lost += self.on_lost
        launcher.recycler.replace = self.replace_process
        return launcher

    async def _connect(self, launcher: Launcher) -> bool:
        """Wait for MongoDB, unless the worker is stopped first."""
        connecting = asyncio.create_task(self._register(launcher))
        stopping = asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([connecting, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            connecting.cancel()
            stopping.cancel()
            await asyncio.wait([connecting, stopping])
        if not connecting.cancelled():
            connecting.result()
        return not self._stopping.is_set()

    async def _register(self, launcher: Launcher) -> None:
        while True:
            try:
                return await launcher.registration.enter(quickly=launcher.loops.connected)
            except Unavailable as error:
                launcher.loops.missed(error)
                self._entered.set()  # The application around the worker need not wait with it.
                await asyncio.sleep(0.25)

    async def _finish_jobs(self, launcher: Launcher) -> None:
        await shutdown.end_runs(launcher, lambda: self._deadline)
        if self.runs:
            names = ", ".join(sorted({run.job.name for run in self.runs}))
            until = "this process has ended" if self.replace_process else "they do"
            log.error("These jobs did not stop, and keep their locks until %s: %s", until, names)
            if self._deadline == math.inf:  # It retires, and its program ends before it can close.
                await self._publisher.flush(shutdown.STOP_GRACE)
                await shutdown.write_briefly(launcher.run_stats.save)
            self._left.set()
            await shutdown.outlast_runs(launcher)

    async def _close(self, launcher: Launcher) -> None:
        await shutdown.close(launcher)
        log.info("Worker %s stopped", self.id)


def _patterns(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(check_name, [names] if isinstance(names, str) else names))
