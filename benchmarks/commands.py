"""Times each command on a small and a large collection, and counts what MongoDB reads for it."""

import argparse
import asyncio
import logging
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from typing import Any

from bson import ObjectId
from pymongo import MongoClient
from pymongo.database import Database

from benchmarks.servers import fresh_app, server
from scheduler import Scheduler
from tests.support.profiler import profiled

COMMANDS = (
    "--version",
    "now job-0",
    "schedule 'in 1 hour' job-0",
    "every '1 hour' tick",
    "list",
    "list --after-id {near_end}",
    "list --state failed",
    "list --state failed --after-id {failed_near_end}",
    "list job-1 --json",
    "list --failing",
    "list --recurring",
    "list --key absent",
    """list --data '{{"n": -1}}'""",
    "show {queued}",
    "show job-1",
    "stats",
    "stats --unfinished",
    "workers",
    "check",
    "disable {queued}",
    "enable {queued}",
    "reschedule 'in 1 hour' {queued}",
    "cancel {queued}",
    "retry {queued}",
    "trigger tick",
    "pause job-1",
    "resume job-1",
    "remove {queued}",
    "retry job-1 --state failed",
    "remove job-2 --state failed --yes",
)


async def _one_of_each(app: Scheduler) -> None:
    app.job("job-0")(lambda n: 1 / n)
    await app.push("job-0", [{"n": 1}, {"n": 0}])
    async with app.worker() as worker:
        await worker.drain()
    await app.now("job-0", {"n": 1})
    await app.close()


def fill(app: Scheduler, db: Database[Any], count: int) -> dict[str, str]:
    """Copies of real documents under 10 names: 70% succeeded, 10% failed and 20% queued."""
    asyncio.run(_one_of_each(app))
    succeeded, failed, queued = db.jobs.find().sort("_id")
    db.jobs.delete_many({})
    mix = [failed, *[succeeded] * 7, queued, queued]
    for start in range(0, count, 10_000):
        db.jobs.insert_many(
            mix[n % 10] | {"_id": ObjectId(), "name": f"job-{n // 10 % 10}", "data": {"n": n}}
            for n in range(start, min(count, start + 10_000))
        )

    def fiftieth(**query: str) -> str:
        return str(db.jobs.find(query).sort("_id").hint("_id_")[50]["_id"])

    return {
        "near_end": fiftieth(),
        "failed_near_end": fiftieth(state="failed"),
        "queued": fiftieth(state="queued"),
    }


def measure(url: str, db: Database[Any], line: str, folder: str) -> str:
    """Seconds from start to exit, milliseconds in MongoDB, and documents and keys examined."""
    settings = {"MONGO_URL": url, "DATABASE": db.name, "APP": "bare:app"}
    settings["OPERATION_TIMEOUT"] = "2 minutes"  # So that a slow call gives a figure.
    environment = os.environ | {f"SCHEDULER_{name}": value for name, value in settings.items()}
    command = [sys.executable, "-m", "scheduler", *shlex.split(line)]
    with profiled(db) as profile:
        started = time.perf_counter()
        ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if ran.returncode and "no live worker" not in ran.stdout:  # `check` rightly fails here.
        raise SystemExit(f"scheduler {line}: {ran.stderr or ran.stdout}")
    fields = ("millis", "docsExamined", "keysExamined")
    entries = list(profile.find({}, fields))
    millis, docs, keys = (sum(entry.get(field, 0) for entry in entries) for field in fields)
    return f"{seconds:>7.2f}{millis:>7,}{docs:>9,}{keys:>11,}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="in the large collection")
    parser.add_argument("--match", default="", help="only commands that match this pattern")
    logging.disable()  # One job fails on purpose.
    args = parser.parse_args()
    sizes = 1000, max(1000, args.jobs)
    with server("standalone") as url, tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "bare.py"), "w") as module:
            module.write("from scheduler import Scheduler\napp = Scheduler()\n")
        with MongoClient[Any](url) as client:
            filled = []
            for size in sizes:
                app = fresh_app(url)
                db = client[app.settings.database_name]
                filled.append((db, fill(app, db, size)))
            print(f"{'':<50}" + "".join(f"{size:>29,} jobs" for size in sizes))
            print(f"{'command':<50}" + f"{'s':>7}{'db ms':>7}{'docs':>9}{'keys':>11}" * 2)
            for line in filter(re.compile(args.match).search, COMMANDS):
                costs = (measure(url, db, line.format(**ids), folder) for db, ids in filled)
                print(f"{line:<50}{''.join(costs)}", flush=True)


if __name__ == "__main__":
    main()
