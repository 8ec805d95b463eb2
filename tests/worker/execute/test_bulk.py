import asyncio
import logging
import time
from datetime import timedelta
from decimal import Decimal

import pytest
from bson import ObjectId
from pydantic import BaseModel

from scheduler import (
    Abort,
    InvalidArguments,
    JobGroup,
    Limit,
    Rate,
    Retry,
    Snooze,
    current_job,
)
from scheduler.model.retry import MAX_LOSSES
from scheduler.testing.harness import SchedulerTest
from scheduler.worker.fetch import slots
from tests.support.faults import failing
from tests.support.processes import exit_code
from tests.support.waiting import drain, reaches, until


class Page(BaseModel):
    number: int


async def states(app, ids):
    return [(await app.get(id)).state for id in ids]


def held_calls(app, size, **options):
    """A handler whose calls last until `go` is set."""
    calls, go = [], asyncio.Event()

    @app.bulk(size, **options)
    async def hold(items: list[int]):
        calls.append(items)
        await go.wait()

    return hold, calls, go


async def test_items_arrive_in_order_in_lists_and_each_is_a_job(app, caplog):
    calls, events = [], []
    for kind in ("started", "succeeded"):
        app.on(kind)(lambda event: events.append((event.type, event.job.id)))

    @app.bulk(size=4)
    async def index(pages: list[Page]) -> list[Decimal | Exception]:
        calls.append([page.number for page in pages])
        return [Decimal(page.number) / 2 for page in pages]

    ids = await index.push(Page(number=n) for n in range(9))
    ids.append((await index.now(Page(number=9))).id)
    with caplog.at_level(logging.INFO):
        await drain(app)
    assert sorted(calls) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [await index.result(id) for id in ids] == [Decimal(n) / 2 for n in range(10)]
    job = await app.get(ids[1])
    assert (job.data, len(job.runs)) == ({"item": {"number": 1}}, 1)
    assert sorted(events) == [(kind, id) for kind in ("started", "succeeded") for id in ids]
    assert "Succeeded" not in caplog.text


async def test_each_item_has_its_own_outcome_even_if_middleware_returns_nothing(app):
    group = JobGroup("shop", retry=Retry(2, delay="1 hour"), batch_lock=True)

    @group.bulk(10)
    def send(items: list[int]):
        return ["sent", ValueError("full"), Abort("gone"), Snooze("1 hour"), None]

    @app.middleware
    async def forgetful(job, call_next):
        await call_next()

    app.include(group)
    ids = await send.push(range(5))
    await drain(app)
    jobs = [await app.get(id) for id in ids]
    assert [(job.state, job.attempt, job.result, job.error) for job in jobs] == [
        ("succeeded", 1, "sent", None),
        ("queued", 1, None, "ValueError: full"),
        ("failed", 1, None, "Abort: gone"),
        ("queued", 0, None, None),
        ("succeeded", 1, None, None),
    ]


async def test_when_the_handler_raises_each_job_retries_by_its_own_count(app):
    @app.bulk(10, retry=Retry(2, delay=0))
    async def send(items: list[int]):
        raise OSError("down")

    jobs = [await send.options(retry=retry).now(0) for retry in (1, None, Retry(3, delay=0))]
    await drain(app)
    assert [len((await reaches(app, job, "failed")).runs) for job in jobs] == [1, 2, 3]


@pytest.mark.parametrize(("value", "cause"), [([1], "a list of 1"), ("ab", "a value of type str")])
async def test_a_wrong_return_value_fails_the_call_but_a_bad_item_keeps_its_cause(
    app, make_app, db, value, cause
):
    calls = []

    @app.bulk(10)
    async def send(items: list[int]):
        calls.append(items)
        return value

    ids = await make_app().push("send", [{"item": item} for item in (1, "x", 2, 3)])
    db.jobs.update_one({"_id": ObjectId(ids[3])}, {"$set": {"meta": 5}})
    await drain(app)
    errors = [(await app.get(id)).error for id in ids]
    assert calls == [[1, 2]]
    assert await states(app, ids) == ["failed"] * 4
    assert f"returned {cause} for 2 items" in errors[0]
    assert "valid integer" in errors[1]
    assert "wrong type in meta" in errors[3]


