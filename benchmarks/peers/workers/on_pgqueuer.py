"""PgQueuer on uvloop and a pool of asyncpg, with its default tables, which are durable.

It has no cap on concurrency here, since a cap must be at least twice the batch size.
"""

import asyncpg
import uvloop
from harness import URL, chunks, main, saw
from pgqueuer import AsyncpgPoolDriver, Job, Queries, QueueManager


async def fill() -> None:
    async with asyncpg.create_pool(URL) as pool:
        queries = Queries(AsyncpgPoolDriver(pool))
        await queries.install()
        for chunk in chunks(5000):
            payloads = [b"%d" % n for n in chunk]
            await queries.enqueue(["noop"] * len(chunk), payloads, [0] * len(chunk))


async def work() -> None:
    async with asyncpg.create_pool(URL, min_size=2) as pool:
        manager = QueueManager(Queries(AsyncpgPoolDriver(pool)))

        @manager.entrypoint("noop")
        async def noop(job: Job) -> None:
            saw(int(job.payload))

        await manager.run(batch_size=500)


main(lambda: uvloop.run(fill()), lambda: uvloop.run(work()))
