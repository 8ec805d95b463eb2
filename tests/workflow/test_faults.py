"""What happens when a record cannot be stored or restored."""

import asyncio
from contextlib import suppress
from enum import Enum

import pytest
from pydantic import SecretStr, TypeAdapter, ValidationError
from pymongo.errors import DuplicateKeyError

from scheduler import JobFailed, current_job
from tests.support.faults import failing, writes_blocked
from tests.support.waiting import drain, reaches


def stock(session, db):
    return session.client[db.name].stock


@pytest.fixture
def guarded(app):
    """Adds a job that makes one call, and goes on to a refund after any error."""

    async def add(call, app=app):
        async def work():
            try:
                return await call(current_job())
            except Exception:
                return "refunded"

        return await app.job(work).now()

    return add


@pytest.mark.parametrize(("kind", "command"), [("step", "insert"), ("transaction", "update")])
async def test_a_handler_cannot_catch_a_refused_record(
    make_app, replica_set, mongo, db, guarded, kind, command
):
    app = make_app(f"mongodb://127.0.0.1:{replica_set.port}/?appName=faulty")
    job = await guarded(lambda job: getattr(job, kind)("charge", lambda *_: 1), app)
    with failing(mongo, [command], {"times": 1}, errorCode=13, namespace=db.jobs_steps.full_name):
        await drain(app)
    with pytest.raises(JobFailed, match="MongoDB refused"):
        await app.result(job)


@pytest.mark.parametrize(("kind", "command"), [("step", "insert"), ("transaction", "update")])
async def test_an_internal_error_of_the_server_fails_a_run_only_if_it_lasts(
    make_app, replica_set, mongo, db, guarded, kind, command
):
    app = make_app(f"mongodb://127.0.0.1:{replica_set.port}/?appName=faulty", lock_lifetime=2)
    internal = {"errorCode": 1, "namespace": db.jobs_steps.full_name}
    job = await guarded(lambda job: getattr(job, kind)("charge", lambda *_: 1), app)
    with failing(mongo, [command], {"times": 2}, **internal):
        await drain(app)
    assert await app.result(job) == 1
    job = await app.now(job.name)
    with failing(mongo, [command], "alwaysOn", **internal):
        await drain(app)
    with pytest.raises(JobFailed, match="MongoDB refused"):
        await app.result(job)


async def test_a_secret_is_stored_encrypted_and_a_missing_key_cannot_be_caught(
    make_app, db, guarded
):
    seen = []

    async def log_in(job):
        seen.append(await job.step("token", lambda: SecretStr("hunter22")))
        await job.wait_for("go")

    right, wrong = make_app(secret_keys="a" * 43), make_app(secret_keys="b" * 43)
    job = await guarded(log_in, right)
    await drain(right)
    assert seen == [SecretStr("hunter22")]
    assert "hunter22" not in repr([*db.jobs_steps.find(), *await right.steps(job)])
    await guarded(log_in, wrong)
    await right.signal("go", id=job.id)
    await drain(wrong)
    with pytest.raises(JobFailed, match="secret_keys"):
        await right.result(job)


@pytest.mark.parametrize("kind", ["step", "transaction"])
async def test_a_write_block_only_delays_a_step(app, mongo, db, guarded, kind):
    db.create_collection("stock")
    calls, inside, blocked = [], asyncio.Event(), asyncio.Event()

    async def charge(session=None):
        inside.set()
        await blocked.wait()
        calls.append(1)
        if session:
            await stock(session, db).insert_one({}, session=session)
        return "paid"

    job = await guarded(lambda job: getattr(job, kind)("charge", charge))
    async with app.worker():
        await inside.wait()
        with writes_blocked(mongo):
            blocked.set()
            await asyncio.sleep(0.3)
        assert (await reaches(app, job, "succeeded")).result == "paid"
    assert (db.stock.count_documents({}) if kind == "transaction" else len(calls)) == 1


async def test_a_transaction_that_hides_its_own_abort_fails_with_that_cause(app, db, guarded):
    db.stock.insert_one({"_id": 1})

    async def add(session):
        with suppress(DuplicateKeyError):
            await stock(session, db).insert_one({"_id": 1}, session=session)

    job = await guarded(lambda job: job.transaction("add", add))
    async with app.worker():
        assert "must not catch" in (await reaches(app, job, "failed")).error


class Reason(Enum):
    STOLEN = 1


class Rejected(Exception):
    def __init__(self):
        super().__init__("No entry to mongodb://ada:hunter22@db/")
        self.reason, self.place = Reason.STOLEN, (1, 2)
        self.password, self.sent = "hunter22", {"api_key": "hunter22", "body": b"pwd=hunter22"}


async def replayed(app, function):
    """The error of a step, as a replay raises it."""
    caught = []

    @app.job
    async def work():
        try:
            await current_job().step("fails", function)
        except Exception as error:
            caught.append(error)
        await current_job().wait_for("go")

    job = await work.now()
    await drain(app)
    await app.signal("go", id=job.id)
    await drain(app)
    return caught[1]


async def test_a_recorded_error_keeps_the_types_of_its_attributes_and_no_password(app, db):
    async def log_in():
        raise Rejected

    error = await replayed(app, log_in)
    assert (type(error), error.reason, error.place) == (Rejected, Reason.STOLEN, (1, 2))
    assert "hunter22" not in repr(list(db.jobs_steps.find()))


async def test_a_replay_can_catch_an_error_of_pydantic(app):
    error = await replayed(app, lambda: TypeAdapter(int).validate_python("many"))
    assert (isinstance(error, ValidationError), "valid integer" in str(error)) == (True, True)