async def test_cancelling_one_item_ends_it_and_not_the_call(app):
    hold, calls, go = held_calls(app, 3)
    ids = await hold.push(range(3))
    async with app.worker() as worker:
        await until(lambda: calls)
        await app.cancel(id=ids[0])
        for percent in (1, 2):  # By the second, a heartbeat has passed on the cancel.
            worker.runs[0].context.progress(percent)

            async def stored(percent=percent):
                return (await app.get(ids[0])).progress == percent

            await until(stored)
        go.set()
        await worker.drain()
    assert calls == [[0, 1, 2]]
    assert await states(app, ids) == ["cancelled", "succeeded", "succeeded"]
    assert (await app.get(ids[2])).progress == 2


async def test_one_lost_lock_or_a_shutdown_stops_the_call_and_uses_no_attempt(app, db):
    hold, calls, _ = held_calls(app, 3)
    ids = await hold.push(range(3))
    async with app.worker():
        await until(lambda: calls)
        db.jobs.update_one({"_id": ObjectId(ids[1])}, {"$set": {"lockToken": ObjectId()}})
        await until(lambda: len(calls) == 2)
    assert calls == [[0, 1, 2], [0, 2]]
    job = await app.get(ids[2])
    assert (job.state, job.attempt) == ("queued", 0)
    assert [run.outcome for run in job.runs] == ["interrupted"] * 2


async def test_a_timeout_fails_every_item(app):
    hold, _, _ = held_calls(app, 3, timeout=0.05)
    ids = await hold.push(range(2))
    await drain(app)
    assert ["timed out" in (await app.get(id)).error for id in ids] == [True, True]


async def test_a_full_list_starts_at_once_and_a_short_one_after_its_first_items_wait(app):
    hold, calls, go = held_calls(app, 3, wait="1 hour")
    go.set()
    await hold.push(range(2))
    async with app.worker():
        await hold.push(range(2, 4))
        await until(lambda: calls)
        app.clock.advance(timedelta(minutes=59))
        last = await hold.now(4)
        app.clock.advance(timedelta(minutes=1))
        await reaches(app, last, "succeeded")
    assert calls == [[0, 1, 2], [3, 4]]


async def test_a_drain_in_a_test_does_not_wait_for_a_full_list(app):
    hold, calls, go = held_calls(app, 3, wait="1 hour")
    go.set()
    await hold.now(1)
    await SchedulerTest(app, "", "").drain()
    assert calls == [[1]]


async def test_a_call_is_bounded_in_bytes(app):
    sizes = []

    @app.bulk(100)
    async def store(items: list[bytes]):
        sizes.append(len(items))

    await store.push([bytes(900_000)] * 10)
    await drain(app)
    assert sum(sizes) == 10
    assert max(sizes) <= 8


@pytest.mark.parametrize(
    "limit", [{"concurrency": 2}, {"global_limit": 2}, {"rate_limit": Rate(2, "1 hour")}]
)
@pytest.mark.parametrize("overridden", [False, True])
async def test_limits_count_calls(app, limit, overridden):
    hold, calls, go = held_calls(app, 5, **({} if overridden else limit))

    @app.job(priority=-1)
    async def later(): ...

    if overridden:
        await app.override("hold", **limit)
    await hold.push(range(30))
    async with app.worker() as worker:
        await until(lambda: len(calls) >= 2)
        await reaches(app, await later.now(), "succeeded")
        assert sorted(calls) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
        go.set()
        await worker.drain(patience=1)
    assert len(calls) == (2 if "rate_limit" in limit else 6)


async def test_locking_stops_while_many_items_outcomes_cannot_be_stored(
    make_app, replica_set, mongo, monkeypatch
):
    monkeypatch.setattr(slots, "MAX_UNSTORED_JOBS", 20)
    app, seen, other_ran = make_app(f"{replica_set.url}?appName=faulty"), [], asyncio.Event()

    @app.bulk(10, keep=0, concurrency=1, lock_limit=100)
    async def note(items: list[int]):
        seen.extend(items)

    @app.job(priority=-1)
    async def other():
        other_ran.set()

    namespace = f"{app.settings.database_name}.jobs"
    async with app.worker() as worker:
        with failing(mongo, ["delete"], "alwaysOn", errorCode=13, namespace=namespace):
            await note.push(range(100))
            await until(lambda: len(seen) >= 20)
            await other.now()
            await until(other_ran.is_set)
            assert len(seen) == 20
        await worker.drain()
    assert seen == list(range(100))


async def test_competing_workers_run_each_item_once(make_app):
    seen, apps = [], [make_app() for _ in range(3)]
    for app in apps:

        @app.bulk(20, concurrency=2)
        async def note(items: list[int]):
            seen.extend(items)

    await note.push(range(1000))
    await asyncio.gather(*map(drain, apps))
    assert sorted(seen) == list(range(1000))


