"""The current code takes over a database that a release wrote. `writing.py` makes its jobs."""

import asyncio
import json
import signal
from datetime import datetime, timedelta
from types import SimpleNamespace
from uuid import UUID

import pytest
from bson import CodecOptions
from bson.raw_bson import RawBSONDocument

from scheduler import Debounce, LockBusy
from scheduler.agenda import import_agenda
from tests.support.processes import Deployment
from tests.support.waiting import PATIENCE, drain, reaches
from tests.upgrade.program import ARGUMENTS, ID, QUOTA, SCHEDULES, define
from tests.upgrade.reading import read
from tests.upgrade.releases import PYTHON

LOCKS_EXPIRED = timedelta(minutes=20)

# Each job's state as the release left it, once its locks have expired, and two days later.
STATES = {
    "due": ("queued", "succeeded", "succeeded"),
    "delayed": ("queued", "queued", "succeeded"),
    "succeeded": ("succeeded", "succeeded", "succeeded"),
    "failed": ("failed", "failed", "failed"),
    "cancelled": ("cancelled", "cancelled", "cancelled"),
    "disabled": ("queued", "queued", "queued"),
    "paused": ("queued", "queued", "queued"),
    "undefined": ("queued", "queued", "queued"),
    "key": ("succeeded", "succeeded", "succeeded"),
    "unique": ("queued", "queued", "succeeded"),
    "unique-ended": ("succeeded", "succeeded", "succeeded"),
    "debounced": ("queued", "queued", "succeeded"),
    "retrying": ("queued", "queued", "succeeded"),
    "own-retry": ("queued", "queued", "succeeded"),
    "snoozed": ("queued", "queued", "succeeded"),
    "child": ("waiting", "waiting", "succeeded"),
    "child-of-failed": ("failed", "failed", "failed"),
    "running": ("running", "succeeded", "succeeded"),
    "running-debounced": ("running", "succeeded", "succeeded"),
    "running-schedule": ("running", "queued", "queued"),
    "running-in-batch": ("running", "succeeded", "succeeded"),
    "running-alone": ("running", "succeeded", "succeeded"),
    "running-for-key": ("running", "succeeded", "succeeded"),
    "cancelling": ("running", "cancelled", "cancelled"),
    "removing": ("running", None, None),
    "moving": ("running", "queued", "succeeded"),
    "disabling": ("running", "queued", "queued"),
    "behind-limit": ("queued", "succeeded", "succeeded"),
    "behind-key": ("waiting", "succeeded", "succeeded"),
    "behind-rate": ("queued", "queued", "succeeded"),
    "behind-keys-rate": ("waiting", "waiting", "succeeded"),
    "schedule": ("queued", "queued", "queued"),
    "schedule-in-code": ("queued", "queued", "queued"),
    "schedule-failing": ("queued", "queued", "queued"),
    "schedule-triggered": ("queued", "queued", "queued"),
    "schedule-disabled": ("queued", "queued", "queued"),
    "schedule-cancelled": ("cancelled", "cancelled", "cancelled"),
    "schedule-ended": ("succeeded", "succeeded", "succeeded"),
}


@pytest.fixture(scope="module")
def written(released_code, replica_set, mongo, tmp_path_factory):
    """The database that the release wrote, its jobs' ids by label, and the release's reading."""
    folder = tmp_path_factory.mktemp("written")
    released = Deployment(folder, replica_set.url, "released")
    released = released.importing_from(released_code, PYTHON)
    try:
        for script, status in [("writing", -signal.SIGKILL), ("reading", 0)]:
            process = released.python("-m", f"tests.upgrade.{script}")
            assert process.wait(2 * PATIENCE) == status, process.output()
        yield SimpleNamespace(
            db=mongo.get_database("released", CodecOptions(RawBSONDocument)),
            ids=json.loads((folder / "ids.json").read_text()),
            reading=json.loads((folder / "reading.json").read_text()),
        )
    finally:
        released.close()
        mongo.drop_database("released")


@pytest.fixture
def ids(written):
    return written.ids


@pytest.fixture(autouse=True)
def _copy_of_the_database(written, db):
    for name in written.db.list_collection_names():
        db.command("createIndexes", name, indexes=list(written.db[name].list_indexes()))
        if documents := list(written.db[name].find()):
            db[name].insert_many(documents)


