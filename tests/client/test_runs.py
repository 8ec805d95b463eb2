"""The history of a schedule's runs."""

import json
from contextlib import AsyncExitStack
from datetime import timedelta
from itertools import count

import pytest

from scheduler import InvalidArguments, Retry, current_job
from scheduler.blocking import run_blocking
from scheduler.store import runs
from scheduler.worker.telemetry.metrics import Metrics
from scheduler.worker.telemetry.status import Status
from tests.support.faults import failing
from tests.support.profiler import profiled
from tests.support.waiting import drain, until
from tests.worker.telemetry.test_lost_locks import expire_locks
from tests.worker.test_outages import faulty

HOUR = timedelta(hours=1)


def counter(*apps):
    """Defines `tick`, whose runs return 1, 2, 3 and so on."""
    numbers = count(1)

    async def tick():
        return next(numbers)

    for app in apps:
        app.job("tick")(tick)


async def ticks(app, number):
    async with app.worker() as worker:
        for _ in range(number):
            app.clock.advance(HOUR)
            await worker.drain()


async def results(app, **which):
    return [run.result for run in await app.runs("tick", **which)]


async def test_every_run_is_kept_with_its_result_also_after_the_schedule_is_removed(app):
    counter(app)
    job = await app.every("1 hour", "tick")
    await ticks(app, 15)
    assert await results(app) == list(range(15, 0, -1))
    await app.remove(id=job)
    first = app.sync.runs("tick")[-1]
    assert (first.result, first.scheduled_at, first.key) == (1, job.next_run_at, None)
    assert json.loads(json.dumps(first.to_dict()))["duration"] == first.duration.total_seconds()


async def test_retried_lost_and_extra_runs_are_kept(app, db):
    @app.job(retry=Retry(attempts=2, delay=0))
    async def tick():
        current_job().log("trying")
        if current_job().attempt == 1:
            raise ValueError("not yet")

    job = await app.every("1 hour", "tick")
    await ticks(app, 1)
    await app.trigger(id=job)
    app.clock.advance(HOUR / 2)
    expire_locks(app, db)
    async with app.worker():
        await until(lambda: db.jobs_runs.count_documents({}) == 5)
    outcomes = [run.outcome for run in reversed(await app.runs("tick"))]
    assert outcomes == ["failed", "succeeded", "lost", "failed", "succeeded"]
    failed, _ = await app.runs("tick", outcome="failed")
    assert (failed.error, failed.logs) == ("ValueError: not yet", ("trying",))
    assert "raise ValueError" in failed.traceback


async def test_a_run_during_which_its_schedule_is_removed_is_kept(app):
    @app.job
    async def tick():
        await app.remove(id=current_job().id)

    await app.every("1 hour", "tick")
    await ticks(app, 1)
    assert (await app.count(name="tick"), len(await app.runs("tick"))) == (0, 1)


async def test_runs_are_selected_by_time(app):
    counter(app)
    await app.every("1 hour", "tick")
    await ticks(app, 14)
    started = {run.result: run.started_at for run in await app.runs("tick")}
    assert await results(app, since=started[3], before=started[7]) == [6, 5, 4, 3]
    assert await results(app, before=started[12], limit=2) == [11, 10]
    for ago in ("90 minutes", 1.5 * HOUR, -1.5 * HOUR):
        assert await results(app, since=ago) == [14, 13]


async def test_pages_lose_no_run_of_keys_that_start_in_the_same_millisecond(app):
    counter(app)
    await app.every_many("1 hour", "tick", [(key, {}) for key in range(150)])
    await ticks(app, 2)
    seen = await app.runs("tick", limit=7)
    while page := await app.runs("tick", limit=7, before=seen[-1]):
        seen += page
    assert len({run.started_at for run in seen}) < 300
    assert sorted(run.result for run in seen) == list(range(1, 301))
    assert await app.runs("tick", key=149) == [run for run in seen if run.key == "149"]


@pytest.mark.parametrize("size", [16_000, 17_000, 1_000_000])
async def test_a_result_over_16_kb_is_left_out_with_the_reason(app, db, size):
    app.job("tick")(lambda: "x" * size)
    await app.every("1 hour", "tick")
    await ticks(app, 1)
    (stored,) = await app.runs("tick")
    assert stored.result == ("x" * size if size == 16_000 else None)
    assert ("over 16 kB" in (stored.error or "")) is (size > 16_000)
    db.jobs_runs.drop()
    assert await app.runs("tick") == [stored]


async def test_runs_go_after_keep_runs_and_do_not_come_back(make_app, db):
    counter(app := make_app(keep_runs="150 minutes"))
    await app.every("1 hour", "tick")
    await ticks(app, 5)
    assert await results(app) == [5, 4, 3]
    assert db.jobs_runs.index_information()["expiry"]["expireAfterSeconds"] == 0
    db.jobs_runs.delete_many({})
    await ticks(app, 1)
    assert db.jobs_runs.count_documents({}) == 3


async def test_runs_can_be_kept_forever(make_app):
    counter(app := make_app(keep_runs="forever"))
    await app.every("1 hour", "tick")
    await ticks(app, 1)
    app.clock.advance(timedelta(days=1000))
    assert await results(app) == [1]