async def test_the_current_job_is_the_call_and_has_no_steps(app):
    keys = []

    @app.bulk(2, retry=Retry(2, delay=0))
    async def send(items: list[int]):
        keys.append(current_job().idempotency_key)
        await current_job().step("one", time.time)

    ids = await send.push(range(4))
    await drain(app)
    assert "has no steps" in (await app.get(ids[0])).error
    assert sorted(map(keys.count, set(keys))) == [2, 2]


def takes_a_list(items: list[int]): ...
def takes_two(items: list[int], more: int): ...
def takes_a_number(item: int): ...


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (takes_a_list, {"size": 0}, "size"),
        (takes_a_list, {"size": 10_001}, "at most 10,000"),
        (takes_a_list, {"size": takes_a_list}, "needs a size"),
        (takes_a_list, {"global_limit": Limit(1, per="item")}, "no per="),
        (takes_a_list, {"every": "1 hour"}, "no every="),
        (takes_two, {}, "one parameter"),
        (takes_a_number, {}, "as list"),
    ],
)
def test_a_wrong_definition_is_refused(app, function, options, cause):
    with pytest.raises(InvalidArguments, match=cause):
        app.bulk(**{"size": 5} | options)(function)


def test_a_wrong_item_is_refused_before_any_is_stored(app, db):
    with pytest.raises(InvalidArguments, match="Item 1500"):
        app.bulk(5)(takes_a_list).sync.push([*range(1500), "x"])
    assert not db.jobs.count_documents({})


async def test_a_child_process_gives_each_item_its_outcome(app, deployment):
    deployment.define("""
        @app.bulk(10, run_in="process")
        def halve(items: list[int]):
            mark("call", items=items)
            return [ValueError("odd") if item % 2 else item // 2 for item in items]
    """)
    ids = await app.push("halve", [{"item": item} for item in (4, "x", 3)])
    worker = deployment.worker()

    async def ended():
        return await states(app, ids) == ["succeeded", "failed", "failed"]

    await until(ended)
    (call,) = deployment.marks("call")
    assert call["items"] == [4, 3]
    assert call["pid"] != worker.pid
    assert await app.result(ids[0]) == 2
    assert "valid integer" in (await app.get(ids[1])).error
    assert (await app.get(ids[2])).error == "ValueError: odd"


async def test_an_item_that_kills_its_child_process_fails_alone(app, deployment):
    deployment.define("""
        @app.bulk(4, run_in="process")
        def risky(items: list[int]):
            if 0 in items:
                os._exit(3)
    """)
    ids = await app.push("risky", [{"item": item} for item in range(4)])
    deployment.worker()

    async def ended():
        return not await app.count(state=["queued", "running"])

    await until(ended)
    jobs = [await app.get(id) for id in ids]
    assert [(job.state, job.attempt) for job in jobs] == [("failed", 1)] + [("succeeded", 1)] * 3
    assert jobs[0].error == "ProcessDied: The job's process exited with code 3."
    assert [run.outcome for run in jobs[3].runs] == ["lost", "succeeded"]
    assert "exited with code 3" in jobs[3].runs[0].error


async def test_a_worker_that_exits_during_a_hung_call_gives_back_every_item(app, deployment):
    deployment.define("""
        @app.bulk(10)
        def hang(items: list[int]):
            mark("call")
            threading.Event().wait()
    """)
    ids = await app.push("hang", [{"item": item} for item in range(3)])
    worker = deployment.worker(shutdown_timeout=0)
    await until(lambda: deployment.marks("call"))
    worker.terminate()
    await exit_code(worker)
    assert await states(app, ids) == ["queued"] * 3


async def test_an_item_that_kills_its_worker_ends_alone(app, db, deployment):
    deployment.define("""
        @app.bulk(27)
        async def risky(items: list[int]):
            if 13 in items:
                mark("kill", size=len(items))
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    await app.push("risky", [{"item": item} for item in range(60)])
    unfinished = {"state": {"$in": ["queued", "running"]}}
    while db.jobs.count_documents(unfinished):
        worker = deployment.worker(lock_lifetime=1, process_every=0.05)
        await until(lambda one=worker: one.poll() or not db.jobs.count_documents(unfinished))
    assert [job["data"]["item"] for job in db.jobs.find({"state": "failed"})] == [13]
    sizes = [mark["size"] for mark in deployment.marks("kill")]
    assert len(sizes) == MAX_LOSSES
    assert all(size <= most for size, most in zip(sizes, [27, 9, 3, 1, 1], strict=True))
