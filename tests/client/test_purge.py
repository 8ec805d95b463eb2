from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import InvalidArguments, InvalidSchedule, Refused
from scheduler.agenda import import_agenda
from tests.support.waiting import drain, until

TWO_DAYS = timedelta(days=2)


def define(app, *names):
    for name in names:
        app.job(name)(lambda **data: None)
    return app


@pytest.fixture
async def fleet(make_app):
    """An app whose worker is live, and runs only `mail`."""
    app = define(make_app(), "mail", "not-selected")
    async with app.worker(names=["mail"]):
        yield app


def names(db):
    return sorted(job["name"] for job in db.jobs.find())


async def test_the_jobs_of_undefined_names_are_counted_and_then_removed(app, fleet, db):
    for name in ("mail", "not-selected", "old", "old", "older"):
        await app.schedule("1 week", name)
    await app.every("1 hour", "old")
    await app.cancel(name="older")
    before, seen = list(db.jobs.find()), []
    plan = await app.purge(dry_run=True, grace=0)
    assert (plan.removed, plan.total, plan.kept) == ({"old": 3, "older": 1}, 4, {})
    assert list(db.jobs.find()) == before
    assert app.sync.purge(grace=0, name="older").removed == {"older": 1}
    assert (await app.purge(grace=0, progress=seen.append)).removed == {"old": 3}
    assert (names(db), seen) == (["mail", "not-selected"], [3])


@pytest.mark.parametrize("dry_run", [True, False])
async def test_it_is_refused_while_no_worker_is_live(app, db, dry_run):
    await drain(define(app, "mail"))
    await app.now("old")
    with pytest.raises(Refused, match="No live worker"):
        await app.purge(grace=0, dry_run=dry_run)
    assert names(db) == ["old"]


async def test_a_name_that_only_this_app_defines_stays(app, fleet):
    await define(app, "here").now("here")
    report = await app.purge(grace=0)
    assert (report.removed, report.kept) == ({}, {"here": "This app defines it."})


async def test_a_name_with_new_jobs_waits_for_its_first_worker(app, fleet, db):
    await app.now("coming")
    assert "was added" in (await app.purge()).kept["coming"]
    db.jobs.update_many({}, {"$set": {"createdAt": app.clock.now() - TWO_DAYS}})
    assert (await app.purge()).removed == {"coming": 1}


async def test_an_old_job_that_is_wanted_again_keeps_its_name(app, fleet, db):
    long_ago = app.clock.now() - TWO_DAYS
    for name in ("replaced", "retried", "ran", "cancelled"):
        await app.now(name, key="k")
    db.jobs.update_many({}, {"$set": {"createdAt": long_ago}})
    await app.now("replaced", key="k", replace=True)
    await app.cancel(name=["retried", "cancelled"])
    await app.retry(name="retried")
    db.jobs.update_one({"name": "ran"}, {"$set": {"lastRunAt": app.clock.now()}})
    old = {"_id": ObjectId.from_datetime(long_ago), "name": "imported", "nextRunAt": long_ago}
    db.agendaJobs.insert_one(old)
    await import_agenda(app)
    assert (await app.purge()).removed == {"cancelled": 1}
    assert names(db) == ["imported", "ran", "replaced", "retried"]


async def test_a_name_that_an_absent_worker_only_defines_stays(app, make_app, fleet, db):
    await app.now("held-back")
    db.jobs.update_many({}, {"$set": {"createdAt": app.clock.now() - TWO_DAYS}})
    async with define(make_app(), "billing", "held-back").worker(exclude=["held-back"]):
        pass
    assert "A worker defined it at" in (await app.purge()).kept["held-back"]


async def test_a_worker_that_does_not_run_a_name_leaves_its_published_priority(app, make_app):
    running, idle = make_app(), define(make_app(), "mail", "report")
    running.job("report", priority=7)(lambda: None)
    await drain(running)
    async with idle.worker(names=["mail"]):
        assert (await app.now("report")).priority == 7


async def test_a_name_whose_workers_are_down_stays_for_the_grace_period(app, make_app, fleet, db):
    await drain(define(make_app(), "billing"))
    await app.every("1 month", "billing")
    long_ago = app.clock.now() - TWO_DAYS
    db.jobs.update_many({}, {"$set": {"createdAt": long_ago}})
    assert "A worker defined it at" in (await app.purge()).kept["billing"]
    db.jobs_definitions.update_many({}, {"$unset": {"definedAt": 1}})
    assert "0.1.0" in (await app.purge()).kept["billing"]
    assert (await app.purge(grace=0, dry_run=True)).removed == {"billing": 1}
    db.jobs_definitions.update_many({}, {"$set": {"definedAt": long_ago}})
    assert (await app.purge()).removed == {"billing": 1}


async def test_a_worker_keeps_the_time_of_its_definitions_current(make_app, db):
    app = define(make_app(lock_lifetime=1), "mail")
    async with app.worker():
        later = app.clock.now() + TWO_DAYS
        app.clock.advance(TWO_DAYS + timedelta(seconds=1))
        await until(lambda: db.jobs_definitions.find_one({"definedAt": {"$gte": later}}))


async def test_task_lists_and_names_with_a_running_job_stay(app, fleet, db):
    for page in "ab":
        await app.tasks("pages").add(page)
    job, _ = await app.now("busy"), await app.now("busy")
    held = {"state": "running", "lockExpiresAt": app.clock.now() + TWO_DAYS}
    db.jobs.update_one({"_id": ObjectId(job.id)}, {"$set": held})
    report = await app.purge(grace=0)
    assert "task list" in report.kept["pages"]
    assert "running" in report.kept["busy"]
    assert names(db) == ["busy", "busy", "pages", "pages"]


async def test_the_ancestors_of_a_job_that_stays_are_left_and_other_families_go(app, fleet, db):
    needed = await app.now("old", after=[await app.now("older")])
    child = await app.now("mail", after=[needed])
    await app.now("old", after=[await app.now("old")])
    plan, report = await app.purge(grace=0, dry_run=True), await app.purge(grace=0)
    assert plan.removed == report.removed == {"old": 2}
    assert set(report.kept) == {"old", "older"}
    await until(lambda: names(db) == ["mail", "old", "older"])
    assert (await app.get(child.id)).state == "waiting"


@pytest.mark.parametrize(
    "options", [{"dry_run": "yes"}, {"name": []}, {"name": ""}, {"grace": "soon"}, {"progress": 1}]
)
async def test_a_wrong_option_is_refused(app, options):
    with pytest.raises((InvalidArguments, InvalidSchedule)):
        await app.purge(**options)
