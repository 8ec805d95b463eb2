"""Jobs whose tenants take turns, against the same jobs without `fair_by`."""

import asyncio
from functools import partial
from typing import Any

from benchmarks.servers import Measures, fresh_app, timed
from scheduler import Limit


def rate(url: str, count: int, tenants: int, fair_by: str | None, **limits: Any) -> float:
    """Jobs a second, from a worker's start until `count` have run. That includes the index build.

    Every tenant has at least two jobs, so the backlog may be longer than `count`.
    """
    app, left, done = fresh_app(url), count, asyncio.Event()

    @app.job(fair_by=fair_by, **limits)
    async def notify(tenant: str) -> None:
        nonlocal left
        if not (left := left - 1):
            done.set()

    async def work() -> None:
        async with app.worker():
            await done.wait()

    notify.sync.push({"tenant": f"tenant {n % tenants}"} for n in range(max(count, 2 * tenants)))
    per_second = timed(count, lambda: asyncio.run(work()))
    app.sync.close()
    return per_second


def measures(url: str, count: int) -> Measures:
    runs = {
        "10 tenants": partial(rate, url, count, 10),
        "100,000 tenants": partial(rate, url, count, 100_000),
        "global_limit": partial(rate, url, count, 10, global_limit=20),
        "limit per tenant": partial(rate, url, count, 10, global_limit=Limit(2, per="tenant")),
    }
    return {
        f"{name}, fair / plain": (partial(run, "tenant"), partial(run, None))
        for name, run in runs.items()
    }
