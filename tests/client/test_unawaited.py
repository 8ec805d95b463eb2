import asyncio
import inspect

import pytest


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_call_that_plain_code_drops_logs_an_error_each_time(app, caplog):
    send = app.job("send")(lambda: None)

    def view():
        for _ in range(2):
            send.now()
        send.schedule("in 1 hour")
        send.options(priority=1).push([{}])
        app.every("1 hour", "send")

    await asyncio.to_thread(view)
    errors = [record.message for record in caplog.records if record.levelname == "ERROR"]
    assert len(errors) == 5
    assert __file__ in errors[0]
    assert ".sync.now(...)" in errors[0]
    assert await app.count() == 0


async def test_plain_code_can_still_pass_the_call_to_a_loop(app, caplog):
    send = app.job("send")(lambda: None)

    def script():
        assert inspect.iscoroutinefunction(send.now)
        assert asyncio.iscoroutinefunction(app.now)
        assert "name" in inspect.signature(app.now).parameters
        asyncio.run(send.now())
        send.sync.now()

    await asyncio.to_thread(script)
    assert await app.count() == 2
    assert "never awaited" not in caplog.text
