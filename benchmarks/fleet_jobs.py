"""What the workers of `fleet` run."""

import asyncio
import time

from scheduler import Scheduler

app = Scheduler()


@app.job
async def noop() -> None:
    pass


@app.job(batch_lock=True, concurrency=20)
async def batched() -> None:
    pass


@app.job
async def nap() -> None:
    await asyncio.sleep(0.05)


@app.job
async def long_nap() -> None:
    await asyncio.sleep(0.1)


@app.job
async def clock() -> float:
    return time.time()
