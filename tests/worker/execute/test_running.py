import asyncio
import functools
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID, uuid4

import pytest
from bson import ObjectId
from pydantic import BaseModel, ConfigDict, Field

from scheduler import InvalidArguments, SchedulerError, current_job
from tests.support.profiler import profiled
from tests.support.waiting import drain, reaches, until


async def test_a_job_runs_and_keeps_its_result(app):
    @app.job
    async def add(a: int, b: int = 2):
        return {"sum": a + b}

    job = await add.now(a=1)
    assert (job.state, job.created, job.attempt) == ("queued", True, 0)
    assert job == await app.get(job.id)
    await drain(app)
    job = await app.get(job.id)
    assert (job.state, job.result, job.error, job.attempt) == ("succeeded", {"sum": 3}, None, 1)
    assert job.next_run_at is None
    assert await add(a=1) == {"sum": 3}


async def test_a_job_that_raises_fails_with_its_error(app):
    @app.job
    def broken():
        raise ValueError("no mongodb://me:hunter2@db here")

    job = await broken.now()
    await drain(app)
    job = await app.get(job.id)
    assert job.state == "failed"
    assert job.error.startswith("ValueError: no mongodb://me:")
    assert "in broken" in job.runs[0].traceback
    assert "hunter2" not in job.error


async def test_async_handlers_run_on_the_loop_and_plain_ones_on_threads(app):
    @app.job
    async def on_loop():
        return [threading.get_ident(), current_job().name]

    @app.job
    def on_thread():
        return [threading.get_ident(), current_job().name]

    first, second = await on_loop.now(), await on_thread.now()
    await drain(app)
    assert (await app.get(first.id)).result == [threading.get_ident(), "on_loop"]
    ident, name = (await app.get(second.id)).result
    assert (ident != threading.get_ident(), name) == (True, "on_thread")


async def test_an_async_handler_behind_a_plain_decorator_is_awaited(app):
    def plain(function):
        return functools.wraps(function)(lambda **kwargs: function(**kwargs))

    @app.job
    @plain
    async def wrapped(n: int):
        return n

    job = await wrapped.now(n=4)
    await drain(app)
    assert (await app.get(job.id)).result == 4


class Colour(Enum):
    RED = "red"


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    order_id: UUID = Field(alias="orderId")
    day: date
    count: int = Field(default=0, serialization_alias="n")
    colour: Colour


@dataclass
class Line:
    owner: ObjectId
    price: Decimal


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Order, Order(orderId=uuid4(), day=date(2027, 1, 31), colour=Colour.RED, count=5)),
        (list[Line], [Line(ObjectId(), Decimal("0.10"))]),
        (datetime, datetime(2027, 1, 1, 12, 0, 0, 123000, UTC)),
        (timedelta, timedelta(days=400, microseconds=1)),
        (set[int], {1, 2}),
        (tuple[int, bytes], (1, b"\xff")),
        (Colour | None, Colour.RED),
        (dict, {"a.b": 1, "$gt": {"$set": 2}, "": None}),
        (int, -(2**63)),
        (float, float("inf")),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_arguments_come_back_as_their_annotated_types(app, kind, value):
    seen = []

    @app.job
    async def take(value: kind):
        seen.append(value)
        return value

    job = await take.now(value=value)
    await drain(app)
    assert (seen, type(seen[0])) == ([value], type(value))
    assert (await app.get(job.id)).result == job.data["value"]


async def test_data_that_no_longer_fits_the_signature_fails_the_run(app, make_app):
    @app.job
    async def greet(user_id: str): ...

    job = await make_app().now("greet", {"user": "u1"})
    await drain(app)
    assert (await app.get(job.id)).error.startswith("InvalidArguments: Wrong arguments")


