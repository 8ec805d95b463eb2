"""Fills a worker's free slots with the best due jobs."""

import asyncio
from collections.abc import Iterable, Mapping

from scheduler.locked import LockedJob
from scheduler.outcome import Stop
from scheduler.registry import Spec
from scheduler.worker.backlog import Backlog
from scheduler.worker.executor import Executor
from scheduler.worker.locker import Locker
from scheduler.worker.slots import Slots


class Dispatcher:
    def __init__(
        self,
        backlog: Backlog,
        locker: Locker,
        slots: Slots,
        executor: Executor,
        *,
        specs: Mapping[str, Spec],
        defined: Mapping[str, Spec],
    ) -> None:
        """`specs` are the definitions that the worker runs just now, out of all `defined`."""
        self._slots = slots
        self._executor = executor
        self._specs = specs
        self._defined = defined
        self._backlog = backlog
        self._locker = locker
        self._wakeup = asyncio.Event()
        self._stopping = False
        self.locking = False
        executor.on_room.append(self._wakeup.set)

    def note_due(self, names: Iterable[str]) -> None:
        self._backlog.note(name for name in names if name in self._specs)
        self._wakeup.set()

    def stop(self) -> None:
        """Lock no more, and give back what a lock in flight still wins."""
        self._stopping = True

    async def dispatch(self) -> None:
        """Wait for a change, and lock one round of jobs."""
        await self._wakeup.wait()
        self._wakeup.clear()
        self.locking = True
        try:
            await self._round()
        finally:
            self.locking = False

    async def _round(self) -> None:
        while self._locker.doubts:
            if won := await self._locker.recover():
                self._start(*won, Stop.LOCK_LOST)
        slots = self._slots.free
        if slots and not self._stopping and (rooms := self._slots.rooms(self._backlog.lanes)):
            self._wakeup.set()
            await self._locker.lock(rooms, slots, self._start)

    def _start(self, job: LockedJob, locked_at: float, stop: Stop | None = None) -> None:
        if not job.name:  # Its name is a list. The lock expires, and the rescuer fails it.
            return
        if self._stopping or job.name not in self._specs:
            stop = Stop.SHUTDOWN
        self._executor.start(job, self._defined[job.name], locked_at, stop)
