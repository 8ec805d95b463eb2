"""How many more jobs of a limited name may start, in all and for each key."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import count

from scheduler.client.throttle import RateLimiter, bucket_id
from scheduler.model.codec import to_json
from scheduler.model.limits import Limits
from scheduler.model.registry import Spec
from scheduler.store import limits
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

WHOLE = ""
"""The key of a limit that has no `per`."""


def key_of(spec: Spec, job: Document) -> str:
    """By the value that the handler gets, so that 7 and "7" are one key."""
    if not spec.limits or not (per := spec.limits.per):
        return WHOLE
    data = job.get("data")
    value = data.get(per) if isinstance(data, dict) else None
    with suppress(Exception):  # The run will fail with the cause.
        value = spec.arguments.value_of(per, data)
    plain = to_json(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, sort_keys=True)
    return f"{per}={hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}"


def bucket_of(name: str, limits: Limits, key: str) -> str:
    assert limits.rate
    return bucket_id("job", f"{key if limits.rate.per else WHOLE} {name}", limits.rate)


class Capacity:
    """One reading. Others may use up what it shows: the lock and the rate's gate decide."""

    def __init__(self, store: Store, name: str, limits: Limits, rate_limiter: RateLimiter) -> None:
        self._store = store
        self._name = name
        self._limits = limits
        self._rate_limiter = rate_limiter
        self._taken: defaultdict[str, set[str]] = defaultdict(set)
        self._permits: dict[str, int] = {}
        self.opens: dict[str, float] = {}
        """For each key whose rate is used up, when it has room again."""

    async def read(self) -> None:
        if self._limits.at_once:
            self._taken = await limits.taken_slots(self._store, self._name)
        await self.read_keys([WHOLE])

    async def read_keys(self, keys: Collection[str]) -> None:
        if not (rate := self._limits.rate):
            return
        new = [key for key in keys if key not in self._permits and bool(key) == bool(rate.per)]
        if rate_limiter := {bucket_of(self._name, self._limits, key): key for key in new}:
            for quota, bucket in (await limits.buckets(self._store, rate_limiter, rate)).items():
                available = bucket.available(self._rate_limiter.pace.horizon)
                self._permits[rate_limiter[quota]] = available - self._rate_limiter.unserved(quota)
                if not available:
                    self.opens[rate_limiter[quota]] = bucket.opens

    def room(self, key: str, most: int) -> int:
        limit = self._limits.at_once
        slots = limit.n - len(self._taken[key]) if limit and bool(key) == bool(limit.per) else most
        return int(max(min(most, slots, self._permits.get(key, math.inf)), 0))

    def take(self, key: str) -> str | None:
        """Count one start, and name its slot."""
        for one in {key, WHOLE} & self._permits.keys():
            self._permits[one] -= 1
        if not (limit := self._limits.at_once):
            return None
        key = key if limit.per else WHOLE
        slot = next(s for n in count() if (s := limits.slot(key, n)) not in self._taken[key])
        self._taken[key].add(slot)
        return slot
