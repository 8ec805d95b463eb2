"""Builds a worker's parts, connects them, and starts and stops them. No job passes through here.

Each part is given only parts that are built before it, so there are no cycles. A later part
reaches the dispatcher by leaving news in `Wakeups`.
"""

from collections.abc import Callable
from functools import partial

from scheduler.heartbeat import Heartbeat
from scheduler.model.registry import Spec
from scheduler.runtime import Runtime
from scheduler.store.claimer import Claimer
from scheduler.store.mongo.connections import Connections
from scheduler.store.store import Store
from scheduler.worker.execute.executor import Executor
from scheduler.worker.execute.gates import Quarantine, drop_late_ticks, obey_edits
from scheduler.worker.execute.processes import Processes
from scheduler.worker.execute.recorder import Recorders
from scheduler.worker.execute.recycler import Recycler
from scheduler.worker.execute.runners import Runner, Threads, on_loop, wrapped
from scheduler.worker.execute.watchdog import Watchdog
from scheduler.worker.fetch.controls import Controls
from scheduler.worker.fetch.dispatcher import Dispatcher
from scheduler.worker.fetch.notifier import Notifier
from scheduler.worker.fetch.peers import Peers
from scheduler.worker.fetch.poller import Poller
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.fetch.source import Parts
from scheduler.worker.fetch.sources import Sources
from scheduler.worker.fetch.wakeups import Wakeups
from scheduler.worker.loops import Loops
from scheduler.worker.maintenance.dependencies import DependencyResolver
from scheduler.worker.maintenance.expirer import Expirer
from scheduler.worker.maintenance.registration import Registration
from scheduler.worker.maintenance.rescuer import Rescuer
from scheduler.worker.telemetry import sentry
from scheduler.worker.telemetry.diagnosis import Diagnosis
from scheduler.worker.telemetry.events import EventPublisher
from scheduler.worker.telemetry.job_logger import JobLogger
from scheduler.worker.telemetry.progress import ProgressRelay
from scheduler.worker.telemetry.run_history import RunHistory
from scheduler.worker.telemetry.run_stats import RunStats

_CHECK_EVERY = 0.25
"""Seconds between the checks that need no query."""


