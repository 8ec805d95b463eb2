"""Times a live job's start behind a backlog of expired jobs, and the clearing of that backlog."""

import argparse
import asyncio
import time
from datetime import timedelta
from typing import Any

from benchmarks.servers import KINDS, fresh_app, server
from scheduler import Limit

EXPIRES: dict[str, Any] = {"expires": "10 minutes"}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "on the definition": (EXPIRES, {}),
    "on the call": ({}, EXPIRES),
    "with a limit per key": (EXPIRES | {"global_limit": Limit(1, per="tenant")}, {}),
    "with fair_by": (EXPIRES | {"fair_by": "tenant"}, {}),
}
"""The options of the definition, and those of the call."""


async def seconds(url: str, count: int, defined: Any, called: Any) -> tuple[float, float]:
    """From a worker's start to the live job's start, and to the end of the backlog."""
    app, starts = fresh_app(url), []

    @app.job(**defined)
    async def notify(tenant: int) -> None:
        starts.append(time.perf_counter())

    await notify.options(**called).push({"tenant": n % 10} for n in range(count))
    app.clock.advance(timedelta(hours=1))
    await notify.options(**called).now(0)
    began = time.perf_counter()
    async with app.worker() as worker:
        await worker.drain()
        cleared = time.perf_counter()
    cancelled = await app.count(state="cancelled")
    await app.close()
    if (len(starts), cancelled) != (1, count):
        raise RuntimeError(f"{len(starts)} jobs started, and {cancelled} were cancelled.")
    return starts[0] - began, cleared - began


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.expiry", description=__doc__)
    parser.add_argument("--server", choices=KINDS, default=KINDS[0])
    parser.add_argument("--jobs", type=int, default=100_000)
    args = parser.parse_args()
    print(f"{'expires':<24}{'live job, s':>12}{'cleared, s':>12}")
    with server(args.server) as url:
        rows = [("with no backlog", 0, CASES["on the definition"])]
        for name, count, options in rows + [(n, args.jobs, one) for n, one in CASES.items()]:
            start, cleared = asyncio.run(seconds(url, count, *options))
            print(f"{name:<24}{start:>12.2f}{cleared:>12.2f}", flush=True)


if __name__ == "__main__":
    main()
