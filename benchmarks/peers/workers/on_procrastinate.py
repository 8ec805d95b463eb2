"""Procrastinate on uvloop, with an async task, a connection for each slot and no jobs kept."""

import logging

import uvloop
from harness import CONCURRENCY, URL, chunks, main, saw
from procrastinate import App, PsycopgConnector

# It warns of an app in the main module, which matters only when another module imports it.
logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)
app = App(connector=PsycopgConnector(conninfo=URL, max_size=CONCURRENCY + 1))


@app.task(name="noop")
async def noop(n: int) -> None:
    saw(n)


async def fill() -> None:
    async with app.open_async():
        await app.schema_manager.apply_schema_async()
        for chunk in chunks(1000):
            await noop.batch_defer_async(*({"n": n} for n in chunk))


async def work() -> None:
    async with app.open_async():
        await app.run_worker_async(concurrency=CONCURRENCY, delete_jobs="successful")


main(lambda: uvloop.run(fill()), lambda: uvloop.run(work()))
