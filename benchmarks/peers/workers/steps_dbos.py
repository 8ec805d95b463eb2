"""The same workflows on DBOS, started directly and not through a queue. See steps_ours.py."""

import asyncio
import sys
import time

from dbos import DBOS

URL, WORKFLOWS, STEPS, VARIANT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]

DBOS(config={"name": "peers", "system_database_url": URL, "log_level": "ERROR"})


@DBOS.step()
def plain(n: int) -> int:
    return n


@DBOS.step()
async def awaited(n: int) -> int:
    return n


@DBOS.workflow()
async def on_loop(steps: int) -> None:
    for n in range(steps):
        await awaited(n)


@DBOS.workflow()
def on_thread(steps: int) -> None:
    for n in range(steps):
        plain(n)


async def all_on_loop(steps: int) -> None:
    await asyncio.gather(*(on_loop(steps) for _ in range(WORKFLOWS)))


def all_on_threads(steps: int) -> None:
    for handle in [DBOS.start_workflow(on_thread, steps) for _ in range(WORKFLOWS)]:
        handle.get_result()


DBOS.launch()
with asyncio.Runner() as runner:
    for steps in (20, STEPS):
        began = time.perf_counter()
        runner.run(all_on_loop(steps)) if VARIANT == "async" else all_on_threads(steps)
    print(WORKFLOWS * STEPS / (time.perf_counter() - began))
    DBOS.destroy()
