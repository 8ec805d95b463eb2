"""What a type checker must see in users' code. `make lint` checks this file, and nothing runs it.

Each `type: ignore` marks a call that must be refused: strict mypy reports one that is not needed.
"""

from typing import assert_type

from scheduler import Job, Scheduler, current_job

app = Scheduler()


@app.job
async def label(parcel: int) -> None: ...


async def charge(cents: int) -> str:
    return str(cents)


def reserve(session: object, count: int) -> bool:
    return count > 0


async def reserve_async(session: object, count: int) -> bool:
    return count > 0


async def an_async_handler() -> None:
    job = current_job()
    assert_type(await job.step("a", charge, 1), str)
    assert_type(await job.step("a", reserve, None, count=1), bool)
    assert_type(await job.step("a", label.now, parcel=1), Job)
    assert_type(await job.options(retry=2).step("a", charge, cents=1), str)
    assert_type(await job.transaction("a", reserve, 1), bool)
    assert_type(await job.transaction("a", reserve_async, 1), bool)
    await label.now("1")  # type: ignore[arg-type]
    await job.step("a", charge, "1")  # type: ignore[call-overload]
    await job.step("a", charge)  # type: ignore[call-overload]
    await job.transaction("a", reserve, "1")  # type: ignore[call-overload]


def a_plain_handler() -> None:
    job = current_job().sync
    assert_type(job.step("a", charge, 1), str)
    assert_type(job.options(retry=2).transaction("a", reserve, 1), bool)
    assert_type(job.transaction("a", reserve_async, 1), bool)
    job.step("a", charge, "1")  # type: ignore[call-overload]
    job.transaction("a", reserve, "1")  # type: ignore[call-overload]
