from datetime import timedelta

import pymongo
import pytest
from bson import Decimal128, ObjectId

from scheduler import InvalidArguments, current_job
from scheduler.agenda import import_agenda, import_agenda_sync
from scheduler.errors import Refused
from tests.support.waiting import drain, until


@pytest.fixture
def moving(make_app, db):
    """Fills Agenda's collection, and gives an app whose clock shows the time of the fixture."""

    async def make(agenda, *names):
        db.agendaJobs.insert_many([j for j in agenda.jobs if not names or j["name"] in names])
        app = make_app(keep="forever", timezone=agenda.zone)
        await app.stats()
        app.clock.advance(agenda.now - app.clock.now())
        return app

    return make


def record(app, *names, **options):
    ran = []
    for name in names:

        async def handler(**data):
            ran.append(current_job().name)

        app.job(name, **options)(handler)
    return ran


def like(job, **changes):
    return job | {"_id": ObjectId()} | changes


async def test_a_collection_is_copied_and_only_what_is_owed_runs(agenda, moving, db):
    app = await moving(agenda)
    before = list(db.agendaJobs.find()), db.agendaJobs.index_information()
    ran = record(app, *agenda.named)
    report = await import_agenda(app, agenda_version=agenda.major)
    refused = {"text-data", "unreadable"}
    refused.add("skipping" if agenda.major == 5 else "moved-by-skip")
    assert {finding.name for finding in report.refusals} == refused
    assert report.imported == await app.count() == len(agenda.jobs) - len(refused)
    assert (list(db.agendaJobs.find()), db.agendaJobs.index_information()) == before
    await drain(app)
    owed = {"due", "crashed", "crashed-schedule", "milliseconds"}
    assert sorted(ran) == sorted(owed | ({"alias"} if agenda.major == 6 else set()))
    assert (await app.get(agenda.named["due"]["_id"])).data == agenda.named["due"]["data"]
    ran.clear()
    assert await app.retry(name="failed") == await app.retry(name="failing-schedule") == 1
    assert await app.enable(name="disabled") == await app.enable(name="paused") == 1
    await drain(app)
    assert sorted(ran) == ["disabled", "failed", "failing-schedule", "paused"]


async def test_copies_are_the_documents_that_our_own_calls_write(six, moving, db):
    app = await moving(six, "later", "cron")
    await import_agenda(app)
    timeless = {"_id": 0, "createdAt": 0, "importedAt": 0, "repeat.anchor": 0}
    copies = list(db.jobs.find({}, timeless).sort("name"))
    db.jobs.delete_many({})
    await app.schedule(six.named["later"]["nextRunAt"], "later", {"n": 2}, priority="high")
    await app.every("0 3 * * *", "cron", {"full": True}, timezone="Europe/Berlin", priority=0)
    assert list(db.jobs.find({}, timeless).sort("name")) == copies


async def test_a_dry_run_writes_nothing_and_foretells_the_import(six, moving, db):
    app = await moving(six)
    db.agendaJobs.insert_one(like(six.named["cron"]))
    rehearsal = await import_agenda(app, dry_run=True)
    assert db.list_collection_names() == ["agendaJobs"]
    report = await import_agenda(app)
    assert rehearsal.to_dict() == report.to_dict() | {"dry_run": True}
    assert await app.count(name="cron") == 1


async def test_a_job_that_ran_and_expired_is_not_imported_again(six, app, db):
    db.agendaJobs.insert_one(six.named["crashed"] | {"lastRunAt": app.clock.now() - timedelta(1)})
    ran = record(app, "crashed", keep=0.001)
    await import_agenda(app)
    await drain(app)
    await until(lambda: not db.jobs.find_one())
    report = await import_agenda(app)
    assert (ran, report.imported, report.unchanged, await app.count()) == (["crashed"], 0, 1, 0)


async def test_finished_jobs_stay_for_keep_from_the_import(five, app, db):
    db.agendaJobs.insert_many([five.named["succeeded"], five.named["failed"]])
    await import_agenda(app)
    job = db.jobs.find_one({"name": "succeeded"})
    assert timedelta(6.9) < job["expiresAt"] - app.clock.now() <= timedelta(7)
    assert job["lastFinishedAt"] == five.named["succeeded"]["lastFinishedAt"]
    assert job["result"] == {"sent": 3}
    assert "expiresAt" not in db.jobs.find_one({"name": "failed"})


async def test_a_repeat_follows_agenda_unless_the_copy_was_touched(six, moving, db):
    app = await moving(six, "due", "later")
    await import_agenda(app)
    await app.cancel(name="later")
    done = {"nextRunAt": None, "lastRunAt": six.now, "lastFinishedAt": six.now}
    db.agendaJobs.update_many({}, {"$set": done})
    report = await import_agenda(app)
    assert (report.updated, [finding.name for finding in report.refusals]) == (1, ["later"])
    assert {job.name: job.state async for job in app.jobs()} == {
        "due": "succeeded",
        "later": "cancelled",
    }
    assert (await import_agenda(app)).unchanged == 1


