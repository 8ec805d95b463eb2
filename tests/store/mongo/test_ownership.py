"""The scheduler touches no collection that is not its own."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pymongo
import pytest
from bson import DatetimeMS, ObjectId

from scheduler import Debounce, InvalidSettings, Rate, Scheduler
from scheduler.agenda import import_agenda
from scheduler.store import reservations
from scheduler.store.mongo.connections import Connections
from scheduler.store.mongo.indexes import LOCK_INDEX
from scheduler.store.mongo.ownership import SAMPLE
from tests.support.profiler import profiled
from tests.support.waiting import drain

PAST = datetime(2020, 1, 1, tzinfo=UTC)
THEIRS = {"title": "Plumber", "state": "cancelled", "expiresAt": PAST}
AGENDAS = {"name": "mail", "type": "normal", "priority": 0, "data": {}, "nextRunAt": PAST}
CASELESS = {"locale": "en", "strength": 2}
HELPERS = (
    "definitions history imports locks overrides paused_workers pauses "
    "rates reservations runs workers"
)

FOREIGN = {
    "holds documents that are not": lambda db, name: db[name].insert_one(dict(THEIRS)),
    "has a collation": lambda db, name: db.create_collection(name, collation=CASELESS),
    "is a view": lambda db, name: db.create_collection(name, viewOn="adverts"),
    "is capped": lambda db, name: db.create_collection(name, capped=True, size=4096),
    "is a time-series": lambda db, name: db.create_collection(name, timeseries={"timeField": "t"}),
    "index 'title_1'": lambda db, name: db[name].create_index("title"),
    "index 'name_1'": lambda db, name: db[name].create_index("name", unique=True),
    "validator": lambda db, name: db.create_collection(name, validator={"title": {"$ne": None}}),
    "by age": lambda db, name: db.create_collection(
        name, clusteredIndex={"key": {"_id": 1}, "unique": True}, expireAfterSeconds=60
    ),
}


def contents(db):
    return {
        name: (db[name].index_information(), list(db[name].find()))
        for name in db.list_collection_names(filter={"type": "collection"})
    }


async def findings(app):
    return [(one.level, one.message) for one in await app.check() if one.topic == "collections"]


async def hold_a_lock(app):
    async with app.lock("once"):
        pass


async def add_in_a_transaction(app):
    async with (
        pymongo.AsyncMongoClient(app.settings.mongo_url.get_secret_value()) as client,
        client.start_session() as session,
    ):
        await session.with_transaction(lambda session: app.now("a", session=session))


CALLS = {
    "now": lambda app: app.now("a"),
    "blocking": lambda app: asyncio.to_thread(app.sync.now, "a"),
    "push": lambda app: app.push("a", [{}]),
    "every": lambda app: app.every("1 day", "a"),
    "transaction": add_in_a_transaction,
    "remove": lambda app: app.remove(state="cancelled"),
    "count": lambda app: app.count(state="cancelled"),
    "worker": drain,
    "lock": hold_a_lock,
    "throttle": lambda app: app.throttle("crm", Rate(1, 1)),
    "pause": lambda app: app.pause("a"),
    "tasks": lambda app: app.tasks("list").add("one"),
    "import": lambda app: import_agenda(app),
}


@pytest.mark.parametrize("name", ["jobs", "jobs_workers"])
async def test_every_call_refuses_another_programs_collection(make_app, db, name):
    db[name].insert_one(dict(THEIRS))
    db.agendaJobs.insert_one(dict(AGENDAS))
    before = contents(db)
    for path, call in CALLS.items():
        app = make_app()
        with pytest.raises(InvalidSettings, match=rf"\.{name}, which .* SCHEDULER_COLLECTION="):
            await call(app)
        await app.close()
        assert contents(db) == before, path


@pytest.mark.parametrize("name", ["jobs", "jobs_history"])
@pytest.mark.parametrize("cause", FOREIGN)
async def test_the_refusal_and_check_name_the_cause(app, db, name, cause):
    FOREIGN[cause](db, name)
    before = contents(db)
    with pytest.raises(InvalidSettings, match=cause) as refusal:
        await app.now("a")
    assert await findings(app) == [("error", str(refusal.value))]
    assert contents(db) == before


@pytest.mark.parametrize("helper", HELPERS.split())
async def test_each_helpers_name_is_checked_and_another_name_is_the_way_out(make_app, db, helper):
    db[f"jobs_{helper}"].insert_one({"at": DatetimeMS(2**60), "pausedAt": PAST, "name": "a"})
    with pytest.raises(InvalidSettings, match=f"jobs_{helper}.*=scheduler_jobs"):
        await make_app().now("a")
    assert await make_app(collection="scheduler_jobs").count(name="a") == 0


@pytest.mark.parametrize("empty", [False, True])
async def test_agendas_collection_is_refused_and_can_be_imported(make_app, db, empty):
    if empty:
        db.jobs.create_index(["name", "nextRunAt"], name="findAndLockNextJobIndex")
    else:
        db.jobs.insert_one(dict(AGENDAS))
    with pytest.raises(InvalidSettings, match="scheduler import-agenda --from jobs"):
        await drain(make_app())
    report = await import_agenda(make_app(collection="scheduler_jobs"), "jobs")
    assert report.imported == (0 if empty else 1)


async def test_the_dashboard_shows_the_refusal_and_no_foreign_document(app, db):
    db.jobs.insert_one(dict(THEIRS))
    transport = httpx.ASGITransport(app.dashboard(auth="none"))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as web:
        for path in ("/jobs", "/api/jobs"):
            reply = await web.get(path)
            assert (reply.status_code, "SCHEDULER_COLLECTION" in reply.text) == (503, True)


async def test_a_collection_that_appears_after_a_read_is_refused_until_it_goes(app, db):
    assert await app.count(name="a") == 0
    db.jobs.insert_one(dict(THEIRS))
    with pytest.raises(InvalidSettings):
        await app.now("a")
    db.jobs.rename("adverts")
    assert (await app.now("a")).created


@pytest.mark.parametrize("cause", ["holds documents that are not", "has a collation", "Agenda"])
async def test_a_collection_with_the_lock_index_opens_with_one_warning(make_app, db, caplog, cause):
    if cause == "has a collation":
        db.create_collection("jobs", collation=CASELESS)
    else:
        db.jobs.insert_one(dict(AGENDAS) if cause == "Agenda" else {"title": "Plumber"})
    db.jobs.create_indexes([LOCK_INDEX])
    app = make_app()
    job = await app.job("a")(lambda: 7).now()
    await drain(app)
    assert await app.result(job) == 7
    (warning,) = [line.message for line in caplog.records if line.levelname == "WARNING"]
    assert cause in warning
    assert await findings(app) == [("warning", warning)]


async def test_another_programs_index_named_lock_proves_nothing(app, db):
    db.jobs.insert_one(dict(THEIRS))
    db.jobs.create_index("lockedBy", name="lock")
    with pytest.raises(InvalidSettings):
        await app.now("a")


async def test_a_foreign_helper_beside_our_jobs_gets_no_ttl_index(app, db, caplog):
    job = await app.job("a")(lambda: 7).now()
    db.jobs_history.insert_one(dict(THEIRS))
    await drain(app)
    assert await app.result(job) == 7
    assert list(db.jobs_history.index_information()) == ["_id_"]
    ((level, message),) = await findings(app)
    assert (level, "jobs_history" in message, message in caplog.messages) == ("warning", True, True)


@pytest.mark.parametrize(
    ("call", "helper"),
    [("lock", "locks"), ("throttle", "rates"), ("pause", "pauses"), ("import", "imports")],
)
async def test_a_call_is_refused_if_its_own_helper_is_foreign(app, db, call, helper):
    await app.now("a")
    db[f"jobs_{helper}"].insert_one({"_id": "once", **THEIRS})
    before = contents(db)
    with pytest.raises(InvalidSettings, match=f"jobs_{helper}"):
        await CALLS[call](app)
    assert contents(db) == before


async def test_all_that_the_scheduler_stores_opens_without_its_indexes(make_app, db, caplog):
    app = make_app()
    work = app.job("a", every="1 day")(lambda: 7)
    await work.options(after=[await work.now()], unique="k").now()
    await work.options(debounce=Debounce("d", 60)).now()
    await app.every_many("1 day", "a", [("key", {})], run_now=True)
    await app.tasks("list").add("one")
    db.agendaJobs.insert_many([dict(AGENDAS), AGENDAS | {"repeatInterval": "1 day"}])
    assert (await import_agenda(app)).imported == 2
    await app.throttle("crm", Rate(1, 60))
    await app.pause("mail")
    await drain(app)
    connections = Connections(app.settings, app.clock)
    store = await connections.store(blocking=False)
    await reservations.reserve(store, "worker", "a", [], {}, 1)
    await app.override("a", concurrency=2)
    async with app.worker() as worker, app.lock("held"):
        await app.pause(worker=worker.id)
        assert all(db[f"jobs_{helper}"].find_one() for helper in HELPERS.split())
        for name in db.list_collection_names():
            db[name].drop_indexes()
        db.jobs.create_index("data.customer")
        restored = make_app()
        assert await findings(restored) == []
        await restored.now("a")
    assert "lock" in db.jobs.index_information()
    assert "collection" not in caplog.text


async def test_an_empty_collection_with_only_the_shard_keys_index_opens(app, db):
    db.jobs.create_index("name")
    assert (await app.now("a")).created


def test_many_clients_start_at_once_on_an_empty_database(make_app, db, caplog):
    def start(app):
        app.sync.throttle("crm", Rate(100, 1))
        with app.sync.lock("once", wait=30):
            app.sync.now("a")

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(start, [make_app() for _ in range(12)]))
    assert db.jobs.count_documents({}) == 12
    assert "collection" not in caplog.text


async def test_the_check_reads_both_ends_only_and_runs_once(app, replica_set, db):
    await app.push("a", [{}] * 1000)
    commands = []

    class Listener(pymongo.monitoring.CommandListener):
        def started(self, event):
            commands.append(event.command_name)

        succeeded = failed = lambda self, event: None

    with pymongo.MongoClient(replica_set.url, event_listeners=[Listener()]) as client:
        other = Scheduler(client[db.name])
        other.job("a")(lambda: None)
        with profiled(db) as profile:
            other.sync.now("a")
        assert sum(row.get("docsExamined", 0) for row in profile.find()) == 2 * SAMPLE
        commands.clear()
        other.sync.now("a")
        other.sync.get(ObjectId())
        assert [name for name in commands if name != "hello"] == ["insert", "find"]

    for end in (ObjectId(b"\x00" * 12), ObjectId(b"\xff" * 12)):
        db.jobs.insert_one({"_id": end})
        assert [level for level, _ in await findings(app)] == ["warning"]
        db.jobs.delete_one({"_id": end})
