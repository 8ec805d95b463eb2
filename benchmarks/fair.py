"""Jobs whose tenants take turns, against the same jobs without `fair_by`."""

from functools import partial

from benchmarks import drain
from benchmarks.servers import Measures, fresh_app, timed


async def idle(tenant: str) -> None:
    pass


def drained(url: str, count: int, tenants: int, fair_by: str | None) -> float:
    """Jobs a second, with the time to build the index."""
    app = fresh_app(url)
    job = app.job("notify", fair_by=fair_by)(idle)
    job.sync.push({"tenant": f"tenant {n % tenants}"} for n in range(count))
    return timed(count, lambda: drain.worker(app))


def measures(url: str, count: int) -> Measures:
    found: Measures = {}
    for tenants in (10, 100_000):
        run = partial(drained, url, max(count, tenants), tenants)
        found[f"{tenants:,} tenants / plain"] = partial(run, "tenant"), partial(run, None)
    return found
