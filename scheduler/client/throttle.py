"""`app.throttle`, and the rate limiter that it shares with a definition's `rate_limit`."""

import asyncio
import threading
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_key
from scheduler.model.limits import Rate, check_rate
from scheduler.model.token_bucket import Delays, Permit
from scheduler.runtime import Calls
from scheduler.store import rates
from scheduler.store.mongo.ownership import ensure_expiry
from scheduler.store.store import Store

# Wake up this often, to notice when a test has moved the clock.
_LONGEST_SLEEP = 0.5


class ThrottleCalls(Calls):
    async def throttle(self, name: str, rate: Rate) -> None:
        """Wait until a rate allows one more call. All processes that use the name share the rate.

        Callers in one process take turns in order. A job that waits here keeps its slot.

        Args:
            name: What is limited, such as "crm:acme". One name may have a rate for each period.
            rate: Such as `Rate(10, "1 second")`.

        Raises:
            InvalidArguments: The name is wrong, or the rate has `per=`.
        """
        name = check_key(name, "A throttle's name")
        if check_rate(rate).per:
            raise InvalidArguments('throttle takes no per=. Put the value in the name: "crm:acme".')
        store = await self._helper_store(rates.HELPER)
        rate_limiter = store.shared("rate limiter", lambda: RateLimiter(store))
        await rate_limiter.acquire(bucket_id("throttle", name, rate), rate, wait=True)


def bucket_id(kind: str, name: str, rate: Rate) -> str:
    """The id of a token bucket. A name has one for each period, such as a second and a day."""
    return f"{kind} {rate.period.total_seconds()} {name}"


class RateLimiter:
    """Makes the callers in this process wait for their turn under a rate.

    Each rate's token bucket is one document in MongoDB. To save writes, the callers of a bucket
    form a queue, and the first one takes permits for the whole queue in one write. A permit allows
    one start in a short window of time. Each caller in turn sleeps until its permit opens, and then
    returns. If it wakes after the permit has closed, the next write refunds that permit and takes a
    new one.

    For example, five callers arrive together at an unused `Rate(3, "1 second")`. The first asks for
    five permits, gets three, and learns that the next opens in about a second. Three callers return
    at once. The fourth sleeps until shortly before that time, and then takes permits for itself and
    the fifth.

    The limiter follows how long writes take and how late its sleeps end. On a slow machine or
    link it takes permits earlier, and their windows are longer.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues: weakref.WeakValueDictionary[str, _Queue] = weakref.WeakValueDictionary()
        self._queues_lock = threading.Lock()
        self._indexed = False
        self._wake_delay = 0.001
        self.buckets = rates.Buckets(store)

    @property
    def delays(self) -> Delays:
        latency = self._store.driver.latency
        return Delays(max(latency.write.seconds, latency.round_trip.seconds), self._wake_delay)

    def waiting_callers(self, bucket: str) -> int:
        """How many callers in the bucket's queue have no permit yet."""
        queue = self._queues.get(bucket)
        return max(len(queue.callers) - len(queue.permits), 0) if queue else 0

    async def acquire(self, bucket: str, rate: Rate, *, wait: bool) -> bool:
        """Return True at a moment when one start is allowed.

        Without `wait`, return False instead if no permit opens soon.
        """
        with self._queues_lock:
            queue = self._queues.setdefault(bucket, _Queue())
        clock = self._store.clock
        async with queue.turn(self._store.driver.blocking):
            while True:
                if queue.permits:
                    in_time = await self._wait_for(queue.permits[0])
                    permit = queue.permits.popleft()
                    if in_time:
                        return True
                    queue.expired.append(permit)
                    queue.next_opens = 0.0
                    continue
                time_left = queue.next_opens - self.delays.lead_time - clock.timestamp()
                if time_left <= 0:
                    await self._take_permits(queue, bucket, rate)
                elif wait:
                    await self._store.driver.sleep(min(time_left, _LONGEST_SLEEP))
                else:
                    return False

    async def _take_permits(self, queue: "_Queue", bucket: str, rate: Rate) -> None:
        if not self._indexed:
            await ensure_expiry(self._store, rates.HELPER)
            self._indexed = True
        await self._store.driver.sleep(0)  # Callers that began together then share the write.
        expired, queue.expired = queue.expired, []
        permits, queue.next_opens = await self.buckets.take(
            bucket, rate, len(queue.callers), self.delays, expired
        )
        queue.permits += permits

    async def _wait_for(self, permit: Permit) -> bool:
        """Sleep until the permit opens. Return False if it has already closed by then."""
        clock = self._store.clock
        while (early := permit.opens - clock.timestamp()) > 0:
            expected = time.monotonic() + early
            await self._store.driver.sleep(early)
            self._wake_delay = _update_estimate(self._wake_delay, expected)
        return clock.timestamp() <= permit.closes


class _Queue:
    """The callers in this process that wait for one token bucket, and their permits."""

    def __init__(self) -> None:
        self.callers: set[object] = set()
        self.permits: deque[Permit] = deque()
        self.expired: list[Permit] = []
        self.next_opens = 0.0
        self._tasks = asyncio.Lock()
        self._threads = threading.Lock()

    @asynccontextmanager
    async def turn(self, blocking: bool) -> AsyncIterator[None]:
        self.callers.add(caller := object())
        try:
            if blocking:
                with self._threads:
                    yield
            else:
                async with self._tasks:
                    yield
        finally:
            self.callers.discard(caller)


def _update_estimate(before: float, since: float) -> float:
    """Update the estimate of a delay with a measurement that began at `since`.

    The estimate rises quickly and falls slowly. It can at most double, so one stall has little
    effect.
    """
    return max(min(time.monotonic() - since, before * 2), before * 0.9, 0.0005)
