import asyncio
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report, Succeeded
from scheduler.store.mongo.connections import Connections
from scheduler.store.release import Completion, plan_for
from scheduler.worker.telemetry.run_stats import RunStats


@pytest.fixture
async def run_stats(app):
    connections = Connections(app.settings, app.clock)
    yield RunStats(await connections.store(blocking=False))
    await connections.close(blocking=False)


def success(at):
    job = LockedJob(ObjectId(), "work", ObjectId(), at, at)
    return plan_for(Completion(job, Report(Succeeded(), at, at), None), at)


def last_minutes(app, count):
    now = app.clock.now().replace(second=0, microsecond=0)
    return [now - timedelta(minutes=count - n) for n in range(count)]


async def save_while_a_run_ends(run_stats, at):
    saving = asyncio.create_task(run_stats.save())
    await asyncio.sleep(0)
    run_stats.released(success(at))
    await saving


async def test_under_steady_load_a_past_minute_is_not_saved_again(app, db, run_stats):
    minutes = last_minutes(app, 5)
    for minute in minutes:
        run_stats.released(success(minute))
        await save_while_a_run_ends(run_stats, minute)
    db.jobs_history.delete_many({})
    await save_while_a_run_ends(run_stats, minutes[-1])
    assert db.jobs_history.distinct("expiresAt") == [minutes[-1] + timedelta(days=7)]


async def test_runs_that_are_counted_late_or_during_a_save_are_each_counted_once(app, run_stats):
    first, second = last_minutes(app, 2)
    for minute in (first, second, second, first, second):
        run_stats.released(success(minute))
        await save_while_a_run_ends(run_stats, minute)
    await run_stats.save()
    history = await app.history("10 minutes", "1 minute")
    assert [tally.succeeded for tally in history if tally.succeeded] == [4, 6]
