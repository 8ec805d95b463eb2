"""A worker's stocks, and the tasks that fill them."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import timedelta
from functools import partial

from bson import ObjectId

from scheduler.model.registry import Spec
from scheduler.store.fetch import Candidate
from scheduler.store.release import Released
from scheduler.worker.execute.execution import Run
from scheduler.worker.fetch.prefetch_source import QUICK, Stock
from scheduler.worker.fetch.slots import Slots
from scheduler.worker.loops import Loops

_QUICK = timedelta(seconds=QUICK)


class Stocks:
    def __init__(
        self,
        specs: Mapping[str, Spec],
        slots: Slots,
        loops: Loops,
        make: Callable[[Spec], Stock],
        filled: Callable[[list[str]], None],
    ) -> None:
        self._specs = specs
        self._slots = slots
        self._loops = loops
        self._make = make
        self._filled = filled
        self._stocks: dict[str, Stock] = {}
        self.filling: dict[str, asyncio.Task[bool]] = {}
        self._stopped = False

    def names(self) -> set[str]:
        """Those whose next jobs come from a stock."""
        return {name for name, stock in self._stocks.items() if stock.runs or name in self.filling}

    async def offer(self, name: str, room: int, _: Collection[ObjectId]) -> list[Candidate]:
        stock = self._stocks[name]
        if not stock.runs and name in self.filling:
            await asyncio.wait([self.filling[name]], timeout=QUICK)
        return await stock.offer(room)

    def take(self, job: Candidate) -> Run | None:
        return self._stocks[job.name].take(job)

    def opened(self, name: str) -> None:
        """Jobs of this name were locked for free slots, so there may be more."""
        if name not in self._stocks and name in self._specs:
            self._stocks[name] = self._make(self._specs[name])
        if stock := self._stocks.get(name):
            stock.dry = False

    def released(self, released: Released) -> None:
        stock, report = self._stocks.get(released.job.name), released.report
        if stock and report.started_at and report.finished_at - report.started_at < _QUICK:
            stock.ran_quickly()

    def top_up(self) -> None:
        for name, stock in self._stocks.items():
            if name in self.filling or self._stopped:
                continue
            if count := stock.wanted(self._slots.locks_left(name)):
                fill: Callable[[], Awaitable[None]] = partial(stock.fill, count)
                self.filling[name] = task = asyncio.create_task(self._loops.attempt(fill))
                task.add_done_callback(partial(self._done, name))

    def stop(self) -> None:
        self._stopped = True
        for stock in self._stocks.values():
            stock.give_back()

    def _done(self, name: str, _: object) -> None:
        del self.filling[name]
        if self._stopped:
            self.stop()
        self._filled([name])