async def test_a_handler_sees_its_job(app):
    @app.job
    async def look(**data):
        job = current_job()
        return [job.id, job.attempt, job.meta, job.scheduled_at, job.cancelled, data]

    job = await app.now("look", {"when": 1, "self": 2}, meta={"tenant": "t"})
    await drain(app)
    expected = [job.id, 1, {"tenant": "t"}, job.next_run_at, False, {"when": 1, "self": 2}]
    assert (await app.get(job.id)).result == expected
    with pytest.raises(SchedulerError, match="outside a running job"):
        current_job()


async def test_a_job_waits_for_its_time(app):
    @app.job
    async def remind(): ...

    job = await remind.schedule("in 3 days")
    far = await remind.schedule(datetime(9000, 1, 1, tzinfo=UTC))
    async with app.worker() as worker:
        await worker.drain()
        assert (await app.get(job.id)).state == "queued"
        app.clock.advance(timedelta(days=3))
        await reaches(app, job, "succeeded")
    assert (await app.get(far.id)).state == "queued"


async def test_a_job_added_in_the_same_process_does_not_wait_for_a_poll(make_app):
    app = make_app(process_every="1 hour")

    @app.job
    async def ping(): ...

    async with app.worker() as worker:
        await worker.drain()
        await reaches(app, await ping.now(), "succeeded")
        await reaches(app, await asyncio.to_thread(ping.sync.schedule, "in 50ms"), "succeeded")


@pytest.mark.parametrize(
    ("settings", "options", "names", "most"),
    [
        ({}, {"concurrency": 3}, 1, 3),
        ({}, {"concurrency": 5, "lock_limit": 2}, 1, 2),
        ({"default_concurrency": 2}, {}, 2, 4),
        ({"default_lock_limit": 1}, {}, 2, 2),
        ({"max_concurrency": 4}, {}, 3, 4),
    ],
)
async def test_a_worker_fills_its_limits_and_no_more(make_app, settings, options, names, most):
    app, gate, inside, peaks = make_app(**settings), asyncio.Event(), [], []

    async def hold():
        inside.append(1)
        peaks.append(len(inside))
        await gate.wait()
        await asyncio.sleep(0)
        inside.pop()

    for name in range(names):
        await app.job(f"n{name}", **options)(hold).push([{}] * 15)
    async with app.worker() as worker:
        await until(lambda: len(inside) >= most)
        assert await app.count(state="running") == most
        gate.set()
        await worker.drain()
    assert (max(peaks), len(peaks)) == (most, 15 * names)


async def test_names_and_exclude_limit_a_worker(app):
    for name in ("send-mail", "send-sms", "resize"):
        await app.job(name)(lambda: None).now()
    await drain(app, names=["send-*"], exclude=["*-sms"])
    assert [job.name async for job in app.jobs(state="succeeded")] == ["send-mail"]
    with pytest.raises(InvalidArguments, match="No job's name matches 'sned-\\*'"):
        app.worker(names=["sned-*"])


async def test_each_job_takes_one_find_and_modify_on_locked_at(app, db):
    await app.job("noop")(lambda: None).push([{}] * 30)
    with profiled(db) as profile:
        await drain(app)
    locks = list(profile.find({"command.findAndModify": "jobs"}))
    assert len(locks) == 30
    for lock in locks:
        assert lock["command"]["query"]["lockedAt"] is None
        assert lock["command"]["writeConcern"] == {"w": "majority", "j": True}


async def test_it_all_works_on_a_standalone_server(make_app, standalone):
    app = make_app(standalone.url)
    await app.job("noop")(lambda: 1).push([{}] * 50)
    await drain(app)
    assert await app.count(state="succeeded") == 50


async def test_a_running_worker_takes_and_drops_names(app):
    first, second = (app.job(name)(lambda: None) for name in "ab")
    async with app.worker(names=["a"]) as worker:
        worker.unprocess("a")
        left, taken = await first.now(), await second.now()
        worker.process("b")
        await worker.drain()
        assert (worker.names, worker.stopped) == (["b"], False)
    assert [(await app.get(job)).state for job in (left, taken)] == ["queued", "succeeded"]
    assert worker.stopped
