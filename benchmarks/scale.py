"""The default worker beside a million other jobs, on a huge backlog, and with many names."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from benchmarks.servers import Measures, collection, fresh_app, noop
from scheduler import Scheduler

CROWD = 1_000_000
NEXT_YEAR = datetime.now(UTC) + timedelta(days=365)
KINDS: dict[str, dict[str, Any]] = {
    "finished": {"state": "succeeded", "expiresAt": NEXT_YEAR},
    "future": {"nextRunAt": NEXT_YEAR},
    "disabled": {"disabled": True},
    "others'": {"name": "other"},
}


def first_jobs(app: Scheduler, count: int) -> float:
    """Jobs a second, from the worker's start until `count` outcomes are stored."""

    async def run() -> float:
        worker, enough, left = app.worker(), asyncio.Event(), [count]

        def stored(_: object) -> None:
            left[0] -= 1
            if not left[0]:
                enough.set()

        worker.on_released.append(stored)
        started = time.perf_counter()
        async with worker:
            await enough.wait()
            return count / (time.perf_counter() - started)

    return asyncio.run(run())


class Crowded:
    """A collection that is filled once, for all the runs of a measure."""

    def __init__(self, url: str, count: int, kind: dict[str, Any] | None) -> None:
        self._url, self._count, self._kind = url, count, kind
        self._app: Scheduler | None = None

    def __call__(self) -> float:
        app = self._app = self._app or self._fill()
        if self._kind is not None:
            app.sync.push("noop", [{}] * self._count)
        return first_jobs(app, self._count)

    def _fill(self) -> Scheduler:
        app = fresh_app(self._url)
        app.job("noop", concurrency=20)(noop)
        app.sync.now("noop")
        with collection(app) as jobs:
            model = jobs.find_one_and_delete({}, {"_id": 0}) | (self._kind or {})
            for _ in range(CROWD // 50_000):
                jobs.insert_many(model.copy() for _ in range(50_000))
            jobs.database.client.admin.command("fsync")  # Or the checkpoint falls into a run.
        return app


def with_names(url: str, count: int, names: int) -> float:
    app = fresh_app(url)
    for n in range(names):
        app.job(f"noop-{n}", concurrency=20)(noop)
    for _ in range(10):
        for n in range(names):
            app.sync.push(f"noop-{n}", [{}] * (count // names // 10))
    return first_jobs(app, count // names // 10 * names * 10)


def measures(url: str, count: int) -> Measures:
    plain = partial(with_names, url, count, 1)
    return {
        "500 names / one": (partial(with_names, url, count, 500), plain),
        **{
            f"beside 1M {k} / none": (Crowded(url, count, kind), plain) for k, kind in KINDS.items()
        },
        "backlog of 1M / plain": (Crowded(url, count, None), plain),
    }
