"""A script that leaves every kind of job in every state, saves `ids.json`, and is then killed."""

import asyncio
import json
import os
import signal
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from bson import json_util
from pymongo import MongoClient

from scheduler import Debounce, Retry, Scheduler
from scheduler.agenda import import_agenda
from tests.support.waiting import reaches, until
from tests.upgrade.program import ARGUMENTS, ID, MOMENT, QUOTA, SCHEDULES, define

AGENDA = Path(__file__).parents[1] / "agenda" / "fixtures" / "agenda6.json"

# The locks outlast the tests, which move the clock when they want them to expire.
app = Scheduler(lock_lifetime="10 minutes")
define(app, broken=True)
jobs = {}


async def run_jobs():
    """Leave jobs that have run, and stop the worker in order, so that it stores its history."""
    jobs["succeeded"] = await app.now("echo", {"n": 1, "at": MOMENT}, meta={"tenant": ID})
    jobs["key"] = await app.now("echo", key=7)
    jobs["unique-ended"] = await app.now("echo", unique="ended")
    jobs["failed"] = await app.now("fail", unique="failed")
    jobs["child-of-failed"] = await app.now("echo", after=[jobs["failed"]])
    jobs["retrying"] = await app.now("fail-and-retry")
    jobs["own-retry"] = await app.now("fail", retry=Retry(3, delay="1 hour"), timeout=60)
    jobs["snoozed"] = await app.now("snooze")
    jobs["schedule"] = await app.every("1 hour", "echo", key="hourly", run_now=True)
    jobs["schedule-failing"] = await app.every("1 hour", "fail", run_now=True)
    jobs["schedule-ended"] = await app.every("1 hour", "echo", key="once", run_now=True, times=1)
    await app.now("rated")
    await app.now("per_host", {"host": "a.org"})
    async with app.worker() as worker:
        await worker.drain()
    jobs["schedule-in-code"] = await app.get(name="in-code")


async def leave_running():
    """Leave jobs that hold locks, and jobs that wait for them or for a rate."""
    account = {"account": UUID(int=1)}
    for label in ["running", "cancelling", "removing", "moving", "disabling"]:
        jobs[label] = await app.now("hang")
    jobs["running-debounced"] = await app.now("hang", debounce=Debounce("k", 1, leading=True))
    jobs["running-schedule"] = await app.every("1 hour", "hang", run_now=True)
    jobs["running-in-batch"] = await app.now("hang-in-batch")
    jobs["running-alone"] = await app.now("hang-alone")
    jobs["running-for-key"] = await app.now("per_account", account)

    async def all_have_reported():
        return sum([job.progress == 50 async for job in app.jobs(state="running")]) == 10

    await until(all_have_reported)
    jobs["behind-limit"] = await app.now("hang-alone")
    jobs["behind-key"] = await app.now("per_account", account)
    jobs["behind-rate"] = await app.now("rated")
    jobs["behind-keys-rate"] = await app.now("per_host", {"host": "a.org"})
    await reaches(app, jobs["behind-key"], "waiting")
    await reaches(app, jobs["behind-keys-rate"], "waiting")

    await app.cancel(id=jobs["cancelling"].id)
    await app.remove(id=jobs["removing"].id)
    await app.reschedule("in 1 hour", id=jobs["moving"].id)
    await app.disable(id=jobs["disabling"].id)
    await app.now("hang", debounce=Debounce("k", 1, leading=True))


async def add_jobs():
    """Leave jobs that no worker has seen."""
    jobs["due"] = await app.now("echo", {"n": 2}, priority="high")
    jobs["delayed"] = await app.schedule("in 1 hour", "echo", {"n": 4})
    jobs["unique"] = await app.schedule("in 1 hour", "echo", unique=ID)
    jobs["debounced"] = await app.now("echo", {"n": 1}, debounce=Debounce("k", "1 hour"))
    parents = [jobs["succeeded"], jobs["due"], jobs["delayed"]]
    jobs["child"] = await app.now("total", after=parents)
    jobs["undefined"] = await app.now("defined-later")
    await app.pause("paused")
    jobs["paused"] = await app.now("paused")
    for edit, label in [(app.disable, "disabled"), (app.cancel, "cancelled")]:
        jobs[label] = await app.now("echo")
        jobs[f"schedule-{label}"] = await app.every("1 hour", "echo", key=label)
        await edit(id=jobs[label].id)
        await edit(id=jobs[f"schedule-{label}"].id)
    jobs["schedule-triggered"] = await app.every("1 week", "echo", key="triggered")
    await app.trigger(name="echo", key="triggered")
    for kind, (_, value) in ARGUMENTS.items():
        await app.now(f"take-{kind}", {"value": value})
    # So late a start that no tick comes by itself during the tests.
    start = datetime(app.clock.now().year + 2, 1, 1, tzinfo=UTC)
    for kind, (when, options) in SCHEDULES.items():
        await app.every(when, f"tick-{kind}", start=start, **options)


async def import_jobs():
    db = MongoClient(app.settings.mongo_url.get_secret_value())[app.settings.database_name]
    db.agendaJobs.insert_many(json_util.loads(AGENDA.read_text())["jobs"])
    await import_agenda(
        app, rename={"due": "imported", "failed": "imported"}, timezone="America/New_York"
    )


async def leave_tasks():
    """Leave a task in each state, and return the one that must stay taken."""
    tasks = app.tasks("crawl", attempts=1)
    ids = ["finished", "failed", "taken", "pending"]
    await tasks.add_many((id, {"n": n}) for n, id in enumerate(ids))
    await (await tasks.take()).finish("stored")
    await (await tasks.take()).fail("No answer")
    return await tasks.take()


async def main():
    await run_jobs()
    await add_jobs()
    await import_jobs()
    await app.throttle("crm", QUOTA)
    _taken = await leave_tasks()
    async with app.worker(["hang*", "per_*", "rated"]), app.lock("report"):
        await leave_running()
        Path("ids.json").write_text(json.dumps({label: job.id for label, job in jobs.items()}))
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    asyncio.run(main())
