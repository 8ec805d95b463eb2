"""Wires a worker's parts together, and stops them in the right order."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from scheduler.client.admin import capped_concurrency
from scheduler.heartbeat import Heartbeat
from scheduler.model.registry import Spec
from scheduler.model.transitions import NextRun, Requeue
from scheduler.runtime import Runtime
from scheduler.store import fetch
from scheduler.store.fetch import Candidate
from scheduler.store.lock import Claim
from scheduler.store.mongo.skip_locked import PATIENCE
from scheduler.store.release import Released
from scheduler.store.store import Store
from scheduler.worker.execute.executor import Executor
from scheduler.worker.execute.gates import Quarantine, drop_late_ticks, obey_edits
from scheduler.worker.execute.processes import Processes
from scheduler.worker.execute.runners import Runner, Threads, on_loop, wrapped
from scheduler.worker.execute.watchdog import Watchdog
from scheduler.worker.fetch.claimer import Locker
from scheduler.worker.fetch.contention import Contention
from scheduler.worker.fetch.dispatcher import Dispatcher
from scheduler.worker.fetch.limited_source import Limiting
from scheduler.worker.fetch.notifier import Notifier
from scheduler.worker.fetch.poller import Poller
from scheduler.worker.fetch.prefetch_source import Stock, Stocks
from scheduler.worker.fetch.queue_source import Backlog, Bookmark
from scheduler.worker.fetch.slots import Pauses, Slots
from scheduler.worker.loops import Loops
from scheduler.worker.maintenance.dependencies import DependencyResolver
from scheduler.worker.maintenance.registration import Registration
from scheduler.worker.maintenance.rescuer import Rescuer
from scheduler.worker.telemetry.events import EventPublisher
from scheduler.worker.telemetry.job_logger import JobLogger
from scheduler.worker.telemetry.run_stats import RunStats

log = logging.getLogger("scheduler")


class Launcher:
    def __init__(
        self,
        runtime: Runtime,
        worker: str,
        specs: dict[str, Spec],
        stores: tuple[Store, Store],
        publisher: EventPublisher,
        on_overstay: Callable[[], None],
    ) -> None:
        settings, (store, blocking) = runtime.settings, stores
        self._runtime = runtime
        self._specs = specs
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._threads = Threads(settings.max_concurrency)
        self._processes = Processes(runtime)
        places: dict[str, Runner] = {
            "loop": on_loop,
            "thread": self._threads,
            "process": self._processes,
        }
        runners = {name: wrapped(one, runtime.registry.middlewares) for name, one in places.items()}
        self.loops = Loops(publisher.error)
        self._pauses = Pauses(store)
        self.slots = Slots(specs, settings.max_concurrency, self._pauses)
        self.heartbeat = Heartbeat(blocking, blocking.jobs, settings.lock_lifetime)
        self.executor = Executor(store, self.loops, self.heartbeat, self.slots, runners)
        self._limiting = Limiting(store, specs, self._expect, self.loops.missed)
        self._resolver = DependencyResolver(
            store, settings.process_every.total_seconds(), self._expect
        )
        bookmark = partial(Bookmark, settings.process_every.total_seconds() * 0.8)
        rivals = Contention(store, worker)
        locker = Locker(store, Claim(worker, settings.lock_lifetime, PATIENCE), rivals, bookmark())
        backlog = Backlog(store, rivals)
        self._stocks = Stocks(
            specs,
            self.slots,
            self.loops,
            lambda spec: Stock(
                spec, store, locker, self.executor, bookmark(), Contention(store, worker, spec.name)
            ),
            lambda names: self.dispatcher.note_due(names),
        )
        self.dispatcher: Dispatcher = Dispatcher(
            backlog,
            locker,
            self.slots,
            self.executor,
            limiting=self._limiting,
            stocks=self._stocks,
            specs=specs,
            defined=runtime.registry.specs,
        )
        self.registration = Registration(runtime, store, worker, specs, self.slots)
        self._run_stats = RunStats(store)
        self._poller = Poller(store, specs, settings.process_every, self.dispatcher.note_due)
        self._rescuer = Rescuer(runtime, store, self.executor.held, self._released)
        self.on_released: list[Callable[[Released], None]] = [
            JobLogger(runtime.registry.specs).released,
            publisher.released,
            self._limiting.released,
            self._resolver.released,
            self._run_stats.released,
            self._stocks.released,
        ]
        self._notifier = Notifier(store, specs, backlog, self._arrived, self._poll)
        self.executor.on_started.append(self._notifier.started)
        self.executor.on_started.append(publisher.started)
        self.executor.on_released.append(self._released)
        self.executor.gates.append(obey_edits)
        self.executor.gates.append(drop_late_ticks)
        self.executor.gates.append(Quarantine(self.executor.running, settings.lock_lifetime))
        self.executor.gates.append(self._processes.warm_up)
        self.executor.gates.append(self._limiting.gate)
        self.heartbeat.watchers.append(Watchdog(self.executor, self.heartbeat, on_overstay).look)

    def start(self) -> None:
        for warning in capped_concurrency(self._specs.values(), self._runtime.settings):
            log.warning("%s", warning)
        self._runtime.wakers.add(self._wake)
        self._runtime.pausers.add(self._set_paused)
        self.loops.start("poller", self._poll, self._runtime.settings.process_every.total_seconds())
        self.loops.start("arrivals", self._notifier.listen, 0.5)
        self.loops.start("parker", self._limiting.park)
        self.loops.start("relatives", self._resolver.resolve_and_wait)
        self.loops.start("dispatcher", self.dispatcher.dispatch)
        self.loops.start("writer", self.executor.completer.send)
        self.loops.start("rescuer", self._rescuer.rescue, self._rescuer.interval)
        self.loops.start("presence", self._refresh, self.registration.interval)

    @property
    def idle(self) -> bool:
        return not self.slots.locked and not self.dispatcher.locking

    async def drained(self, patience: float | None) -> bool:
        """Whether nothing of the worker's names is due, or running here or elsewhere."""
        if not self.idle or self._resolver.busy:
            return False
        await self._pauses.refresh()
        names, store = list(self._specs), self._store
        startable = [name for name in names if not await self._held(name, patience)]
        # Due work is looked for twice, because a job can pass from either state to the other.
        return not (
            await self._note_due(startable)
            or await fetch.any_running(store, names)
            or await self._resolver.resolve()
            or await self._note_due(startable)
            or not self.idle
        )

    async def close(self) -> None:
        """Call once no handler is running."""
        self._runtime.wakers.discard(self._wake)
        self._runtime.pausers.discard(self._set_paused)
        await self.loops.stop(*self._stocks.filling.values())
        self._poller.close()
        self.heartbeat.close()
        self._threads.close()
        await self._processes.close()

    async def sign_off(self) -> None:
        await self.registration.leave()
        await self._run_stats.save()

    async def _note_due(self, names: list[str]) -> bool:
        found = await fetch.any_due(self._store, names)
        if found:
            await self._look()
        return found

    async def _held(self, name: str, patience: float | None) -> bool:
        if name in self._pauses:
            return True
        return patience is not None and await self._limiting.held_for(name, patience)

    async def _poll(self) -> None:
        await self._pauses.refresh()
        await self._look()

    async def _look(self) -> None:
        await self._poller.poll()
        await self._limiting.sweep()

    async def _refresh(self) -> None:
        await self.registration.refresh(repair=not self.loops.connected)
        self.loops.reached()
        await self._limiting.follow_code()
        await self._run_stats.save()

    def _arrived(self, job: Candidate) -> None:
        if job.due_at <= self._store.clock.now():
            self.dispatcher.note_arrival(job)
        else:
            self._poller.expect(job.name, job.due_at)

    def _expect(self, name: str, at: datetime) -> None:
        self._poller.expect(name, at)

    def _set_paused(self, name: str, paused: bool) -> None:
        self._pauses.set(name, paused)
        self._wake(name, self._store.clock.now())

    def _wake(self, name: str, at: datetime) -> None:
        if name in self._specs:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._poller.expect, name, at)

    def _released(self, released: Released) -> None:
        for listener in self.on_released:
            listener(released)
        if isinstance(released.transition, Requeue | NextRun):
            self._poller.expect(released.job.name, released.transition.at)
