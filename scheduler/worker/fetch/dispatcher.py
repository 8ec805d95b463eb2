"""Fills a worker's free slots with the best due jobs."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from operator import itemgetter

from scheduler.errors import SchedulerError
from scheduler.model.registry import Spec
from scheduler.store.fetch import Candidate
from scheduler.worker.execute.execution import Execution
from scheduler.worker.execute.executor import Executor
from scheduler.worker.fetch.claimer import Locker, Won
from scheduler.worker.fetch.limited_source import Limiting
from scheduler.worker.fetch.prefetch_source import Stocks
from scheduler.worker.fetch.queue_source import Backlog, Source
from scheduler.worker.fetch.slots import Slots

# Among rivals, this many slots fill sooner by a sorted lock each than by a read and a reservation.
_FEW = 4


class Dispatcher:
    def __init__(
        self,
        backlog: Backlog,
        locker: Locker,
        slots: Slots,
        executor: Executor,
        *,
        limiting: Limiting,
        stocks: Stocks,
        specs: Mapping[str, Spec],
        defined: Mapping[str, Spec],
    ) -> None:
        """`specs` are the definitions that the worker runs just now, out of all `defined`."""
        self._backlog = backlog
        self._locker = locker
        self._slots = slots
        self._executor = executor
        self._limiting = limiting
        self._stocks = stocks
        self._specs = specs
        self._defined = defined
        self._limited: dict[str, Source] = {}
        self._batched: set[str] = set()
        self._wakeup = asyncio.Event()
        self._stopping = self._in_round = False
        executor.on_room.append(self._wakeup.set)

    @property
    def locking(self) -> bool:
        return self._in_round or bool(self._stocks.filling)

    def note_due(self, names: Iterable[str]) -> None:
        for name in names:
            if self._admits(name):
                self._backlog.note([name])
        self._wakeup.set()

    def note_arrival(self, job: Candidate) -> None:
        if self._admits(job.name):
            self._backlog.note_job(job)
            self._wakeup.set()

    def stop(self) -> None:
        """Lock no more, and give back what has not started or a lock in flight still wins."""
        self._stopping = True
        self._stocks.stop()

    async def dispatch(self) -> None:
        """Wait for a change, and start one round of jobs."""
        await self._wakeup.wait()
        self._wakeup.clear()
        self._in_round = True
        try:
            await self._round()
        except Exception:
            self._wakeup.set()
            raise
        finally:
            self._in_round = False

    def _admits(self, name: str) -> bool:
        if spec := self._specs.get(name):
            if spec.limits:
                self._limited[name] = Source(self._limiting.admit, refills=False)
            elif spec.batch_lock:
                self._batched.add(name)
        return spec is not None

    async def _round(self) -> None:
        while self._locker.doubts:
            for run in self._hold(await self._locker.recover()):
                self._executor.give_back(run)
        if not self._stopping and await self._fill_slots():
            self._wakeup.set()
        self._stocks.top_up()

    async def _fill_slots(self) -> bool:
        """Say whether another round may find more."""
        stocked, slots = self._stocks.names(), self._slots.free
        rooms = self._slots.rooms(self._backlog.lines, stocked) if slots else {}
        if not (names := [name for name, room in rooms.items() if room.now]):
            return False
        few = min(slots, sum(room.now for room in rooms.values())) <= _FEW
        if few and self._locker.competes(len(names)) and self._all_plain(rooms):
            await self._let_the_server_choose(names)
            return True
        sources = self._limited | dict.fromkeys(stocked, Source(self._stocks.offer, refills=True))
        chosen = await self._backlog.choose(rooms, slots, self._locker.obstacles.shunned, sources)
        await self._lock_and_start(chosen, stocked)
        return bool(chosen)

    def _all_plain(self, names: Collection[str]) -> bool:
        return self._batched.isdisjoint(names) and self._limited.keys().isdisjoint(names)

    async def _let_the_server_choose(self, names: list[str]) -> None:
        self._backlog.note(names)  # What was read of them is out of date.
        lines = {name: self._backlog.lines[name] for name in names}
        if (won := await self._locker.lock_first(names)) == []:
            self._backlog.drop(lines)
        for run in self._hold(won or []):
            self._start(run)

    async def _lock_and_start(self, chosen: list[Candidate], stocked: set[str]) -> None:
        ready = [(job, self._stocks.take(job)) for job in chosen if job.name in stocked]
        unlocked = [job for job in chosen if job.name not in stocked]
        steps = [*ready, *self._locker.send(unlocked, self._batched)]
        failure = None
        for first, step in sorted(steps, key=itemgetter(0)) if unlocked else ready:
            if isinstance(step, Execution):
                self._start(step)
            elif step is not None:
                try:
                    won = await step
                except SchedulerError as error:
                    failure = error
                    continue
                for run in self._hold(won):
                    self._start(run)
                if first.name in self._batched:
                    self._after_batch(first.name, bool(won))
        if failure:
            raise failure

    def _after_batch(self, name: str, won: bool) -> None:
        self._stocks.opened(name)
        if not won:  # Another worker has probably taken the jobs that were read with these, too.
            self._backlog.note([name])

    def _hold(self, won: Won) -> list[Execution]:
        # One whose name is a list is left: its lock expires, and the rescuer fails it.
        return [
            self._executor.hold(job, self._defined[job.name], at) for job, at in won if job.name
        ]

    def _start(self, run: Execution) -> None:
        if self._stopping or run.job.name not in self._specs:
            self._executor.give_back(run)
        else:
            self._executor.start(run)
