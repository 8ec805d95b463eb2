import asyncio
from datetime import timedelta

import bson
import pytest
from bson import ObjectId

from scheduler import Refused, Unavailable
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Report, Succeeded
from scheduler.store.mongo.connections import Connections
from scheduler.store.release import Completion, plan_for
from scheduler.worker.telemetry.run_stats import RunStats
from tests.support.faults import failing
from tests.support.profiler import profiled
from tests.worker.test_outages import faulty


@pytest.fixture
async def faulty_store(make_app, replica_set):
    app = make_app(faulty(replica_set))
    connections = Connections(app.settings, app.clock)
    yield await connections.store(blocking=False)
    await connections.close(blocking=False)


@pytest.fixture
def run_stats(faulty_store):
    return RunStats(faulty_store)


def success(at, name="work", took=0, late=0):
    started_at = at - timedelta(seconds=took)
    due_at = started_at - timedelta(seconds=late)
    job = LockedJob(ObjectId(), name, ObjectId(), due_at, due_at)
    return plan_for(Completion(job, Report(Succeeded(), started_at, at), None), at)


def timings(report):
    seconds = report.to_dict()
    return [seconds[f"{what}_p{n}"] for what in ("run_time", "lateness") for n in (50, 95)]


def about(*seconds):
    return pytest.approx(list(seconds), rel=0.045)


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


async def test_timings_add_up_across_workers_and_minutes_for_each_name(app, faulty_store):
    workers, minutes = [RunStats(faulty_store) for _ in range(8)], last_minutes(app, 3)
    for n in range(1, 101):
        workers[n % 8].released(success(minutes[n % 3], "a.b:$c", took=n, late=n / 10))
        workers[n % 8].released(success(minutes[0], "quick", took=0.02))
    workers[0].released(success(minutes[0] - timedelta(hours=1), "quick", took=9))
    await asyncio.gather(*(worker.save() for worker in workers))
    await app.push("a.b:$c", [{}])
    assert timings((await app.stats())["a.b:$c"]) == about(50, 95, 5, 9.5)
    quick = [one for one in await app.history("10 minutes", name="quick") if one.succeeded]
    assert [(one.start, one.succeeded) for one in quick] == [(minutes[0], 100)]
    assert timings(quick[0]) == about(0.02, 0.02, 0, 0)
    assert sum(one.succeeded for one in await app.history("7 days", "1 day")) == 201
    assert timings((await app.history(name="unknown"))[0]) == [None] * 4


async def test_stats_time_the_last_hour_of_any_number_of_names(app, db, run_stats):
    (minute,), names = last_minutes(app, 1), [f"name{n}" for n in range(1200)]
    for name in names:
        run_stats.released(success(minute, name, took=2))
        run_stats.released(success(minute - timedelta(hours=1), name, took=60))
    await run_stats.save()
    await app.now("work")
    db.jobs_definitions.insert_many({"_id": name, "succeededAt": minute} for name in names)
    stats = await app.stats()
    assert all(timings(stats[name]) == about(2, 2, 0, 0) for name in names)
    assert max(len(bson.encode(row)) for row in db.jobs_history.find()) < 200


async def test_a_save_whose_reply_was_lost_counts_nothing_twice(app, mongo, run_stats):
    (minute,) = last_minutes(app, 1)
    lost = {"code": 64, "errmsg": "waiting for replication timed out"}
    for _ in range(2):
        run_stats.released(success(minute, took=1))
        with (
            failing(mongo, ["update"], {"times": 1}, writeConcernError=lost),
            pytest.raises(Unavailable),
        ):
            await run_stats.save()
        for _ in range(2):
            run_stats.released(success(minute, took=10))
        await run_stats.save()
    run_stats.released(success(minute, took=1))
    await run_stats.save()
    for name in (None, "work"):
        (tally,) = [one for one in await app.history(name=name) if one.succeeded]
        assert (tally.succeeded, timings(tally)) == (7, about(10, 10, 0, 0))


async def test_the_writes_of_a_save_do_not_grow_with_the_runs(app, db, run_stats):
    (minute,) = last_minutes(app, 1)
    for n in range(1000):
        run_stats.released(success(minute, took=n))
    with profiled(db) as profile:
        await run_stats.save()
    assert profile.count_documents({"op": "update", "ns": db.jobs_history.full_name}) == 2


async def test_a_worker_whose_saves_are_refused_keeps_only_an_hour(app, mongo, run_stats):
    with failing(mongo, ["update"], "alwaysOn", errorCode=13):
        for minute in last_minutes(app, 90):
            run_stats.released(success(minute))
            with pytest.raises(Refused):
                await run_stats.save()
    await run_stats.save()
    assert sum(one.succeeded for one in await app.history("2 hours")) == 1 + 60
