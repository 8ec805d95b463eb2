"""Rates as one process sees them: its callers stand in line, and the first asks for all."""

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
from scheduler.model.token_bucket import Pace, Permit
from scheduler.runtime import Calls
from scheduler.store import limits
from scheduler.store.mongo.ownership import ensure_expiry
from scheduler.store.store import Store

# A sleep ends this often, so that it follows a clock that was moved.
_LONGEST_SLEEP = 0.5


class _Line:
    def __init__(self) -> None:
        self.callers: set[object] = set()
        self.permits: deque[Permit] = deque()
        self.missed: list[Permit] = []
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


class RateLimiter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: weakref.WeakValueDictionary[str, _Line] = weakref.WeakValueDictionary()
        self._joining = threading.Lock()
        self._indexed = False
        self.pace = Pace(write=0.025, wake=0.001)

    def unserved(self, quota: str) -> int:
        """The callers in line that have no permit yet."""
        line = self._lines.get(quota)
        return max(len(line.callers) - len(line.permits), 0) if line else 0

    async def enter(self, quota: str, rate: Rate, *, wait: bool) -> bool:
        """Return True at a moment when one start is allowed, or False if none is near."""
        if not self._indexed:
            await ensure_expiry(self._store, limits.HELPER)
            self._indexed = True
        with self._joining:
            line = self._lines.setdefault(quota, _Line())
        clock = self._store.clock
        async with line.turn(self._store.driver.blocking):
            while True:
                if line.permits:
                    in_time = await self._use(line.permits[0])
                    permit = line.permits.popleft()
                    if in_time:
                        return True
                    line.missed.append(permit)
                    line.next_opens = 0.0
                elif (far := line.next_opens - self.pace.horizon - clock.timestamp()) <= 0:
                    await self._ask(line, quota, rate)
                elif wait:
                    await self._store.driver.sleep(min(far, _LONGEST_SLEEP))
                else:
                    return False

    async def _ask(self, line: _Line, quota: str, rate: Rate) -> None:
        sent, missed, line.missed = time.monotonic(), line.missed, []
        permits, line.next_opens = await limits.take(
            self._store, quota, rate, len(line.callers), self.pace, missed
        )
        line.permits += permits
        if permits:
            self.pace = self.pace._replace(write=_recent_worst(self.pace.write, sent))

    async def _use(self, permit: Permit) -> bool:
        clock = self._store.clock
        while (early := permit.opens - clock.timestamp()) > 0:
            expected = time.monotonic() + early
            await self._store.driver.sleep(early)
            self.pace = self.pace._replace(wake=_recent_worst(self.pace.wake, expected))
        return clock.timestamp() <= permit.closes


def _recent_worst(before: float, since: float) -> float:
    """It rises fast and sinks slowly, and one stall counts for little."""
    return max(min(time.monotonic() - since, before * 2), before * 0.9, 0.0005)


def bucket_id(kind: str, name: str, rate: Rate) -> str:
    """A name may have a rate for each period, such as one a second and one a day."""
    return f"{kind} {rate.period.total_seconds()} {name}"


class Throttling(Calls):
    async def throttle(self, name: str, rate: Rate) -> None:
        """Wait for a turn in a quota that all callers of this name share, in any process."""
        name = check_key(name, "A quota's name")
        if check_rate(rate).per:
            raise InvalidArguments('throttle takes no per=. Put the value in the name: "crm:acme".')
        store = await self._helper_store(limits.HELPER)
        rate_limiter = store.shared("quotas", lambda: RateLimiter(store))
        await rate_limiter.enter(bucket_id("throttle", name, rate), rate, wait=True)
