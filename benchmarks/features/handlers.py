"""Jobs or values a second, from adding to the result, with a feature and without it."""

import asyncio
import time
from functools import partial
from typing import Any

from pydantic import BaseModel, SecretStr

from benchmarks.servers import Measures, noop
from scheduler import JobGroup, Scheduler, current_job

KEY = "benchmark-only-0123456789abcdef-0123456789"


class Line(BaseModel):
    n: int


def _define(app: Scheduler) -> dict[str, Any]:
    group = JobGroup("group")
    part = app.job(name="part", batch_lock=True)(noop)

    async def join(size: int) -> int:
        job = current_job()
        return len(await job.join(await job.step("add", part.push, [{}] * size)))

    async def secret(values: list[SecretStr]) -> None:
        pass

    async def plain(values: list[str]) -> None:
        pass

    async def typed(size: int) -> list[Line]:
        return [Line(n=n) for n in range(size)]

    async def untyped(size: int) -> list[Any]:
        return [{"n": n} for n in range(size)]

    grouped = group.job(name="plain")(plain)
    app.include(group)
    jobs = {one.__name__: app.job(one) for one in (noop, join, secret, plain, typed, untyped)}
    return jobs | {"grouped": grouped}


async def _rate(url: str, way: str, size: int, name: str, run_if: Any = None) -> float:
    app = Scheduler(url, database="handlers", secret_keys=[KEY])
    job, texts = _define(app)[name], [f"value {n}" for n in range(size)]
    values = [SecretStr(text) for text in texts] if name == "secret" else texts
    arguments = {"noop": [], "join": [size], "typed": [size], "untyped": [size]}.get(name, [values])

    async def call(target: Any, method: str, *args: Any) -> Any:
        if way == "async":
            return await getattr(target, method)(*args)
        return await asyncio.to_thread(getattr(target.sync, method), *args)

    async with app.worker() as worker:
        await call(app, "now", "noop")
        await worker.drain()
        started, adding = time.perf_counter(), job
        if run_if:
            adding = job.options(after=await call(app, "push", "part", [{}] * size), run_if=run_if)
        added = await call(adding, "now", *arguments)
        await worker.drain()  # Otherwise the figure would be the interval at which `result` looks.
        await call(job, "result", added)
        elapsed = time.perf_counter() - started
    await app.close()
    return size / elapsed


def measures(url: str, sizes: tuple[int, int]) -> Measures:
    def rate(*case: Any) -> float:
        return asyncio.run(_rate(url, *case))

    pairs = {
        "join / after": (["join"], ["noop", "succeeded"]),
        "run_if / after": (["noop", "ended"], ["noop", "succeeded"]),
        "secrets / text": (["secret"], ["plain"]),
        "typed result / dicts": (["typed"], ["untyped"]),
        "group / app": (["grouped"], ["plain"]),
    }
    return {
        f"{label}, {size}, {way}": (
            partial(rate, way, size, *ours),
            partial(rate, way, size, *base),
        )
        for size in sizes
        for label, (ours, base) in pairs.items()
        for way in ("async", "blocking")
    }