@pytest.fixture(autouse=True)
def received(app, _copy_of_the_database):
    return define(app, broken=False)


async def run_after(app, delay):
    app.clock.advance(delay)
    async with app.worker() as worker:
        await worker.drain(patience=1)  # Some jobs are held back by a rate for a day.


async def outcomes(app, id):
    return [run.outcome for run in (await app.get(id)).runs]


def without_new_fields(current, released):
    """A later version may add fields to what it reports."""
    if isinstance(current, dict) and isinstance(released, dict):
        return {key: without_new_fields(current[key], released[key]) for key in released}
    if isinstance(current, list) and isinstance(released, list):
        return [without_new_fields(*pair) for pair in zip(current, released, strict=True)]
    return current


async def test_everything_reads_as_the_release_read_it(app, written):
    reading = json.loads(json.dumps(await read(app)))
    assert reading["values"] == written.reading["values"]
    # A waiting child now shows the share of its parents that have ended.
    (child,) = (j for j in reading["jobs"].values() if j["state"] == "waiting" and j["progress"])
    assert child["progress"] == pytest.approx(100 / 3)
    child["progress"] = None
    assert without_new_fields(reading, written.reading) == written.reading
    assert all(reading.values())


async def test_check_finds_nothing_wrong_with_the_collection_once_a_worker_has_run(app):
    await drain(app, names=["echo"])
    findings = [one for one in await app.check() if one.topic not in ("jobs", "workers")]
    assert {one.level for one in findings} == {"ok"}, findings


async def test_every_job_runs_to_its_end(app, ids):
    async def states():
        return {label: (job := await app.get(id)) and job.state for label, id in ids.items()}

    assert await states() == {label: row[0] for label, row in STATES.items()}
    await run_after(app, LOCKS_EXPIRED)
    assert await states() == {label: row[1] for label, row in STATES.items()}
    await run_after(app, timedelta(days=2))
    assert await states() == {label: row[2] for label, row in STATES.items()}

    assert await app.result(ids["child"]) == 1 + 2 + 4
    assert await app.result(ids["running"]) == {"row": 7}  # Its checkpoint.
    assert await app.result(ids["retrying"]) == {"row": 3}
    expected = {
        "succeeded": ["succeeded"],
        "running": ["lost", "succeeded"],
        "retrying": ["failed", "succeeded"],
        "snoozed": ["snoozed", "succeeded"],
        "running-schedule": ["lost", "succeeded", "succeeded"],
        "schedule": ["succeeded", "succeeded"],
        "schedule-in-code": ["succeeded", "succeeded"],
        "schedule-failing": ["failed", "succeeded"],
        "schedule-triggered": ["succeeded"],
        "schedule-disabled": [],
    }
    assert {label: await outcomes(app, ids[label]) for label in expected} == expected
    assert [(await app.get(ids[label])).attempt for label in ["retrying", "snoozed"]] == [2, 1]


async def test_stored_arguments_arrive_equal_and_of_their_type(app, received):
    await drain(app, names=["take-*"])
    assert [job.error async for job in app.jobs(state="failed") if "take-" in job.name] == []
    assert {name: (value, type(value)) for name, value in received.items()} == {
        f"take-{kind}": (value, type(value)) for kind, (_, value) in ARGUMENTS.items()
    }


async def test_selectors_find_stored_arguments(app):
    assert await app.count(data={"account": UUID(int=1)}) == 2
    assert await app.count(name="take-model", data={"value.plan": "paid"}) == 1
    assert await app.count(where={"data.value.due": "2027-01-01", "data.value.id": ID}) == 1


@pytest.mark.parametrize("kind", SCHEDULES)
async def test_a_schedule_keeps_its_ticks(kind, app, written):
    name = f"tick-{kind}"
    job = await app.get(name=name)
    first = written.reading["jobs"][job.id]["next_run_at"]
    ticks = map(datetime.fromisoformat, [first, *written.reading["later_runs"][job.id]])
    for runs, tick in enumerate(ticks):
        assert (job.next_run_at, await outcomes(app, job.id)) == (tick, ["succeeded"] * runs)
        app.clock.advance(tick - app.clock.now() + timedelta(seconds=1))
        await drain(app, names=[name])
        job = await app.get(job.id)
    assert len(job.runs) == 4


