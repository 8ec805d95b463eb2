import asyncio
from datetime import timedelta

import pytest

from scheduler import (
    Debounce,
    InvalidArguments,
    JobCancelled,
    JobGroup,
    Limit,
    Rate,
    Retry,
    Snooze,
    current_job,
)
from scheduler.model.job import EXPIRED
from scheduler.store import expire
from scheduler.store.mongo.index_builder import IndexBuilder
from tests.support.faults import held
from tests.support.profiler import profiled
from tests.support.waiting import drain, reaches, until

MINUTE = timedelta(minutes=1)
KINDS = {
    "default": {},
    "batch_lock": {"batch_lock": True},
    "limit": {"global_limit": 2},
    "limit per key": {"global_limit": Limit(1, per="tenant")},
    "rate": {"rate_limit": Rate(3, "1 day")},
    "fair": {"fair_by": "tenant"},
    "fair limit": {"fair_by": "tenant", "global_limit": Limit(1, per="tenant")},
}


def define(app, hold=None, **options):
    started = []

    @app.job("note", **options)
    async def note(n: int = 0, tenant: str = "a"):
        started.append(n)
        if hold:
            await hold()

    return note, started


def items(numbers):
    return [{"n": n} for n in numbers]


@pytest.fixture
def nothing_is_cancelled(monkeypatch):
    """Stands for the time in which a large backlog is still being cancelled."""

    async def no_page(*_):
        return []

    monkeypatch.setattr(expire, "cancel_page", no_page)
    return monkeypatch


async def test_a_job_not_started_in_time_is_cancelled_with_the_reason(app, make_app):
    note, started = define(app, expires="10 minutes")
    events = []
    app.on("cancelled")(lambda event: events.append((event.job.id, event.job.error)))
    late = await make_app().now("note", {"n": 1})
    shorter = await note.options(expires="1 minute").schedule("in 5 minutes", 2)
    await note.options(expires="1 hour").now(3)
    await note.schedule("in 2 minutes", 4)
    app.clock.advance(11 * MINUTE)
    await drain(app)
    assert sorted(started) == [3, 4]
    assert sorted(events) == [(late.id, EXPIRED), (shorter.id, EXPIRED)]
    job = await app.get(shorter)
    assert (job.state, job.error, job.options) == ("cancelled", EXPIRED, {"expires": 60})
    assert (job.attempt, job.runs, job.started_at) == (0, (), None)
    assert await app.errors() == []
    with pytest.raises(JobCancelled, match="It expired"):
        await app.result(late)


@pytest.mark.parametrize("kind", KINDS)
async def test_expired_jobs_hold_up_no_live_one_and_use_no_lock_or_rate(
    app, db, kind, nothing_is_cancelled
):
    note, started = define(app, expires="10 minutes", **KINDS[kind])
    await note.push(items(range(10, 80)))
    await note.options(expires="1 minute").push(items(range(80, 150)))
    app.clock.advance(11 * MINUTE)
    await note.push(items(range(3)))
    async with app.worker() as worker:
        await until(lambda: len(started) == 3)
        assert db.jobs.count_documents({"lastRunAt": {"$exists": True}}) == 3
        nothing_is_cancelled.undo()
        await worker.drain()
    assert sorted(started) == [0, 1, 2]
    assert await app.count(state="cancelled") == 140


async def test_a_tenant_with_expired_jobs_keeps_its_turns(app, db, nothing_is_cancelled):
    note, started = define(app, expires="10 minutes", fair_by="tenant", concurrency=1)
    async with app.worker():
        await note.now()
        await until(lambda: any(name.startswith("fair") for name in db.jobs.index_information()))
        await until(lambda: started)
    await note.push([{"n": -2, "tenant": "b"}] * 20)
    app.clock.advance(11 * MINUTE)
    await note.push([{"n": 1}] * 150 + [{"n": -1, "tenant": "b"}] * 2)
    async with app.worker():
        await until(lambda: started.count(-1) == 2)
    assert started.count(1) < 50
    assert db.jobs.count_documents({"data.n": -2, "lastRunAt": {"$exists": True}}) == 0


async def test_a_backlog_is_cancelled_with_one_write_a_page(app, db, monkeypatch):
    monkeypatch.setattr(expire, "PAGE", 100)
    note, _ = define(app, expires="1 minute")
    await note.push(items(range(300)))
    app.clock.advance(2 * MINUTE)
    with profiled(db) as profile:
        await drain(app)
    writes = profile.find({"ns": db.jobs.full_name, "nModified": {"$gt": 0}})
    assert [write["nModified"] for write in writes] == [100] * 3
    assert db.jobs.count_documents({"state": "cancelled", "expiresAt": {"$exists": True}}) == 300


