from contextlib import AsyncExitStack

from scheduler import current_job
from tests.support.waiting import reaches, until


async def test_workers_on_a_standalone_server_each_get_a_share_of_a_trickle(make_app, standalone):
    app, caller, ran = make_app(standalone.url, process_every=0.1), make_app(standalone.url), set()
    app.job("mail")(lambda: ran.add(current_job().locked.locked_by))

    async def all_have_run_one():
        await reaches(caller, await caller.now("mail"), "succeeded")
        return len(ran) == 3

    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(app.worker())
        await until(all_have_run_one)
    assert await caller.count() <= 60
