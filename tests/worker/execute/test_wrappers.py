from contextlib import asynccontextmanager

import pytest

from scheduler import InvalidArguments
from tests.support.processes import exit_code
from tests.support.waiting import drain

JOBS = """
    group = JobGroup("g")
    local = threading.local()

    @app.lifespan
    async def first():
        yield {"pid": os.getpid(), "who": "first"}

    @app.lifespan
    async def second():
        yield {"who": "second"}

    @app.lifespan
    async def other():
        yield ["ignored"]

    @app.wrap
    def connection(job):
        local.job = job.name
        yield
        mark("left", name=local.job)

    def seen() -> tuple[str, bool, str]:
        resources = current_job().resources
        return local.job, resources["pid"] == os.getpid(), resources["who"]

    async def seen_async():
        return seen()

    thread = group.job("thread")(seen)
    loop = group.job("loop")(seen_async)
    child = group.job("child", run_in="process")(seen)
    child_loop = group.job("child-loop", run_in="process")(seen_async)
    app.include(group)
"""


async def test_wrappers_and_resources_are_there_wherever_a_group_s_handler_runs(deployment, app):
    deployment.define(JOBS)
    names = ["g.child", "g.child-loop", "g.loop", "g.thread"]
    jobs = [await app.now(name) for name in names]
    assert await exit_code(deployment.worker("--drain")) == 0
    assert [await app.result(job) for job in jobs] == [[name, True, "second"] for name in names]
    assert sorted(mark["name"] for mark in deployment.marks("left")) == names


async def test_wrappers_nest_in_order_and_see_the_handler_s_error(app):
    seen = []

    def noting(name):
        def wrapper(job):
            seen.append(name)
            try:
                yield
            except KeyError:
                seen.append(f"{name} saw it")
                raise

        return wrapper

    app.wrap(noting("outer"))
    app.wrap(noting("inner"))
    job = await app.job("work")(lambda: {}["x"]).now()
    await drain(app)
    assert seen == ["outer", "inner", "inner saw it", "outer saw it"]
    assert (await app.get(job)).error == "KeyError: 'x'"


def test_an_async_wrapper_is_refused(app):
    async def wrapper(job):
        yield

    for one in (wrapper, asynccontextmanager(wrapper)):
        with pytest.raises(InvalidArguments, match="middleware"):
            app.wrap(one)