async def test_declaring_a_schedule_again_changes_nothing(app, ids):
    labels = ["schedule", "schedule-ended", "schedule-disabled", "schedule-in-code"]
    before = [await app.get(ids[label]) for label in labels]
    await app.every("1 hour", "echo", key="hourly", run_now=True)
    await app.every("1 hour", "echo", key="once", run_now=True, times=1)
    await app.every("1 hour", "echo", key="disabled")
    await drain(app, names=["in-code"])
    assert [await app.get(ids[label]) for label in labels] == before


async def test_keys_that_were_taken_stay_taken(app, ids):
    assert (await app.now("echo", key=7)).id == ids["key"]
    assert (await app.now("echo", unique=ID)).id == ids["unique"]
    assert (await app.now("echo", unique="ended")).created
    job = await app.now("echo", {"n": 2}, debounce=Debounce("k", "1 hour"))
    assert (job.id, job.data) == (ids["debounced"], {"n": 2})


async def test_held_and_ended_jobs_can_be_brought_back(app, ids):
    app.job("defined-later", priority="high")(lambda: None)
    assert await app.resume("paused") == 1
    for label in ["failed", "cancelled", "schedule-cancelled", "schedule-failing"]:
        assert await app.retry(id=ids[label]) == 1
    for label in ["disabled", "disabling", "schedule-disabled"]:
        assert await app.enable(id=ids[label]) == 1
    assert await app.reschedule("in 1 minute", id=ids["delayed"]) == 1
    assert await app.trigger(id=ids["schedule-cancelled"]) == 1
    await run_after(app, LOCKS_EXPIRED)

    ran = ["failed", "child-of-failed", "cancelled", "disabled", "disabling", "paused", "undefined"]
    ran += ["delayed", "child", "schedule-cancelled", "schedule-failing"]
    last = {label: (await outcomes(app, ids[label]))[-1:] for label in ran}
    assert last == {label: ["succeeded"] for label in ran}
    assert (await app.get(ids["undefined"])).priority == 10
    assert not (await app.get(ids["schedule-disabled"])).disabled


async def test_every_job_can_be_cancelled_and_removed(app):
    unfinished = ["waiting", "queued", "running"]
    await app.cancel(state=unfinished)
    await run_after(app, LOCKS_EXPIRED)
    assert await app.count(state=unfinished) == 0
    await app.remove(state=["succeeded", "failed", "cancelled"])
    assert await app.count() == 0


async def test_limits_count_the_jobs_that_the_release_started(app, ids):
    other = await app.now("per_account", {"account": UUID(int=2)})
    same = await app.now("per_account", {"account": UUID(int=1)})
    async with app.worker(["per_account"]):
        await app.result(other.id, timeout=PATIENCE)
        await reaches(app, same, "waiting")
    assert await outcomes(app, ids["behind-key"]) == []


async def test_a_lock_and_a_throttle_hold_until_they_expire(app):
    with pytest.raises(LockBusy):
        async with app.lock("report"):
            pass
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(app.throttle("crm", QUOTA), 0.5)
    app.clock.advance(timedelta(days=2))
    async with asyncio.timeout(PATIENCE), app.lock("report"):
        await app.throttle("crm", QUOTA)


async def test_a_task_list_goes_on_where_it_stopped(app):
    tasks = app.tasks("crawl")
    assert await tasks.counts() == (1, 1, 1, 1)
    assert not await tasks.add("finished")
    assert await app.retry(name="crawl", state="failed") == 1
    app.clock.advance(LOCKS_EXPIRED)
    await tasks.run(lambda task: task.data["n"])
    ids = ["finished", "failed", "taken", "pending"]
    assert [(await tasks.get(id)).result for id in ids] == ["stored", 1, 2, 3]


async def test_jobs_from_agenda_run_and_are_not_imported_twice(app):
    assert await app.retry(name="imported") == 1
    app.clock.advance(timedelta(days=2))
    await drain(app, names=["imported"])
    jobs = [job async for job in app.jobs(name="imported")]
    assert [(job.state, job.result) for job in jobs] == [("succeeded", job.data) for job in jobs]
    assert await app.remove(name="imported") == 2
    report = await import_agenda(app, timezone="America/New_York")
    # The one new job has a regular expression in its data, which format 1's release refused.
    assert report.imported == await app.count(name="regex-data") == 1
    assert await app.count(name="imported") == 0
