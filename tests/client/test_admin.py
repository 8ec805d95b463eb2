import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from bson import ObjectId
from pydantic import BaseModel

from scheduler import InvalidArguments, Limit, Scheduler
from scheduler.store import listing
from tests.store.test_plans import examining
from tests.support.waiting import drain, reaches, until


async def test_history_counts_runs_in_their_minutes_across_workers(app):
    app.job("divide")(lambda n: 1 / n)
    for numbers in ([1, 2, 0], [1]):
        app.clock.advance(timedelta(minutes=20))
        await app.push("divide", [{"n": n} for n in numbers])
        await drain(app)
    tallies = await app.history("1 hour", "10 minutes")
    assert len(tallies) == 6
    assert [sum(t.succeeded for t in half) for half in (tallies[:4], tallies[4:])] == [2, 1]
    assert sum(tally.failed for tally in tallies) == 1
    stats = (await app.stats(ended=False))["divide"]
    assert (stats.succeeded, stats.last_success_at > tallies[4].start) == (0, True)
    with pytest.raises(InvalidArguments, match="7 days"):
        await app.history("30 days")


async def test_explain_names_what_holds_a_job(make_app):
    app = make_app(lock_lifetime=1)

    @app.job(global_limit=Limit(1, per="key"))
    async def held(key: int = 0):
        await asyncio.Event().wait()

    later = await held.schedule("in 1 hour")
    async with app.worker() as worker:
        first, second = await held.now(), await held.now()
        await reaches(app, second, "waiting")
        child = await held.options(after=later).now()
        assert await app.explain(first) == await app.explain(ObjectId()) == []
        assert "1 at once per key" in str(await app.explain(second))
        assert "is due at" in str(await app.explain(later))
        await app.pause("held")
        await app.disable(id=child.id)
        assert len(await app.explain(child)) == 3
        await until(lambda: [(w.id, w.running) for w in app.sync.workers()] == [(worker.id, 1)])


async def test_check_names_orphans_and_missing_indexes_but_no_task_list(app, db):
    async def errors():
        return [finding.message for finding in await app.check() if finding.level == "error"]

    app.job("known")(lambda: None)
    assert (await errors(), db.list_collection_names()) == ([], [])
    await app.tasks("list").add("a")
    await app.now("orphan")
    async with app.worker():
        await until(app.workers)
        assert await errors() == ['"orphan" has due jobs, and no live worker runs it.']
    db.jobs.drop_index("failing")
    assert "Missing: failing" in (await errors())[0]


async def test_check_reports_a_server_that_is_down(own_mongod):
    own_mongod.kill()
    finding = (await Scheduler(own_mongod.url, operation_timeout=0.2).check())[-1]
    assert (finding.level, finding.topic) == ("error", "connection")


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("selection", [{}, {"data": {"rare": True}}, {"state": "queued"}])
async def test_pages_cover_the_selection_and_each_reads_a_bounded_part(
    app, db, monkeypatch, newest_first, selection
):
    monkeypatch.setattr(listing, "MAX_SCAN", 25)
    await app.push("a", [{"rare": n % 40 < 10} for n in range(100)])
    found, after = [], None
    with examining(db, 55):
        while True:
            page = await app.page(limit=7, after_id=after, newest_first=newest_first, **selection)
            found += page.jobs
            if (after := page.next_id) is None:
                break
    assert found == [job async for job in app.jobs(newest_first=newest_first, **selection)]


async def test_schedules_and_failing_jobs_are_found_by_index(app, db):
    app.job("divide")(lambda n: 1 / n)
    failed = await app.now("divide", {"n": 0})
    await drain(app)
    await app.push("divide", [{"n": 1}] * 200)
    schedule = await app.every("1 day", "divide", {"n": 1})
    with examining(db, 10):
        assert [job.id async for job in app.jobs(failing=True)] == [failed.id]
        assert (await app.page(recurring=True)).jobs == [schedule]


async def test_a_brief_page_leaves_out_only_large_data(app):
    await app.push("a", [{"text": "x"}, {"text": "x" * 3000}])
    assert [job.data for job in (await app.page(brief=True)).jobs] == [{"text": "x"}, {}]


async def test_an_object_id_may_come_as_text_as_it_does_in_json(app):
    class Order(BaseModel, arbitrary_types_allowed=True):
        items: list[ObjectId]
        note: str

    @app.job
    def ship(user: ObjectId | None, order: Order):
        return [type(value).__name__ for value in (user, order.items[0], order.note)]

    text = str(ObjectId())
    job = await app.now("ship", {"user": text, "order": {"items": [text], "note": text}})
    await drain(app)
    assert await app.result(job) == ["ObjectId", "ObjectId", "str"]
    with pytest.raises(InvalidArguments, match="user"):
        await app.now("ship", {"user": "nonsense", "order": {"items": [], "note": ""}})


async def test_later_runs_follow_bounds_skipped_days_and_spread(app):
    friday = datetime(2100, 1, 1, tzinfo=UTC)
    options = {"start": friday, "skip_days": ["saturday", "sunday"], "spread": "1 hour"}
    bounded = await app.every("day at 9am", "digest", key="a", times=3, **options)
    endless = await app.every("day at 9am", "digest", key="b", **options)
    cancelled, once = await app.every("1 day", "digest"), await app.now("digest")
    await app.cancel(id=cancelled.id)

    def days(job, *numbers):
        return [job.next_run_at + timedelta(number) for number in numbers]

    assert await app.later_runs([bounded, endless, cancelled, once]) == {
        bounded.id: days(bounded, 3, 4),
        endless.id: days(endless, 3, 4, 5),
        cancelled.id: [],
        once.id: [],
    }
    await app.trigger(id=endless.id)
    assert app.sync.later_runs([endless.id], 2) == {endless.id: days(endless, 0, 3)}


async def test_later_runs_count_from_a_next_run_that_was_moved(app):
    job = await app.every("0 * * * *", "digest", start=datetime(2100, 1, 1, tzinfo=UTC))
    await app.reschedule(job.next_run_at + timedelta(hours=9.5), id=job.id)
    later = [job.next_run_at + timedelta(hours=hours) for hours in (10, 11)]
    assert await app.later_runs([job], 2) == {job.id: later}
    with pytest.raises(InvalidArguments, match="up to 1,000 runs"):
        await app.later_runs([job, job], 501)


async def test_a_tick_that_will_be_dropped_uses_up_none_of_the_later_runs(app):
    job = await app.every("1 hour", "digest", times=2, missed="skip")
    app.clock.advance(timedelta(minutes=90))
    later = [job.next_run_at + timedelta(hours=hours) for hours in (1, 2)]
    assert await app.later_runs([job]) == {job.id: later}
