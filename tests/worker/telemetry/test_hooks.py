import asyncio
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar

import pytest

from scheduler import InvalidArguments, Retry
from tests.support.waiting import drain


async def test_a_failing_job_is_announced_as_retrying_then_failed_and_never_succeeded(app):
    @app.job(retry=Retry(2, delay=0))
    async def broken():
        raise KeyError("k")

    await broken.now()
    worker = app.worker()
    stream = worker.events()
    async with worker:
        await worker.drain()
    events = [event async for event in stream]
    assert [(event.type, event.job and event.job.state) for event in events] == [
        ("started", "running"),
        ("retrying", "queued"),
        ("started", "running"),
        ("failed", "failed"),
        ("stopped", None),
    ]
    assert isinstance(events[3].exception, KeyError)
    assert events[3].job == await app.get(events[3].job.id)


async def test_a_listener_hears_its_name_after_the_write(app):
    heard = []

    @app.on("succeeded", name="a")
    def listen(event):
        heard.append((event.job.name, event.job.result, app.sync.get(event.job.id).state))

    for name in "ab":
        await app.job(name)(lambda: 7).now()
    await drain(app)
    assert heard == [("a", 7, "succeeded")]
    with pytest.raises(InvalidArguments, match='Did you mean "succeeded"'):
        app.on("succeed")


async def test_listeners_that_raise_or_hang_affect_nothing(app):
    never, heard = threading.Event(), []

    async def hang(event):
        await asyncio.Event().wait()

    async def leave(event):
        raise SystemExit

    for kind in ("started", "succeeded"):
        for listener in (hang, leave, lambda _: never.wait(), lambda _: 1 / 0, heard.append):
            app.on(kind)(listener)
    await app.job("noop")(lambda: None).push([{}] * 5)
    await drain(app)
    never.set()
    assert (await app.count(state="succeeded"), len(heard)) == (5, 10)


async def test_middleware_wraps_runs_in_order_and_its_context_reaches_threads(app):
    tenant, order = ContextVar("tenant"), []

    @app.middleware
    async def outer(job, call_next):
        tenant.set(job.meta["tenant"])
        order.append("outer")
        return await call_next()

    @app.middleware
    async def inner(job, call_next):
        order.append("inner")
        return (await call_next(job)).upper()

    job = await app.job("whose")(lambda: tenant.get()).options(meta={"tenant": "t1"}).now()
    await drain(app)
    assert ((await app.get(job.id)).result, order) == ("T1", ["outer", "inner"])


async def test_lifespans_surround_all_runs(app):
    order = []

    @app.lifespan
    async def pool():
        order.append("open")
        yield
        order.append("close")

    @app.lifespan
    @asynccontextmanager
    async def client():
        order.append("connect")
        yield

    await app.job("use")(lambda: order.append("use")).now()
    await drain(app)
    assert order == ["open", "connect", "use", "close"]


async def test_a_lifespan_that_fails_stops_the_worker_from_starting(app):
    @app.lifespan
    async def pool():
        raise OSError("no pool")
        yield

    with pytest.raises(OSError, match="no pool"):
        await drain(app)
