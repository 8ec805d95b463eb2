"""Workflows of no-op steps on an embedded worker, or bare inserts. It prints steps a second.

Usage: SCRIPT URL WORKFLOWS STEPS VARIANT
"""

import asyncio
import sys
import time

import pymongo

from scheduler import Scheduler, current_job

URL, WORKFLOWS, STEPS, VARIANT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]

app = Scheduler(URL)


def plain(n: int) -> int:
    return n


async def awaited(n: int) -> int:
    return n


@app.job(concurrency=WORKFLOWS)
async def on_loop(steps: int) -> None:
    job = current_job()
    for n in range(steps):
        await job.step("step", awaited, n)


@app.job(concurrency=WORKFLOWS)
def on_thread(steps: int) -> None:
    job = current_job().sync
    for n in range(steps):
        job.step("step", plain, n)


async def workflows(steps: int) -> None:
    definition = on_loop if VARIANT == "async" else on_thread
    await definition.push([{"steps": steps}] * WORKFLOWS)
    await worker.drain()
    if await app.count(state="failed"):
        raise RuntimeError("A workflow has failed.")


async def inserts(steps: int) -> None:
    async def one_after_another() -> None:
        for n in range(steps):
            await client.peers.bare.insert_one({"n": n})

    def on_a_thread() -> None:
        for n in range(steps):
            blocking.peers.bare.insert_one({"n": n})

    if VARIANT == "bare async":
        await asyncio.gather(*(one_after_another() for _ in range(WORKFLOWS)))
    else:
        await asyncio.gather(*(asyncio.to_thread(on_a_thread) for _ in range(WORKFLOWS)))


async def main() -> None:
    work = inserts if VARIANT.startswith("bare") else workflows
    async with worker, client:
        await work(20)
        began = time.perf_counter()
        await work(STEPS)
        print(WORKFLOWS * STEPS / (time.perf_counter() - began))


worker, client, blocking = app.worker(), pymongo.AsyncMongoClient(URL), pymongo.MongoClient(URL)
asyncio.run(main())