async def test_nothing_runs_until_an_interrupted_import_has_remembered_it(six, moving, db):
    app = await moving(six, "due")
    ran = record(app, "due")
    db.jobs_imports.insert_one({"name": "earlier", "print": b""})  # So that it is the scheduler's.
    db.command("collMod", "jobs_imports", validator={"never": True})
    with pytest.raises(Refused):
        await import_agenda(app)
    await drain(app)
    assert (ran, await app.count()) == ([], 1)
    db.jobs_imports.drop()
    assert (await import_agenda(app)).imported == 1
    await drain(app)
    assert ran == ["due"]


@pytest.mark.parametrize("code_first", [False, True])
@pytest.mark.parametrize(("name", "every"), [("cron", "0 3 * * *"), ("lone", "day at 6am")])
async def test_a_schedule_that_the_code_declares_too_ticks_once(
    six, moving, name, every, code_first
):
    app = await moving(six, name)
    if not code_first:
        await import_agenda(app)
    ran = record(app, name, every=every, timezone="Europe/Berlin")
    await drain(app)
    assert (await import_agenda(app)).refused == code_first
    app.clock.advance(six.named[name]["nextRunAt"] - app.clock.now())
    await drain(app)
    assert (ran, await app.count()) == ([name], 1)


async def test_repeating_jobs_of_one_name_stay_apart_and_can_be_keyed(six, moving, db):
    app = await moving(six, "digest", "lone")
    db.agendaJobs.insert_one(like(six.named["lone"], repeatInterval="0 6,18 * * *"))
    assert (await import_agenda(app, keys={"digest": "user"})).schedules == 4
    job = await app.every("0 7 * * *", "digest", {"user": "u2"}, key="u2", timezone="Europe/Berlin")
    assert (job.created, job.id) == (False, str(six.named["digest"]["_id"]))


async def test_names_are_selected_and_renamed(six, moving):
    app = await moving(six)
    names, rename = ["cr*", "due", "dew"], {"due": "send"}
    report = await import_agenda(app, names=names, exclude="crashed*", rename=rename)
    assert {job.name async for job in app.jobs()} == {"cron", "cron-no-zone", "send"}
    assert report.unselected == len(six.jobs) - 3
    assert report.warnings == ["No job in Agenda is named 'dew'."]


async def test_jobs_that_the_code_cannot_run_are_noted(six, moving):
    app = await moving(six, "due", "later")

    @app.job
    def later(number: int): ...

    notes = {finding.name: finding.reason for finding in (await import_agenda(app)).notes}
    assert "defines no job" in notes["due"]
    assert "number is missing" in notes["later"]


async def test_it_warns_only_while_agenda_seems_to_run(agenda, moving):
    app = await moving(agenda, "crashed")
    assert "still running" in (await import_agenda(app)).warnings[0]
    app.clock.advance(timedelta(minutes=11))
    assert (await import_agenda(app)).warnings == []


def test_every_page_is_read_whatever_the_ids_and_sizes(six, app, db):
    later = six.named["later"]
    jobs = [like(later, data={"price": Decimal128("1.5")}) for _ in range(1100)]
    jobs += [like(later, _id=f"text{n}") for n in range(1100)]
    jobs += [like(later, data={"blob": bytes(6_000_000)}) for _ in range(3)]
    db.agendaJobs.insert_many(jobs)
    told = []
    report = import_agenda_sync(app, on_progress=lambda *counts: told.append(counts))
    assert (report.imported, report.refused, len(report.refusals)) == (1103, 1100, 1)
    assert (len(told), told[-1]) == (4, (2203, 2203))


async def test_the_source_may_be_in_another_database_or_server(six, app, db, mongo, standalone):
    old = f"{db.name}_old"
    with pymongo.MongoClient(standalone.url) as other:
        other[old].jobs.insert_one(six.named["later"])
        other[db.name].jobs.insert_one(six.named["urgent"])
        mongo[old].jobs.insert_one(six.named["unique"])
        places = [{"url": f"{standalone.url}/{old}"}, {"url": standalone.url}, {"database": old}]
        for place in places:
            assert (await import_agenda(app, "jobs", **place)).imported == 1
        for client, name in [(other, old), (other, db.name), (mongo, old)]:
            client.drop_database(name)


async def test_the_target_is_refused_as_a_source_under_any_url(app, replica_set):
    await app.now("send")
    for url in (None, f"{replica_set.url}/?directConnection=true"):
        with pytest.raises(InvalidArguments, match="own collection"):
            await import_agenda(app, "jobs", url=url)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "agendajobs"}, "no collection 'agendajobs'. It has 'agendaJobs'"),
        ({"source": ""}, "cannot be empty"),
        ({"database": "a b"}, "database names"),
        ({"url": "mongodb://ada:se/cr@et@127.0.0.1"}, "must be escaped"),
        ({"rename": {"due": ""}}, "A name is"),
        ({"dryrun": True}, 'mean "dry_run"'),
    ],
)
async def test_a_mistake_is_named_before_anything_is_written(six, app, db, options, message):
    db.agendaJobs.insert_one(six.named["due"])
    with pytest.raises(InvalidArguments, match=message) as raised:
        await import_agenda(app, **options)
    assert "se/cr" not in str(raised.value)
    assert db.list_collection_names() == ["agendaJobs"]
