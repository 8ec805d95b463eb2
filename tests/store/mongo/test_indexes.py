"""Indexes that are missing from a collection that already holds jobs."""

import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import Refused, Unavailable
from scheduler.store.mongo.indexes import JOB_INDEXES
from tests.support.faults import fail_point
from tests.support.waiting import drain, reaches, until

ALL = {"_id_", *(index.document["name"] for index in JOB_INDEXES)}


def long_builds(mongo):
    return fail_point(mongo, "hangAfterStartingIndexBuildUnlocked")


async def index_finding(app):
    return next(finding for finding in await app.check() if finding.topic == "indexes")


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_long_build_outlasts_the_timeout_while_plain_jobs_are_added(
    make_app, db, mongo, caplog, blocking
):
    await make_app().now("work")
    db.jobs.drop_indexes()
    app = make_app(operation_timeout=0.5)

    async def add(**options):
        return app.sync.now("work", **options) if blocking else await app.now("work", **options)

    with long_builds(mongo):
        await add()
        assert caplog.text.count("An index build is under way") == 1
        with pytest.raises(Unavailable, match=r"under way .* missing: key\.$"):
            await add(key="a")
        assert "Missing: lock, key" in (await index_finding(app)).message

    async def built():
        return (await index_finding(app)).level == "ok"

    await until(built)
    assert (await add(key="a")).id == (await add(key="a")).id
    assert await app.count(name="work") == 3


@pytest.mark.parametrize(("index", "waits"), [("lock", True), ("listing", False)])
async def test_a_worker_waits_only_for_an_index_that_it_needs(make_app, db, mongo, index, waits):
    job = await make_app().now("work")
    db.jobs.drop_index(index)
    app = make_app(operation_timeout=1)
    app.job("work")(lambda: None)
    async with AsyncExitStack() as stack:
        with long_builds(mongo):
            worker = await stack.enter_async_context(app.worker())
            assert worker.connected is not waits
            await reaches(app, job, "queued" if waits else "succeeded")
        await reaches(app, job, "succeeded")


@pytest.mark.parametrize("index", ["expiry", "listing", "key"])
async def test_a_worker_builds_a_dropped_index_again(make_app, db, index):
    app = make_app(lock_lifetime=1)
    await app.schedule("in 1 day", "work")
    async with app.worker():
        db.jobs.drop_index(index)
        app.clock.advance(timedelta(seconds=30))
        await until(lambda: index in db.jobs.index_information())


@pytest.fixture
async def twins(app, db):
    """Two jobs with one key, as when threads race in a collection that was just dropped."""
    first = await app.schedule("in 1 day", "twin", key="a")
    stored, second = db.jobs.find_one(), ObjectId()
    db.jobs.drop()
    db.jobs.insert_many([stored, stored | {"_id": second}])
    return first.id, str(second)


async def test_duplicate_keys_stop_no_other_job_and_remove_clears_them(make_app, db, twins, caplog):
    app = make_app(lock_lifetime=1)
    work = app.job("work")(lambda: None)
    jobs = [await work.now(), await app.now("work", key="b")]
    await drain(app)
    assert [(await app.get(job.id)).state for job in jobs] == ["succeeded"] * 2
    assert ALL - set(db.jobs.index_information()) == {"key"}
    assert "some jobs have the same key" in caplog.text
    with pytest.raises(Refused, match="scheduler check"):
        await app.tasks("pages").add("a")
    message = (await index_finding(app)).message
    assert all(word in message for word in (*twins, "'twin'", "'a'"))

    async def built():
        return (await index_finding(app)).level == "ok"

    async with app.worker():
        assert await app.remove(id=twins[1]) == 1
        await until(built)


async def test_a_process_with_no_worker_gets_over_a_dropped_collection(app, db, twins):
    assert await app.remove(name="twin") == 2
    await asyncio.gather(*(app.now("twin", key="a") for _ in range(4)))
    assert (set(db.jobs.index_information()), await app.count()) == (ALL, 1)
