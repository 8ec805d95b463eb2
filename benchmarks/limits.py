"""Jobs beside others that are held back, rates under a backlog, and fan-in."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from benchmarks import drain
from benchmarks.servers import Measures, fresh_app, timed
from scheduler import Limit, Rate, Scheduler

HELD = 100_000


async def idle(key: int = 0) -> None:
    pass


async def endless(key: int) -> None:
    await asyncio.Event().wait()


def behind_a_key(app: Scheduler) -> None:
    app.job("held", global_limit=Limit(1, per="key"))(endless).sync.push([{"key": 1}] * HELD)


def behind_a_pause(app: Scheduler) -> None:
    app.job("held")(idle).sync.push([{}] * HELD)
    app.sync.pause("held")


def behind_a_parent(app: Scheduler) -> None:
    held = app.job("held")(idle)
    held.options(after=held.sync.schedule("in 1 day")).sync.push([{}] * HELD)


def beside(url: str, count: int, hold: Callable[[Scheduler], None] | None) -> float:
    """Plain jobs a second, once the held ones are out of the way."""
    app = fresh_app(url, shutdown_timeout=0)
    plain = app.job("plain")(idle)
    if hold:
        hold(app)

    async def run() -> float:
        await app.pause("plain")
        last = (await plain.push([{}] * count))[-1]
        async with app.worker():
            while hold is behind_a_key and await app.count(name="held", state="queued"):
                await asyncio.sleep(0.5)
            started = time.perf_counter()
            await app.resume("plain")
            await app.result(last)
            return count / (time.perf_counter() - started)

    return asyncio.run(run())


def past_a_flood(url: str) -> float:
    """One over the seconds from a worker's start to another key's job, behind unparked ones."""
    app = fresh_app(url, shutdown_timeout=0)
    behind_a_key(app)
    other = app.sync.now("held", {"key": 2})

    async def run() -> float:
        started = time.perf_counter()
        async with app.worker():
            async for job in app.watch(other):
                if job.state == "running":
                    break
            return 1 / (time.perf_counter() - started)

    return asyncio.run(run())


def allowance(url: str, n: int, per: str | None) -> float:
    """Starts a second and key, over five periods, on three workers."""
    app, keys, starts = fresh_app(url), 20 if per else 1, []

    @app.job(rate_limit=Rate(n, "1 second", per))
    async def rated(key: int) -> None:
        if key == 0:
            starts.append(time.perf_counter())

    async def run() -> None:
        async with app.worker(), app.worker(), app.worker() as worker:
            await rated.push({"key": i % keys} for i in range(7 * n * keys))
            await worker.drain()

    asyncio.run(run())
    return 5 * n / (starts[6 * n] - starts[n])


def limited(url: str, count: int, limit: Limit, keys: int) -> float:
    app = fresh_app(url)
    app.job("held", global_limit=limit)(idle).sync.push({"key": n % keys} for n in range(count))
    return timed(count, lambda: drain.worker(app))


def fan_in(url: str, count: int) -> float:
    """Parents a second, from the child's scheduling to its end."""
    app = fresh_app(url)
    job = app.job("plain")(idle)
    parents = job.sync.push([{}] * count)

    def run() -> None:
        child = job.options(after=parents).sync.now()
        drain.worker(app)
        app.sync.result(child, timeout=0)

    return timed(count, run)


def measures(url: str, count: int) -> Measures:
    plain = partial(beside, url, count // 2, None)
    found: Measures = {
        f"{hold.__name__.replace('_', ' ')} / none held": (
            partial(beside, url, count // 2, hold),
            plain,
        )
        for hold in (behind_a_key, behind_a_pause, behind_a_parent)
    }
    found["another key / one poll"] = partial(past_a_flood, url), lambda: 1
    for n, per in ((10, None), (200, None), (5, "key")):
        label = f"rate of {n}{' per key' if per else ''} / allowance"
        found[label] = partial(allowance, url, n, per), partial(float, n)
    for limit, keys in ((Limit(10), 1), (Limit(1, "key"), 1000), (Limit(1, "key"), 5)):
        label = f"limit of {limit.n}, {keys} keys / plain"
        found[label] = partial(limited, url, count // 5, limit, keys), plain
    found["fan-in of 10,000 / of 1,000"] = partial(fan_in, url, 10_000), partial(fan_in, url, 1000)
    return found
