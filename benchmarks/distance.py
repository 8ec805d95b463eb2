"""Rates that the round trip bounds. Run it with `--round-trip MS`.

Each baseline is what the link allows: one bare durable write for each wave, batch or link.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from statistics import median
from typing import Any

from benchmarks.servers import Measures, collection, fresh_app, timed
from scheduler import Limit, Rate, Scheduler

SECONDS = 10
CONCURRENCY = 10
BATCH = 500
RATE = 50
KEYS = 200
LINKS = 30


def starts_of(
    app: Scheduler, seed: Callable[[Any], int], seconds: float = SECONDS, **options: Any
) -> list[float]:
    """When each handler started, until all have or `seconds` have passed since the first."""
    starts: list[float] = []
    enough = asyncio.Event()

    @app.job(**options)
    async def noop(key: int = 0) -> None:
        starts.append(time.perf_counter())
        if len(starts) == count or starts[-1] - starts[0] > seconds:
            enough.set()

    async def run() -> None:
        async with app.worker():
            with suppress(TimeoutError):
                await asyncio.wait_for(enough.wait(), 10 * seconds)

    count = seed(noop)
    asyncio.run(run())
    app.sync.close()
    return starts


def backlog(count: int, job: Any) -> int:
    return len(job.sync.push({"key": n % KEYS} for n in range(count)))


def chain(job: Any) -> int:
    last = job.sync.now()
    for _ in range(LINKS):
        last = job.options(after=last).sync.now()
    return LINKS + 1


def steady(url: str, seed: Callable[[Any], int], **options: Any) -> float:
    """Starts a second, without the worker's start-up."""
    starts = starts_of(fresh_app(url), seed, **options)
    return (len(starts) - 1) / (starts[-1] - starts[0])


def rated(url: str) -> float:
    """Starts a second over whole periods, after the first, whose tokens are all free at once."""
    seed = partial(backlog, (SECONDS + 1) * RATE + 1)
    starts = starts_of(fresh_app(url), seed, 5 * SECONDS, rate_limit=Rate(RATE, "1 second"))
    if any(later - first < 1 for first, later in zip(starts, starts[RATE:], strict=False)):
        raise RuntimeError(f"A second had more than {RATE} starts.")
    return (len(starts) - 1 - RATE) / (starts[-1] - starts[RATE])


def bare_writes(url: str, jobs_each: int) -> float:
    with collection(fresh_app(url)) as jobs:
        write = partial(jobs.update_one, {"_id": 0}, {"$inc": {"n": 1}}, upsert=True)
        return jobs_each * median(timed(1, write) for _ in range(15))


def measures(url: str, count: int) -> Measures:
    waves, few = partial(bare_writes, url, CONCURRENCY), partial(backlog, count // 5)
    return {
        "default / one write a wave": (partial(steady, url, few, concurrency=CONCURRENCY), waves),
        "batch_lock / one write a batch": (
            partial(steady, url, partial(backlog, count), batch_lock=True),
            partial(bare_writes, url, BATCH),
        ),
        "limit per key / one write a wave": (
            partial(steady, url, few, global_limit=Limit(1, "key")),
            waves,
        ),
        f"rate of {RATE} / allowance": (partial(rated, url), partial(float, RATE)),
        "chain / one write a link": (partial(steady, url, chain), partial(bare_writes, url, 1)),
    }
