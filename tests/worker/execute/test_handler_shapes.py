"""Whatever wraps a handler, its job succeeds only if its body has run."""

import asyncio
import contextlib
import functools

import pytest

from tests.support.waiting import drain


def plain(function, then=lambda value: value):
    @functools.wraps(function)
    def wrapper(*args):
        return then(function(*args))

    return wrapper


def not_awaiting(function, then=lambda value: value):
    @functools.wraps(function)
    async def wrapper(*args):
        return then(function(*args))

    return wrapper


def generator(task=None):
    yield "ran"


async def async_generator(task=None):
    yield "ran"


async def coroutine(task=None):
    return ["ran"]


class Callable:
    async def __call__(self, task=None):
        return ["ran"]


class Later:
    def __init__(self, waiting):
        self.waiting = waiting

    def __await__(self):
        return self.waiting.__await__()


RUN = {
    "consumed generator": plain(generator, list),
    "callable object": Callable(),
    "partial": functools.partial(coroutine),
    "partial of an object": functools.partial(Callable()),
    "coroutine": not_awaiting(coroutine),
    "coroutine in a coroutine": plain(not_awaiting(coroutine)),
    "awaitable": plain(coroutine, Later),
    "asyncio task": not_awaiting(coroutine, asyncio.ensure_future),
}
FAIL = {
    "a generator": plain(generator),
    "a generator, from async": not_awaiting(generator),
    "an async generator": plain(async_generator),
    "an async generator, from a coroutine": plain(not_awaiting(async_generator)),
    "a context manager": contextlib.contextmanager(generator),
    "a context manager, async": contextlib.asynccontextmanager(async_generator),
}


def hidden(task=None, shape: str = ""):
    return (RUN | FAIL)[shape]()


def check(shape, job):
    if shape in RUN:
        assert (job.state, job.result) == ("succeeded", ["ran"]), shape
    else:
        assert job.state == "failed", shape
        assert f"returned {shape.split(',')[0]}, so its work was not done" in job.error


async def test_a_job_succeeds_only_if_its_body_ran(app):
    jobs = {shape: await app.job(shape)(one).now() for shape, one in (RUN | FAIL).items()}
    await drain(app)
    for shape, job in jobs.items():
        check(shape, await app.get(job.id))


async def test_a_job_in_a_child_process_succeeds_only_if_its_body_ran(app):
    work = app.job(run_in="process", concurrency=1)(hidden)
    jobs = {shape: await work.now(shape=shape) for shape in RUN | FAIL}
    await drain(app)
    for shape, job in jobs.items():
        check(shape, await app.get(job.id))


async def test_a_task_finishes_only_if_its_functions_body_ran(app):
    for shape, function in (RUN | FAIL).items():
        tasks = app.tasks(shape, attempts=1)
        await tasks.add(1)
        await tasks.run(function)
        check(shape, await tasks.get(1))


async def test_middleware_that_returns_call_next_without_await_runs_the_handler(app):
    @app.middleware
    async def forgetful(job, call_next):
        return call_next()

    job = await app.job(coroutine).now()
    await drain(app)
    assert (await app.get(job.id)).result == ["ran"]


@pytest.mark.parametrize("wrap", [plain, not_awaiting])
async def test_a_result_that_gives_itself_when_awaited_ends_the_run(app, wrap):
    class Model(dict):
        def __await__(self):
            yield from ()
            return self

    job = await app.job("save")(wrap(lambda: Model(saved=True))).now()
    await drain(app)
    assert (await app.get(job.id)).state == "succeeded"
