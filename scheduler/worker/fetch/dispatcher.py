"""Fills a worker's free slots with the best due jobs, one round at a time."""

import asyncio
import time
from bisect import bisect
from itertools import zip_longest
from operator import itemgetter

from scheduler.worker.execute.execution import Execution
from scheduler.worker.fetch.choose import choose
from scheduler.worker.fetch.source import Claimed, Parts, Source
from scheduler.worker.fetch.sources import Sources

_READ_AGAIN_AFTER = 0.05
"""If no job has started for this many seconds, the offers are dropped and read again.

A more urgent job may have been added meanwhile, and at such a pace one more read costs little.
"""
_TIMER_RESOLUTION = 0.001


class Dispatcher:
    """Merges the offers of all sources. It does not know which kind of source a name has."""

    def __init__(self, sources: Sources, parts: Parts) -> None:
        self._sources = sources
        self._parts = parts
        self._latency = parts.store.driver.latency
        self._due: set[str] = set()
        """The names that may have due jobs."""
        self._stopping = self._in_round = self._awaits_prefetch = False
        self._last_start_at = 0.0
        self._waiting_until: float | None = None
        self.started = 0
        """How many jobs it has started."""
        self.caught_up_at = 0.0
        """When it last found that a name had no more due jobs, on the monotonic clock."""

    @property
    def locking(self) -> bool:
        return self._in_round or self._sources.busy

    def stop(self) -> None:
        """Lock no more. Give back what has not started, and what a lock under way still takes."""
        self._stopping = True
        for source in self._sources.values():
            source.stop()

    async def dispatch(self) -> None:
        """Wait for news or a free slot, and run one round."""
        await self._parts.wakeups.wait()
        self._in_round = True
        try:
            await self._give_back_unconfirmed()
            if not self._stopping:
                self._read_news()
                await self._start(await self._choose())
        except Exception:
            self._parts.wakeups.wake()
            raise
        finally:
            self._in_round = False

    async def _give_back_unconfirmed(self) -> None:
        claimer, executor = self._parts.claimer, self._parts.executor
        while claimer.unconfirmed:
            for job in await claimer.recover():
                executor.give_back(executor.hold(job, self._parts.controls.spec(job.name)))

    def _read_news(self) -> None:
        news = self._parts.wakeups.take_news()
        # If nothing else is due, a job that was just added can be locked without a read.
        alone = len(news) == 1 and not self._due
        since_start = time.monotonic() - self._last_start_at
        paused = since_start > _READ_AGAIN_AFTER and not self._awaits_prefetch
        self._due.update(news)
        for name in self._due if paused else news:
            if name in news or not self._sources[name].reserved:
                self._sources[name].invalidate(news[name] if alone else None)

    async def _choose(self) -> dict[Source, int]:
        """How many jobs to claim from each source that was chosen or has read jobs."""
        slots, refilled = self._parts.slots.free, set[str]()
        rooms = self._parts.slots.rooms(self._due) if slots else {}
        # The round keeps its sources, because a poll may replace them while it waits for a read.
        sources = {name: self._sources[name] for name in rooms}
        while True:
            offers = {name: sources[name].peek() for name in rooms}
            counts, demand = choose(offers, rooms, slots, self._latency.download.size)
            if demand is None:
                break
            refilled.update(demand.names)
            # A set, because sources that read together return the same awaitable.
            refills = {sources[name].refill(demand) for name in demand.names}
            for error in await asyncio.gather(*refills, return_exceptions=True):
                if error:  # Raised only now, so that no refill goes on into the next round.
                    raise error
        if empty := [name for name, one in offers.items() if not (one.jobs or one.more_from)]:
            self._due.difference_update(empty)
            self.caught_up_at = time.monotonic()
        self._awaits_prefetch = any(one.locked and not one.jobs for one in offers.values())
        cramped = any(
            count == rooms[name].now < rooms[name].soon and not offers[name].locked
            for name, count in counts.items()
            if count
        )
        if not refilled and self._waits_for_outcomes(cramped):
            return {}
        return {sources[name]: count for name, count in counts.items() if count or name in refilled}

    def _waits_for_outcomes(self, cramped: bool) -> bool:
        """Whether to put off a round that is `cramped`: `lock_limit` keeps it from filling slots.

        A round costs a round trip however few jobs it locks. The outcomes that would make room
        were sent about when the last round was, so their reply is worth a short wait.
        """
        wait, now = self._latency.round_trip.seconds / 4, time.monotonic()
        if cramped and wait > _TIMER_RESOLUTION and self._waiting_until is None:
            self._waiting_until = now + wait - _TIMER_RESOLUTION
            self._parts.wakeups.wake_after(wait)
        if not cramped or now >= (self._waiting_until or 0):
            self._waiting_until = None
        return self._waiting_until is not None

    async def _start(self, counts: dict[Source, int]) -> None:
        """Send all locks at once. Start each job as soon as no job before it is still awaited."""
        claims = [one for source, count in counts.items() for one in source.claim(count)]
        claims.sort(key=itemgetter(0))
        # A single claim needs no task, which counts in a flood of tiny jobs.
        lockings = [
            asyncio.ensure_future(c.locking) if len(claims) > 1 else c.locking for c in claims
        ]
        claimed: Claimed = []
        failure = None
        for locking, following in zip_longest(lockings, claims[1:]):
            try:
                claimed += await locking
            except Exception as error:  # The other claims' jobs must still start.
                failure = error
            if len(claims) > 1:
                claimed.sort(key=itemgetter(0))
            ready = (
                bisect(claimed, following.first, key=itemgetter(0)) if following else len(claimed)
            )
            for _, execution in claimed[:ready]:
                self._start_one(execution)
            del claimed[:ready]
        if claims:
            self._last_start_at = time.monotonic()
            self._parts.wakeups.wake()  # There may be more jobs, and a missed lock left its slot.
        if failure:
            raise failure

    def _start_one(self, execution: Execution) -> None:
        if self._stopping or not self._parts.controls.may_start(execution.job.name):
            self._parts.executor.give_back(execution)
        else:
            self._parts.executor.start(execution)
            self.started += 1
