"""Two processes work through one list, are killed midway, start again and finish it.

Run it as `python -m benchmarks.tasks --tasks 1000000`.
"""

import argparse
import asyncio
import multiprocessing
import time
from datetime import datetime
from multiprocessing.process import BaseProcess

import pymongo

from benchmarks.servers import KINDS, fresh_app, server, timed
from scheduler import RunningTask, Scheduler


def script(url: str, database: str) -> None:
    async def double(task: RunningTask) -> int:
        return int(task.data["n"]) * 2

    app = Scheduler(url, database=database, lock_lifetime=10)
    asyncio.run(app.tasks("list").run(double, concurrency=50))


def start_two(url: str, database: str) -> list[BaseProcess]:
    spawn = multiprocessing.get_context("spawn")
    scripts: list[BaseProcess] = [
        spawn.Process(target=script, args=(url, database), daemon=True) for _ in range(2)
    ]
    for one in scripts:
        one.start()
    return scripts


def prove(url: str, count: int) -> None:
    app = fresh_app(url)
    pages, database = app.sync.tasks("list"), app.settings.database_name
    adding = timed(count, lambda: pages.add_many((n, {"n": n}) for n in range(count)))
    print(f"added {count:,} at {adding:,.0f}/s", flush=True)

    scripts = start_two(url, database)
    while (middle := pages.get(count // 2)) and not middle.state.ended:
        if not all(one.is_alive() for one in scripts):
            raise RuntimeError("A script ended early.")
        time.sleep(0.2)
    for one in scripts:
        one.kill()
        one.join()
    print(f"killed at {pages.counts()}", flush=True)
    for one in start_two(url, database):
        one.join()

    with pymongo.MongoClient(url) as client:
        right = {"attempts": 1, "$expr": {"$eq": ["$result", {"$multiply": ["$data.n", 2]}]}}
        done = client[database].jobs.count_documents({"state": "succeeded", **right})
    if done != count:
        raise RuntimeError(f"Only {done} of {count} tasks have their result from one attempt.")
    print(f"ended at {pages.counts()}")

    def finished_at(n: int) -> datetime:
        task = pages.get(n)
        assert task
        assert task.finished_at
        return task.finished_at

    tenth = count // 10
    for label, first in (("first", 0), ("last", count - tenth)):
        seconds = (finished_at(first + tenth - 1) - finished_at(first)).total_seconds()
        print(f"{label} tenth: {tenth / seconds:,.0f}/s")
    app.sync.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tasks", description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--server", choices=KINDS, default=KINDS[0])
    args = parser.parse_args()
    with server(args.server) as url:
        prove(url, args.tasks)


if __name__ == "__main__":
    main()
