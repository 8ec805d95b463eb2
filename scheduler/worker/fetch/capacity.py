"""How many more jobs of a name with limits may start, in all and for each key."""

import asyncio
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from typing import Any

from scheduler.client.throttle import RateLimiter, bucket_id
from scheduler.model.codec import to_json
from scheduler.model.limits import Limit, Limits, Rate
from scheduler.model.registry import Spec
from scheduler.store import limits as stored
from scheduler.store.store import Store

WHOLE = ""
"""The key that stands for the whole name, as for a limit that has no `per`."""


def key_of(spec: Spec, data: dict[str, Any]) -> str:
    """The key of a job with this data. It follows the value that the handler gets, so 7 is "7"."""
    if not spec.limits or not (per := spec.limits.per):
        return WHOLE
    value = data.get(per)
    with suppress(Exception):  # The run will fail with the cause.
        value = spec.arguments.value_of(per, data)
    plain = to_json(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, sort_keys=True)
    return f"{per}={hashlib.blake2b(text.encode(), digest_size=12).hexdigest()}"


def bucket_of(name: str, rate: Rate, key: str) -> str:
    """The id of the token bucket that a job with this key takes its start from."""
    return bucket_id("job", f"{_key_under(rate, key)} {name}", rate)


def _key_under(limit: Limit | Rate, key: str) -> str:
    """The key for which a job with this key counts under a limit."""
    return key if limit.per else WHOLE


def _applies(limit: Limit | Rate, key: str) -> bool:
    """A limit with `per` applies to each key, and one without to the whole name."""
    return (key != WHOLE) == bool(limit.per)


class Capacity:
    """One reading of a name's limits.

    Other workers may use up what it shows. So it only guides the choice: the lock decides about a
    place under `global_limit`, and the rate limiter decides about a start.
    """

    def __init__(self, store: Store, name: str, limits: Limits, rate_limiter: RateLimiter) -> None:
        self._store = store
        self._name = name
        self._limits = limits
        self._rate_limiter = rate_limiter
        self._places: defaultdict[str, set[str]] = defaultdict(set)
        self._unplaced = 0
        """The running jobs that started before an override added the limit. It has no `per`."""
        self._tokens: dict[str, int] = {}
        self.opens: dict[str, float] = {}
        """For each key whose rate is used up, the Unix time when it has room again."""

    async def read(self, keys: Collection[str] = ()) -> None:
        """Read the places that are taken, and the rates of the whole name and of these keys."""
        unplaced = [self._read_unplaced()] if self._limits.added else []
        await asyncio.gather(self._read_places(), self.read_rates([WHOLE, *keys]), *unplaced)

    async def read_rates(self, keys: Collection[str]) -> None:
        """Call this before `room` for these keys."""
        if not (rate := self._limits.rate):
            return
        new = [key for key in keys if key not in self._tokens and _applies(rate, key)]
        if by_bucket := {bucket_of(self._name, rate, key): key for key in new}:
            for id, bucket in (await self._rate_limiter.buckets.read(by_bucket, rate)).items():
                available = bucket.available(self._rate_limiter.delays.lead_time)
                self._tokens[by_bucket[id]] = available - self._rate_limiter.waiting_callers(id)
                if not available:
                    self.opens[by_bucket[id]] = bucket.opens

    def room(self, key: str, most: int = 1) -> int:
        limit = self._limits.at_once
        places = most
        if limit and _applies(limit, key):
            places = limit.n - len(self._places[key]) - self._unplaced
        return int(max(min(most, places, self._tokens.get(key, math.inf)), 0))

    def take(self, key: str) -> str | None:
        """Count one start, and return its place under `global_limit`."""
        for one in {key, WHOLE} & self._tokens.keys():
            self._tokens[one] -= 1
        if not (limit := self._limits.at_once):
            return None
        key = _key_under(limit, key)
        place = next(p for n in count() if (p := stored.place(key, n)) not in self._places[key])
        self._places[key].add(place)
        return place

    async def _read_places(self) -> None:
        if self._limits.at_once:
            self._places = await stored.taken_places(self._store, self._name)

    async def _read_unplaced(self) -> None:
        self._unplaced = await stored.running_without_place(self._store, self._name)
