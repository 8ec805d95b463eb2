"""Times `errors` and the counts of an incident, in which a tenth of the jobs have failed.

There are three kinds of error, and no two messages are equal. It fails if an answer is wrong, or if
a call takes over half a second.
"""

import argparse
import logging
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any
from uuid import UUID

import pymongo
from bson import ObjectId

from benchmarks.servers import fresh_app, server
from scheduler import Scheduler

NAMES = [f"name-{n}" for n in range(5)]
RUNS = 5
MOST_SECONDS = 0.5


def message(n: int) -> str:
    bits = random.Random(n).getrandbits(128)
    return (
        f"KeyError: 'u{n}'",
        f"CardError: the card of cus_{bits:032x} was declined for order {UUID(int=bits)}",
        f"TimeoutError: no reply from 10.0.{n % 251}.{n % 241}:443 to request {n} after 30.0 s",
    )[n % 3]


def fill(app: Scheduler, db: Any, count: int) -> None:
    """Copies of a real job: 10% failed, 10% queued and 80% succeeded."""
    model = db.jobs.find_one_and_delete({"_id": ObjectId(app.sync.now(NAMES[0]).id)})

    def job(n: int) -> Any:
        own = {"_id": ObjectId(f"{n + 1:024x}"), "name": NAMES[n // 10 % len(NAMES)]}
        if n % 10:
            return model | own | {"state": "queued" if n % 10 == 1 else "succeeded"}
        failure = {"failReason": message(n // 10), "failedAt": model["createdAt"]}
        return model | own | failure | {"state": "failed", "runs": [{"traceback": "x" * 1000}]}

    for start in range(0, count, 10_000):
        db.jobs.insert_many(map(job, range(start, start + 10_000)))
    db.client.admin.command("fsync")  # So that no checkpoint runs beside the calls.


def calls(app: Scheduler, failed: int) -> dict[str, tuple[Callable[[], int], int]]:
    """By label: a call, and its right answer."""
    count, sync = app.sync.count, app.sync
    found: dict[str, tuple[Callable[[], int], int]] = {
        "errors()": (lambda: sum(group.count for group in sync.errors()[:3]), failed),
        "count(error_contains=)": (partial(count, error_contains="DECLINED"), (failed + 1) // 3),
        "count(name=, state=)": (partial(count, name=NAMES[0], state="failed"), failed // 5),
        "count(failing=True)": (partial(count, failing=True), failed),
        "page(error=)": (lambda: len(sync.page(error=message(1)).jobs), 50),
        'page(order="due")': (lambda: len(sync.page(order="due").jobs), 50),
    }
    for n in range(3):
        label = f"count(error=), {message(n).partition(':')[0]}"
        found[label] = partial(count, error=message(n)), len(range(n, failed, 3))
    return found


def seconds(label: str, call: Callable[[], int], right: int) -> float:
    started = time.perf_counter()
    if (answer := call()) != right:
        sys.exit(f"{label} gave {answer:,}, not {right:,}.")
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.errors", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="rounded down to 10,000s")
    count = max(parser.parse_args().jobs // 10_000, 1) * 10_000
    logging.getLogger("scheduler").setLevel(logging.ERROR)
    slow = []
    with server("standalone") as url, pymongo.MongoClient(url) as client:
        app = fresh_app(url, operation_timeout=60)
        fill(app, client[app.settings.database_name], count)
        print(f"MongoDB {client.server_info()['version']}, {count:,} jobs, {RUNS} runs")
        print(f"{'':<34}{'median ms':>12}{'most ms':>12}")
        for label, (call, right) in calls(app, count // 10).items():
            times = [seconds(label, call, right) for _ in range(RUNS)]
            print(f"{label:<34}{median(times) * 1000:>12.0f}{max(times) * 1000:>12.0f}")
            slow += [label] if median(times) > MOST_SECONDS else []
        app.sync.close()
    if slow:
        sys.exit(f"These are too slow: {', '.join(slow)}")


if __name__ == "__main__":
    main()
