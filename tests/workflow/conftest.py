from datetime import timedelta

import pytest


@pytest.fixture
async def run(app):
    """`await run()` drains, and `await run(days=3)` first moves the clock."""

    async def drain(**later):
        app.clock.advance(timedelta(**later))
        async with app.worker() as worker:
            await worker.drain()

    return drain