async def test_a_name_without_expires_gets_no_field_filter_or_search(app, db):
    note, _ = define(app)
    job = await note.now()
    with profiled(db) as profile:
        async with app.worker():
            await reaches(app, job, "succeeded")
    finds = [str(one["command"]) for one in profile.find({"command.find": "jobs"})]
    assert any("'lock'" in find for find in finds)
    assert not any("'expires'" in find for find in finds)
    assert "expires" not in db.jobs.find_one()


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("kind", ["default", "batch_lock"])
async def test_a_job_that_expires_after_it_was_read_or_prefetched_does_not_start(app, kind, own):
    async def pass_time():
        if len(started) == 60:
            app.clock.advance(timedelta(seconds=11))

    expires = {"expires": "10 seconds"}
    note, started = define(app, pass_time, concurrency=1, **KINDS[kind], **({} if own else expires))
    await note.options(**(expires if own else {})).push(items(range(100)))
    await drain(app)
    assert (len(started), await app.count(state="cancelled")) == (60, 40)


@pytest.mark.parametrize("own", [False, True])
async def test_a_job_blocked_behind_its_key_expires(make_app, own):
    app, free, expires = make_app(process_every=0.05), asyncio.Event(), {"expires": "5 seconds"}
    options = {"global_limit": Limit(1, per="tenant"), **({} if own else expires)}
    note, started = define(app, free.wait, **options)
    first, blocked = [await note.options(**(expires if own else {})).now(n) for n in (1, 2)]
    async with app.worker():
        await reaches(app, blocked, "waiting")
        await until(lambda: started)
        app.clock.advance(timedelta(seconds=6))
        await reaches(app, blocked, "cancelled")
        free.set()
        await reaches(app, first, "succeeded")
    assert started == [1]


async def test_the_jobs_of_a_paused_name_expire_and_free_their_keys(app):
    note, _ = define(app, expires="1 minute")
    await app.pause("note")
    job = await note.options(unique="k").now()
    app.clock.advance(2 * MINUTE)
    async with app.worker():
        await reaches(app, job, "cancelled")
    assert (await note.options(unique="k").now()).created


@pytest.mark.parametrize("where", ["call", "definition", "published definition"])
@pytest.mark.parametrize("how", [{"unique": "k"}, {"debounce": Debounce("k", 1, leading=True)}])
async def test_a_call_is_not_lost_with_an_expired_job_that_has_its_key(app, make_app, where, how):
    own = {"expires": "1 minute"} if where == "call" else {}
    _, started = define(app, **({} if own else {"expires": "1 minute"}))
    await drain(app)
    caller = make_app() if where == "published definition" else app
    old = await caller.now("note", {"n": 1}, **how, **own)
    assert not (await caller.now("note", {"n": 1}, **how, **own)).created
    for clock in {app.clock, caller.clock}:
        clock.advance(2 * MINUTE)
    await caller.now("note", {"n": 2}, **how, **own)
    await drain(app)
    assert (started, (await app.get(old)).error) == ([2], EXPIRED)


async def test_a_restarted_job_counts_afresh(app):
    async def stop_once():
        if len(started) == 1:
            await current_job().step("first", lambda: None)
            raise Snooze("1 minute")

    note, started = define(app, stop_once, expires="1 minute")
    job = await note.now(1)
    await drain(app)
    app.clock.advance(60 * MINUTE)
    assert await app.update({"data": {"n": 2}}, id=job.id, restart=True) == 1
    await drain(app)
    assert started == [1, 2]


async def test_a_job_in_an_open_transaction_keeps_no_other_from_expiring(app, db):
    note, _ = define(app, expires="1 minute")
    first, second = await note.now(1), await note.now(2)
    app.clock.advance(2 * MINUTE)
    with held(db, {"data.n": 1}):
        async with app.worker():
            await reaches(app, second, "cancelled")
    await drain(app)
    assert (await app.get(first)).error == EXPIRED


async def test_a_bulk_handler_gets_only_live_items(app):
    calls = []

    @app.bulk(size=10, expires="10 minutes")
    async def index(pages: list[int]):
        calls.append(pages)

    await index.push(range(10, 25))
    await index.options(expires="1 hour").now(1)
    app.clock.advance(11 * MINUTE)
    await index.now(2)
    await drain(app)
    assert (calls, await app.count(state="cancelled")) == ([[1, 2]], 15)


async def test_a_bulk_call_that_waits_at_a_gate_loses_only_its_expired_items(app):
    calls = []

    @app.bulk(size=10)
    async def index(pages: list[int]):
        calls.append(pages)

    async def pass_time(_):
        app.clock.advance(timedelta(seconds=6))

    async with app.worker() as worker:
        worker._launcher.executor.gates.insert(0, pass_time)
        await app.pause("index")
        late = await index.options(expires="5 seconds").now(1)
        await index.now(2)
        await app.resume("index")
        await worker.drain()
    assert (calls, (await app.get(late)).error) == ([[2]], EXPIRED)