class Launcher:
    def __init__(
        self,
        runtime: Runtime,
        worker: str,
        lineage: str,
        specs: dict[str, Spec],
        connections: Connections,
        stores: tuple[Store, Store],
        publisher: EventPublisher,
        on_overstay: Callable[[], None],
    ) -> None:
        """`specs` are the definitions that the worker runs. It may change them later."""
        settings, defined, (store, blocking) = runtime.settings, runtime.registry.specs, stores
        self._runtime = runtime
        self.store = store
        self.loops = Loops(publisher.error)
        self.wakeups = Wakeups(specs, store.clock, settings.process_every)
        self._controls = controls = Controls(store, specs, defined, self.wakeups)
        self.slots = Slots(settings.max_concurrency, controls, self.wakeups)

        # Execute
        self._threads = Threads(settings.max_concurrency, runtime.registry.wrappers)
        self._heartbeat = Heartbeat(blocking, blocking.jobs, settings.lock_lifetime)
        self._processes = Processes(runtime, self._heartbeat)
        places: dict[str, Runner] = {
            "loop": partial(on_loop, runtime.registry.wrappers),
            "thread": self._threads,
            "process": self._processes,
        }
        middlewares = runtime.registry.middlewares
        if uses_sentry := sentry.in_use():
            middlewares = [sentry.in_own_scope, *middlewares]
        runners = {name: wrapped(one, middlewares) for name, one in places.items()}
        self._recorders = Recorders(runtime, connections)
        self.executor = Executor(
            store, self.loops, self._heartbeat, self.slots, runners, self._recorders
        )
        self.recycler = Recycler(settings)
        watchdog = Watchdog(
            self.executor,
            self._heartbeat,
            self.recycler,
            store.clock,
            settings.lock_lifetime,
            on_overstay,
        )
        self._heartbeat.watchers.append(watchdog.check)

        # Fetch
        claimer = Claimer(store, worker, settings.lock_lifetime)
        parts = Parts(store, claimer, self.executor, controls, self.slots, self.wakeups, self.loops)
        sources = Sources(worker, parts)
        self.dispatcher = Dispatcher(sources, parts)
        self._peers = peers = Peers(store, worker, specs)
        self.poller = Poller(
            store, lineage, specs, settings.process_every, controls, peers, sources, self.wakeups
        )
        self._notifier = Notifier(store, specs, self.poller, peers, self.dispatcher, self.wakeups)

        # Maintenance and telemetry
        self.diagnosis = Diagnosis(controls, settings, self.executor, self.recycler, self.loops)
        self.registration = Registration(
            runtime, store, worker, lineage, specs, controls, self.slots, self.diagnosis.problems
        )
        self.resolver = DependencyResolver(
            store, self.wakeups, partial(runtime.keep_of, store), publisher.ended_without_run
        )
        self._rescuer = Rescuer(
            runtime, store, self.registration, self.executor.held, self.executor.notify_released
        )
        self.expirer = Expirer(store, specs, publisher, self.resolver.wake)
        self.run_stats = RunStats(store)
        self._run_history = RunHistory(runtime, store)

        self.poller.on_polled += [self.resolver.polled, self._rescuer.polled, self.expirer.polled]
        self.executor.gates += [
            obey_edits,
            drop_late_ticks,
            Quarantine(self.executor.running, settings.lock_lifetime),
            *([self.recycler] if self.recycler.limited else []),
            self._processes.warm_up,
            self.expirer.gate,  # After the gates that may wait, and before a rate is used.
            sources.gate,
        ]
        self._heartbeat.on_saved += [ProgressRelay(self.executor.held, publisher).saved]
        self.executor.on_started += [publisher.started]
        self.executor.on_lost += [publisher.forget]
        self.executor.on_released += [
            *([sentry.report] if uses_sentry else []),
            JobLogger(defined).released,
            publisher.released,
            sources.released,
            self.resolver.released,
            self.run_stats.released,
            self._run_history.released,
            self.diagnosis.released,
            self.wakeups.released,
        ]

    @property
    def idle(self) -> bool:
        return self.holds_only(0)

    def holds_only(self, count: int) -> bool:
        """Whether so many jobs are locked, and no lock is under way."""
        return self.slots.locked == count and not self.dispatcher.locking

    def start(self) -> None:
        self._runtime.wakers.add(self.wakeups.due_at_threadsafe)
        self._runtime.pausers.add(self._controls.set_paused)
        start, upkeep = self.loops.start, self.registration.interval
        start("poller", self.poller.poll_and_wait)
        start("peers", partial(self._peers.refresh, upkeep))
        start("notifier", self._notifier.listen, 0.5)
        start("dispatcher", self.dispatcher.dispatch)
        start("completer", self.executor.completer.send)
        start("resolver", self.resolver.resolve_and_wait)
        start("children", self.resolver.queue_children)
        start("rescuer", self._rescuer.rescue_and_wait)
        start("expirer", self.expirer.wait_and_cancel)
        start("registration", self._register, upkeep)
        start("unblock", self.poller.unblock, upkeep)
        start("run-stats", self.run_stats.save, upkeep)
        start("run-history", self._run_history.wait_and_save)
        start("diagnosis", self.diagnosis.check, _CHECK_EVERY)
        if self.recycler.limited:
            start("recycler", self.recycler.check, _CHECK_EVERY)

    async def close(self) -> None:
        """Call once no handler is running."""
        self._runtime.wakers.discard(self.wakeups.due_at_threadsafe)
        self._runtime.pausers.discard(self._controls.set_paused)
        await self.loops.stop()
        self.wakeups.close()
        self.resolver.close()
        self._heartbeat.close()
        self._threads.close()
        self._recorders.close()
        await self._processes.close()

    async def sign_off(self) -> None:
        """The last writes of a worker that has closed."""
        await self.registration.leave()
        await self.run_stats.save()
        await self._run_history.save()

    async def _register(self) -> None:
        await self.registration.refresh(repair=not self.loops.connected)
        if not self.diagnosis.calls_fail:  # MongoDB may take this write, and refuse those to jobs.
            self.loops.reached()
