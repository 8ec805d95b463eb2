"""Whatever happens to a waiting workflow or to the jobs that it joins, it is not stranded."""

from datetime import timedelta

import pytest

from scheduler import current_job
from tests.support.waiting import drain


@pytest.fixture
def joiner(app):
    @app.job
    async def joiner(ids: list[str]):
        return [job.state for job in await current_job().join(ids)]

    return joiner


@pytest.fixture
def charges():
    return []


@pytest.fixture
def tick(charges):
    async def tick():
        await current_job().step("charge", lambda: charges.append(1))
        await current_job().wait_for("go")

    return tick


async def advance(app, **later):
    app.clock.advance(timedelta(**later))
    await drain(app)


def records(db):
    (name,) = [name for name in db.list_collection_names() if name.endswith("steps")]
    return db[name].count_documents({})


async def test_a_join_outlasts_cancel_retry_and_remove_and_shows_its_progress(app, joiner):
    ids = await app.push("elsewhere", [{}] * 4)
    job = await joiner.now(ids)
    await drain(app)
    await app.cancel(id=ids[3])
    await app.remove(id=ids[2])
    assert (await app.page(id=job.id, brief=True)).jobs[0].progress == 50
    await app.retry(id=ids[3])
    await app.cancel(id=ids[0])
    await app.cancel(id=ids[1])
    await advance(app, days=100)
    assert ((await app.get(job)).progress, await app.count(name="elsewhere")) == (75, 3)
    await app.disable(id=job.id)
    await app.cancel(id=ids[3])
    await app.enable(id=job.id)
    await drain(app)
    assert await app.result(job, timeout=0) == ["cancelled"] * 4


async def test_a_workflow_that_joins_can_be_a_child_and_a_parent(app, joiner):
    plain = app.job("plain")(lambda: None)
    parent, joined = await plain.now(), await app.now("elsewhere")
    job = await joiner.options(after=parent).now([joined.id])
    child = await plain.options(after=job).now()
    await drain(app)
    assert [one.id async for one in app.parents(job)] == [parent.id]
    await app.remove(id=parent.id)
    await app.cancel(id=job.id)
    await app.retry(id=job.id)
    await drain(app)
    assert [(await app.get(one)).state for one in (job, child)] == ["waiting"] * 2
    await app.cancel(id=joined.id)
    await drain(app)
    assert (await app.get(child)).state == "succeeded"


async def test_a_replay_that_joins_more_jobs_is_woken_by_those(app):
    ids = await app.push("elsewhere", [{}])

    @app.job
    async def changed():
        await current_job().join(ids)

    job = await changed.now()
    await drain(app)
    ids += await app.push("elsewhere", [{}])
    await app.cancel(id=ids[0])
    await drain(app)
    await app.cancel(id=ids[1])
    await drain(app)
    assert (await app.get(job)).state == "succeeded"


async def test_records_stay_and_go_with_their_job(app, db, tick):
    expiring = await app.job("expiring")(tick).now()
    forever = await app.job("forever", keep="forever")(tick).now()
    await drain(app)
    await app.cancel(state="waiting")
    assert records(db) == 4
    await advance(app, days=100)
    assert (await app.retry(id=expiring.id), await app.get(expiring), records(db)) == (0, None, 2)
    await app.remove(id=forever.id)
    assert (await app.count(), records(db)) == (0, 0)


async def test_a_waiting_schedule_goes_on_after_it_is_changed_and_triggered(app, tick, charges):
    definition = app.job(tick)
    job = await definition.every("1 hour")
    await advance(app, hours=1)
    await definition.every("1 day")
    await app.trigger(id=job.id)
    await drain(app)
    assert len(charges) == 1
    for _ in range(2):
        await app.signal("go", id=job.id)
        await drain(app)
    assert (len(charges), (await app.get(job)).state) == (2, "queued")


async def test_a_schedule_that_is_removed_and_declared_in_one_transaction_stays(app, mongo, tick):
    job = await app.job(tick).every("1 hour")
    await advance(app, hours=1)
    with mongo.start_session() as session, session.start_transaction():
        app.sync.remove(id=job.id, session=session)
        app.sync.every("1 hour", "tick", session=session)
    await drain(app)
    assert (await app.get(name="tick")).state == "queued"


async def test_a_waiting_schedule_that_a_deploy_retires_repeats_no_step(make_app, tick, charges):
    app, without = make_app(), make_app()
    app.job(every="1 hour")(tick)
    without.job(tick)
    await drain(app)
    await advance(app, hours=1)
    await advance(without, hours=1, minutes=10)
    await advance(app, minutes=20)
    await app.signal("go", name="tick")
    await drain(app)
    assert ((await app.get(name="tick")).state, len(charges)) == ("queued", 1)
