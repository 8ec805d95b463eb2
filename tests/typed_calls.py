"""What a type checker must see in users' code. `make lint` checks this file, and nothing runs it.

Each `type: ignore` marks a call that must be refused: strict mypy reports one that is not needed.
"""

from decimal import Decimal
from typing import assert_type

from scheduler import Job, JobGroup, Scheduler, current_job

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


billing = JobGroup("billing", retry=3)
JobGroup("billing", retries=3)  # type: ignore[call-arg]
app.include(billing)


@billing.job
async def invoice(account_id: str) -> Decimal:
    return Decimal(account_id)


@billing.job("count", priority="high")
def count(table: str) -> list[int]:
    return [len(table)]


@billing.job(exclude_args=["session"])
async def audit(session: object) -> bool:
    return session is None


async def results() -> None:
    job = await invoice.now("a1")
    assert_type(await invoice.result(job, timeout=30), Decimal)
    assert_type(await count.result(job.id), list[int])
    assert_type(await audit.result(await audit.now()), bool)
    assert_type(await label.result(job), None)
    assert_type(await invoice("a1"), Decimal)
    await invoice.now(1)  # type: ignore[arg-type]
    await count.options(priority=1).schedule("1 hour", tabel="a")  # type: ignore[call-arg]


def blocking_results() -> None:
    job = invoice.sync.now(account_id="a1")
    assert_type(job, Job)
    assert_type(invoice.sync.result(job), Decimal)
    assert_type(count.sync.result(job, timeout="1 minute"), list[int])
    assert_type(audit.sync.result(job), bool)
    count.sync.now(1)  # type: ignore[arg-type]
    count.sync.options(priority=1).now()  # type: ignore[call-arg]


@app.bulk(size=500, wait="1 second", retry=3)
async def book(amounts: list[Decimal]) -> list[int | Exception]:
    return [int(amount) for amount in amounts]


@billing.bulk(100)
def measure(words: list[str]) -> list[float]:
    return [len(word) for word in words]


@billing.bulk(100)
async def forget(words: list[str]) -> None: ...


async def bulk_calls() -> None:
    job = await book.now(Decimal(1))
    assert_type(await book.result(job), int)
    assert_type(measure.sync.result(job), float)
    assert_type(await book.options(priority=1).push([Decimal(1)]), list[str])
    assert_type(await forget(["a"]), None)
    await forget.schedule("1 hour", "a")
    await book.now("1")  # type: ignore[arg-type]
    await book.now([Decimal(1)])  # type: ignore[arg-type]
    await forget.options(priority=1).push([{"item": "a"}])  # type: ignore[list-item]
    measure.sync.push([1])  # type: ignore[list-item]
    measure("a")  # type: ignore[arg-type]
