"""Gives each name the source that its definition asks for, with the limits that are in force."""

from collections.abc import Iterable

from scheduler.client.throttle import RateLimiter
from scheduler.model.outcome import Outcome
from scheduler.model.registry import Spec
from scheduler.store.release import Released
from scheduler.worker.execute.execution import Execution
from scheduler.worker.fetch.bulk_source import BulkSource
from scheduler.worker.fetch.contention import Contention
from scheduler.worker.fetch.fair_source import FairSource, LimitedFairSource
from scheduler.worker.fetch.limited_source import LimitedSource
from scheduler.worker.fetch.prefetch_source import PrefetchSource
from scheduler.worker.fetch.queue_source import QueueReader, QueueSource
from scheduler.worker.fetch.source import Parts, Source


class Sources(dict[str, Source]):
    """By name. A source is made when it is first needed."""

    def __init__(self, worker: str, parts: Parts) -> None:
        self._worker = worker
        self._parts = parts
        self._shared_reader = self._reader()
        self._rate_limiter = RateLimiter(parts.store)
        self._finishing: list[Source] = []
        """Sources that were discarded while they were locking jobs."""

    def __missing__(self, name: str) -> Source:
        return self.setdefault(name, self._make(self._parts.controls.spec(name)))

    @property
    def busy(self) -> bool:
        return any(source.busy for source in (*self.values(), *self._finishing))

    def discard(self, names: Iterable[str]) -> None:
        """Stop the sources of these names. So a source never has to follow a change of limits."""
        for name in names:
            if source := self.pop(name, None):
                source.stop()
                self._finishing = [one for one in (*self._finishing, source) if one.busy]

    async def gate(self, execution: Execution) -> Outcome | None:
        return await self[execution.job.name].gate(execution)

    def released(self, released: Released) -> None:
        if source := self.get(released.job.name):
            source.released(released)

    def _make(self, spec: Spec) -> Source:
        if spec.bulk:
            contention = Contention(self._parts.store, self._worker, spec.name)
            return BulkSource(spec, self._parts, spec.bulk, contention, self._rate_limiter)
        if spec.fair_by and spec.limits:
            return LimitedFairSource(spec, self._parts, spec.limits, self._rate_limiter)
        if spec.fair_by:
            return FairSource(spec, self._parts, self._reader(spec.name))
        if spec.limits:
            return LimitedSource(spec, self._parts, spec.limits, self._rate_limiter)
        if spec.batch_lock:
            # Its own reader, because it also reads in the background, between rounds.
            return PrefetchSource(spec, self._parts, self._reader(spec.name))
        return QueueSource(spec, self._parts, self._shared_reader)

    def _reader(self, label: str = "") -> QueueReader:
        store = self._parts.store
        return QueueReader(store, Contention(store, self._worker, label))