async def test_workers_that_take_turns_keep_exactly_the_latest_runs(make_app, db, monkeypatch):
    monkeypatch.setattr(runs, "MAX_KEPT", 25)
    counter(*(apps := [make_app() for _ in range(3)]))
    await apps[0].every("1 hour", "tick")
    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(app.worker()) for app in apps]
        for turn in range(40):
            await apps[turn % 3].trigger(name="tick")
            await workers[turn % 3].drain()
    assert sorted(row["result"] for row in db.jobs_runs.find()) == list(range(16, 41))


def test_a_schedule_keeps_1000_runs_and_no_call_examines_them_all(app, db, store):
    def run(number, key="a"):
        at = app.clock.now() + HOUR * number
        entry = {"token": number, "startedAt": at, "finishedAt": at, "result": number}
        return runs.Recent(key, "tick", key, [entry | {"outcome": "succeeded"}])

    run_blocking(runs.create_indexes(store))
    run_blocking(runs.record(store, [run(0, "b"), *map(run, range(1200))], None))
    assert len(app.sync.runs("tick", "b")) == 1  # A first call also samples the collection.
    with profiled(db) as profile:
        run_blocking(runs.record(store, [run(1200), run(1, "b")], None))
        assert app.sync.runs("tick", outcome="failed") == []
        for key in (None, "a"):
            assert (
                len(app.sync.runs("tick", key, limit=2, before=app.clock.now() + 1198 * HOUR)) == 2
            )
    own = profile.find({"ns": db.jobs_runs.full_name})
    assert 0 < sum(one.get("keysExamined", 0) for one in own) < 50
    assert db.jobs_runs.count_documents({}) == 1002
    assert [one.result for one in app.sync.runs("tick", "a")] == list(range(1200, 200, -1))


@pytest.mark.parametrize("code", [13, 371], ids=["refused", "unavailable"])
async def test_a_worker_that_stores_no_history_runs_its_jobs_and_leaves_no_gap(
    make_app, app, replica_set, mongo, db, caplog, code
):
    broken = make_app(faulty(replica_set))
    counter(broken, app)
    await app.every("1 hour", "tick")
    with failing(mongo, ["insert"], "alwaysOn", errorCode=code):
        await ticks(broken, 4)
    assert db.jobs_runs.count_documents({}) == 0
    assert await results(app) == [4, None, None, None]  # From the job, which has one result.
    assert caplog.text.count("history of schedules cannot be stored") == (code == 13)
    app.clock.advance(4 * HOUR)
    await ticks(app, 12)
    assert await results(app) == [*range(16, 3, -1), None, None, None]


async def test_a_write_whose_reply_was_lost_stores_each_run_once(make_app, replica_set, mongo, db):
    counter(app := make_app(faulty(replica_set)))
    await app.every("1 hour", "tick")
    lost = {"code": 64, "errmsg": "waiting for replication timed out"}
    with failing(mongo, ["insert"], {"times": 1}, writeConcernError=lost):
        await ticks(app, 3)
    assert [row["result"] for row in db.jobs_runs.find(sort={"number": 1})] == [1, 2, 3]


async def test_a_dropped_history_gets_its_indexes_again(make_app, db):
    counter(app := make_app(process_every=0.05))
    await app.every("1 hour", "tick")
    async with app.worker():
        for number in (1, 2, 3):
            await app.trigger(name="tick")
            await until(lambda n=number: db.jobs_runs.count_documents({}) == n)
            if number == 1:
                db.jobs_runs.drop()
    assert {"expiry", "schedule", "started"} <= db.jobs_runs.index_information().keys()


async def test_another_programs_collection_gets_no_run_and_no_index(app, db):
    counter(app)
    job = await app.every("1 hour", "tick")
    db.jobs_runs.insert_one({"title": "Marathon"})
    await ticks(app, 2)
    assert (await app.get(job)).result == 2
    assert (db.jobs_runs.count_documents({}), len(db.jobs_runs.index_information())) == (1, 1)


async def test_many_schedules_share_their_writes_and_one_off_jobs_have_none(app, db):
    counter(app)
    await app.push("tick", [{}] * 300)
    await drain(app)
    assert "jobs_runs" not in db.list_collection_names()
    await app.every_many("1 hour", "tick", [(key, {}) for key in range(300)])
    with profiled(db) as profile:
        await ticks(app, 1)
    assert db.jobs_runs.count_documents({}) == 300
    assert profile.count_documents({"ns": db.jobs_runs.full_name, "op": "insert"}) < 100


async def test_a_schedule_counts_as_failing_from_its_last_attempt_until_it_succeeds(app):
    @app.job(retry=Retry(attempts=2, delay="10 minutes"))
    async def tick():
        assert not fails

    job = await app.every("1 day", "tick")
    for fails, failing_schedules in [(1, 0), (0, 0), (1, 0), (1, 1), (1, 1), (0, 0)]:  # noqa: B007
        app.clock.advance((await app.get(job)).next_run_at - app.clock.now())
        await drain(app)
        stats = await app.stats(ended=False)
        assert stats["tick"].failing_schedules == failing_schedules
        page = Metrics(Status, lambda seen=stats: seen, bytes).render().decode()
        assert f'scheduler_failing_schedules{{name="tick"}} {failing_schedules}' in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"outcome": "faild"}, 'Did you mean "failed"'),
        ({"limit": 1001}, "up to 1,000"),
        ({"limit": 0}, "limit"),
        ({"key": {"$ne": ""}}, "key"),
    ],
)
async def test_a_wrong_argument_is_refused_with_its_cause(app, arguments, cause):
    with pytest.raises(InvalidArguments, match=cause):
        await app.runs("tick", **arguments)
