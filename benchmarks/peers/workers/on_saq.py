"""SAQ on uvloop and hiredis, with no timeout and no results kept."""

import asyncio

import uvloop
from harness import CONCURRENCY, URL, chunks, main, saw
from saq import Worker
from saq.queue.redis import RedisQueue


async def noop(context: object, *, n: int) -> None:
    saw(n)


async def fill() -> None:
    queue = RedisQueue.from_url(URL)
    for chunk in chunks(20):
        await asyncio.gather(*(queue.enqueue("noop", n=n, ttl=-1, timeout=0) for n in chunk))
    # A sweep at the worker's start can abort jobs that it has just taken. This holds sweeps off.
    await queue.sweep(lock=3600)
    await queue.disconnect()


async def work() -> None:
    await Worker(RedisQueue.from_url(URL), [("noop", noop)], concurrency=CONCURRENCY).start()


main(lambda: uvloop.run(fill()), lambda: uvloop.run(work()))
