"""Measures that need worker processes: competition, pick-up and memory."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

import psutil

from benchmarks import drain
from benchmarks.servers import Measures, collection, fresh_app
from scheduler import Scheduler


@contextmanager
def workers(app: Scheduler, count: int, **settings: str) -> Iterator[list[psutil.Process]]:
    """`scheduler worker` processes on `benchmarks.fleet_jobs`, once all are up."""
    url, database = app.settings.mongo_url.get_secret_value(), app.settings.database_name
    settings |= {"mongo_url": url, "database": database, "log_level": "WARNING"}
    env = os.environ | {f"SCHEDULER_{name.upper()}": value for name, value in settings.items()}
    command = [sys.executable, "-m", "scheduler", "worker", "--app", "benchmarks.fleet_jobs"]
    with ExitStack() as stack:
        processes = []
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen(command, env=env))
            stack.callback(process.terminate)
            processes.append(psutil.Process(process.pid))
        while len(app.sync.workers()) < count:
            time.sleep(0.1)
        yield processes


def competing(url: str, name: str, count: int, size: int) -> float:
    """Jobs a second, from the first lock to the last outcome."""
    app = fresh_app(url)
    with workers(app, size, process_every="0.2"):
        app.sync.pause(name)
        time.sleep(0.5)
        ids = app.sync.push(name, [{}] * count)
        app.sync.resume(name)
        app.sync.result(ids[-1])
    first, last = (app.sync.get(ids[n]).runs[0] for n in (0, -1))
    return count / (last.finished_at - first.started_at).total_seconds()


def pick_up(url: str) -> float:
    """One over the median seconds from calling `now` to the handler, with a poll each minute."""
    app, delays = fresh_app(url), []
    with workers(app, 1, process_every="60"):
        time.sleep(1)
        for _ in range(200):
            called = time.time()
            job = app.sync.now("clock")
            time.sleep(0.02)
            delays.append(app.sync.result(job) - called)
    return 1 / median(delays)


def bare_write(url: str) -> float:
    """One over the median seconds of an `insert_one`, at the same leisurely pace."""
    delays = []
    with collection(fresh_app(url)) as jobs:
        for _ in range(200):
            called = time.time()
            jobs.insert_one({})
            delays.append(time.time() - called)
            time.sleep(0.02)
    return 1 / median(delays)


def measures(url: str, count: int) -> Measures:
    found: Measures = {
        "4 workers / bare sorted loop": (
            partial(competing, url, "noop", count // 2, 4),
            partial(drain.rate, url, count // 5, drain.bare_loop),
        ),
        "4 workers / 1, 50 ms jobs": (
            partial(competing, url, "nap", count // 5, 4),
            partial(competing, url, "nap", count // 20, 1),
        ),
        "8 workers / 1, 100 ms jobs": (
            partial(competing, url, "long_nap", count * 2 // 5, 8),
            partial(competing, url, "long_nap", count // 20, 1),
        ),
        "8 workers / 1": (
            partial(competing, url, "noop", count // 2, 8),
            partial(competing, url, "noop", count // 5, 1),
        ),
        "4 workers / 1, batch_lock": (
            partial(competing, url, "batched", count * 2, 4),
            partial(competing, url, "batched", count * 2, 1),
        ),
    }
    with collection(fresh_app(url)) as jobs:
        replicated = "setName" in jobs.database.command("hello")
    if replicated:
        found["pick-up / bare write"] = partial(pick_up, url), partial(bare_write, url)
    return found


def memory(url: str, count: int) -> None:
    app = fresh_app(url)
    app.sync.pause("batched")
    ids = app.sync.push("batched", ({} for _ in range(count)))
    with workers(app, 1) as (worker,):
        app.sync.resume("batched")
        for tenth in range(1, 11):
            started = time.perf_counter()
            app.sync.result(ids[count * tenth // 10 - 1])
            rate = count / 10 / (time.perf_counter() - started)
            print(f"{tenth}0%: {rate:,.0f} jobs/s, {worker.memory_info().rss / 1e6:.1f} MB")


if __name__ == "__main__":
    from benchmarks.servers import server

    with server("replica-set") as address:
        memory(address, 1_000_000)
