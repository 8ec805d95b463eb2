"""taskiq-mongodb on uvloop, with no result backend and no check of arguments.

This is the receiver that `taskiq worker` runs, without the parent process. The broker claims one
message after another whatever the settings, and deletes each once it has run.
"""

import asyncio

import uvloop
from harness import CONCURRENCY, URL, chunks, main, saw
from taskiq.receiver import Receiver
from taskiq_mongodb import MongoBroker

broker = MongoBroker(URL, "peers", collection_name="jobs")


@broker.task("noop")
async def noop(n: int) -> None:
    saw(n)


async def fill() -> None:
    await broker.startup()
    for chunk in chunks(20):
        await asyncio.gather(*map(noop.kiq, chunk))
    await broker.shutdown()


async def work() -> None:
    broker.is_worker_process = True
    receiver = Receiver(
        broker, validate_params=False, max_async_tasks=CONCURRENCY, max_prefetch=CONCURRENCY
    )
    await receiver.listen(asyncio.Event())


main(lambda: uvloop.run(fill()), lambda: uvloop.run(work()))