async def test_a_child_counts_from_when_it_is_queued(app):
    note, started = define(app)
    parent = await note.schedule("in 1 hour", 1)
    await note.options(after=parent, expires="1 minute").now(2)
    app.clock.advance(30 * MINUTE)
    await drain(app)
    app.clock.advance(60 * MINUTE)
    await drain(app)
    assert started == [1, 2]


async def test_an_expired_parent_ends_its_children_as_a_cancel_does(app):
    note, started = define(app)
    parent = await note.options(expires="1 minute").now(1)
    child = await note.options(after=parent).now(2)
    await note.options(after=parent, run_if="ended").now(3)
    app.clock.advance(2 * MINUTE)
    await drain(app)
    child = await app.get(child)
    assert (started, child.state) == ([3], "failed")
    assert "was cancelled" in child.error


@pytest.mark.parametrize("how", ["retry", "snooze", "sleep"])
async def test_it_applies_only_before_the_first_start(app, how):
    async def stop_once():
        if how == "sleep":
            await current_job().sleep("1 minute")
        elif len(started) == 1:
            raise Snooze("1 minute") if how == "snooze" else ValueError()

    note, started = define(app, stop_once, expires="1 minute", retry=Retry(2, delay="1 minute"))
    job = await note.now()
    await drain(app)
    app.clock.advance(60 * MINUTE)
    await drain(app)
    assert (len(started), (await app.get(job)).state) == (2, "succeeded")


async def test_an_expired_job_runs_after_retry_however_late_and_a_rerun_counts_afresh(app):
    note, started = define(app, expires="1 minute")
    job = await note.now()
    app.clock.advance(2 * MINUTE)
    await drain(app)
    assert await app.retry(id=job.id) == 1
    assert (await app.get(job)).error is None
    app.clock.advance(2 * MINUTE)
    await drain(app)
    assert await app.rerun(id=job.id) == 1
    await drain(app)
    assert (len(started), (await app.get(job)).state) == (2, "succeeded")


async def test_reschedule_update_and_replace_move_the_deadline(app):
    note, started = define(app)
    brief = note.options(expires="1 minute")
    moved, updated, _ = await brief.now(1), await brief.now(2), await brief.options(key="k").now(0)
    await app.reschedule("in 5 minutes", id=moved.id)
    await app.update({"expires": None}, id=updated.id)
    await note.options(key="k", replace=True).now(3)
    app.clock.advance(5.5 * MINUTE)
    await drain(app)
    assert sorted(started) == [1, 2, 3]


@pytest.mark.parametrize("own", [False, True])
async def test_a_late_tick_is_dropped_and_the_schedule_goes_on(app, own):
    expires = {"expires": "5 minutes"}
    note, started = define(app, **({} if own else expires))
    job = await note.options(**(expires if own else {})).every("1 hour")
    app.clock.advance(70 * MINUTE)
    await drain(app)
    after = await app.get(job)
    assert (started, after.state, after.next_run_at) == (
        [],
        "queued",
        job.next_run_at + 60 * MINUTE,
    )
    app.clock.advance(112 * MINUTE)  # The latest of two missed ticks is in time.
    await drain(app)
    assert started == [0]


async def test_a_group_gives_its_jobs_expires(app):
    group = JobGroup(expires="1 minute")
    note, _ = define(group)
    app.include(group)
    job = await note.now()
    app.clock.advance(2 * MINUTE)
    await drain(app)
    assert (await app.get(job)).error == EXPIRED


async def test_an_expires_in_which_no_job_could_start_is_refused(app):
    with pytest.raises(InvalidArguments, match="expires must be longer than zero"):
        define(app, expires=0)
    with pytest.raises(InvalidArguments, match="expires must be longer than zero"):
        await app.now("note", expires=0)
    with pytest.raises(InvalidArguments, match="longer than wait"):

        @app.bulk(size=2, wait=5, expires=5)
        async def index(pages: list[int]): ...


async def test_while_its_index_is_being_built_live_jobs_start_and_expired_ones_do_not(
    app, monkeypatch
):
    monkeypatch.setattr(IndexBuilder, "built", False)
    note, started = define(app, concurrency=1)
    late = await note.options(expires="1 minute").now(1)
    app.clock.advance(2 * MINUTE)
    live = await note.now(2)
    async with app.worker() as worker:
        await reaches(app, live, "succeeded")
        await reaches(app, late, "queued")
        monkeypatch.undo()
        await worker.drain()
    assert (started, (await app.get(late)).error) == ([2], EXPIRED)


async def test_a_job_is_not_locked_in_its_last_moment(app, db):
    note, _ = define(app, expires="1 minute")
    await app.pause("note")
    job = await note.now()
    async with app.worker() as worker:
        await worker.drain()
        store, at = worker._launcher.store, job.next_run_at + MINUTE
        for left, chosen in ((2, 1), (0.5, 0)):
            live = store.expiring.live(["note"], at - timedelta(0, left), timedelta(seconds=1))
            assert db.jobs.count_documents(live) == chosen
