"""arq on uvloop and hiredis, with no results kept and no pause between polls."""

import asyncio

import uvloop
from arq import Worker, create_pool, func
from arq.connections import RedisSettings
from harness import CONCURRENCY, URL, chunks, main, saw

REDIS = RedisSettings.from_dsn(URL)


async def noop(context: object, n: int) -> None:
    saw(n)


async def fill() -> None:
    pool = await create_pool(REDIS)
    for chunk in chunks(20):
        await asyncio.gather(*(pool.enqueue_job("noop", n) for n in chunk))
    await pool.aclose()


async def work() -> None:
    await Worker(
        [func(noop, name="noop")],
        redis_settings=REDIS,
        max_jobs=CONCURRENCY,
        keep_result=0,
        log_results=False,
        poll_delay=0,
    ).async_run()


main(lambda: uvloop.run(fill()), lambda: uvloop.run(work()))
