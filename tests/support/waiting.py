"""Waits on conditions, so that no test sleeps for a guessed time."""

import asyncio
import inspect
import os
import time

PATIENCE = float(os.environ.get("TEST_PATIENCE", "45"))


async def until(condition):
    """Return the first truthy value of `condition`, which may be async."""
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"Never came true: {inspect.getsource(condition)}"
        await asyncio.sleep(0.01)


async def reaches(app, job, state):
    """The job's snapshot, once it is in `state`."""

    async def there():
        seen = await app.get(job.id)
        return seen and seen.state == state and seen

    return await until(there)


async def drain(app, **selection):
    async with app.worker(**selection) as worker:
        await worker.drain()
