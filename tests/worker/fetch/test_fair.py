import asyncio
from collections import Counter
from uuid import UUID

import pytest
from bson import ObjectId

from scheduler import InvalidArguments, Limit, Rate, Retry
from scheduler.store.fair import OTHER, FairQueue, Value
from tests.support.waiting import drain, until

LIMITS = [
    {},
    {"global_limit": 3},
    {"global_limit": Limit(1, per="tenant")},
    {"rate_limit": Rate(10_000, "1 second", per="tenant")},
]


def define(app, hold=None, **options):
    started = []

    @app.job("note", **{"fair_by": "tenant"} | options)
    async def note(tenant=None, n: int = 0):
        started.append((tenant, n))
        if hold:
            await hold(tenant)

    return note, started


async def indexed(app):
    queue = FairQueue(await app._timed_store(), "note", "tenant")
    await queue.build_index()
    return queue


def flood(tenants, count):
    return [{"tenant": tenant, "n": n} for tenant in tenants for n in range(count)]


@pytest.mark.parametrize("limits", LIMITS)
async def test_jobs_added_by_name_before_any_worker_take_turns_and_keep_their_order(
    make_app, limits
):
    app = make_app()
    await app.push("note", flood("abc", 110))
    _, started = define(app, concurrency=2, **limits)
    await indexed(app)
    await drain(app)
    assert all(27 <= count <= 33 for count in Counter(t for t, _ in started[:90]).values())
    for tenant in "abc":
        assert [n for t, n in started if t == tenant] == list(range(110))


@pytest.mark.parametrize("limits", LIMITS[:2])
async def test_a_lone_tenant_fills_the_slots_and_a_newcomer_waits_one_turn(app, limits):
    gate = asyncio.Semaphore(0)
    note, started = define(app, lambda _: gate.acquire(), concurrency=3, **limits)
    await note.push(flood("m", 300))
    await indexed(app)
    async with app.worker():
        await until(lambda: len(started) == 3)
        await note.now("a")
        for count in range(4, 11):
            gate.release()
            await until(lambda count=count: len(started) == count)
        for _ in range(301):
            gate.release()
    assert ("a", 0) in started[:10]


@pytest.mark.parametrize("limits", [{}, {"global_limit": 9}])
async def test_tenants_get_equal_shares_across_workers(app, limits):
    note, started = define(app, concurrency=5, **limits)
    await note.push(flood(range(4), 400))
    await indexed(app)
    async with app.worker(), app.worker(), app.worker():
        await until(lambda: len(started) >= 1000)
    counts = Counter(tenant for tenant, _ in started[:1000])
    assert all(238 <= counts[tenant] <= 262 for tenant in range(4)), counts


async def test_priority_goes_before_turns_and_an_update_moves_a_job_to_its_new_value(app):
    note, started = define(app, concurrency=1)
    ids = await note.push(flood("a", 150))
    await note.options(priority="high").push(flood("z", 5))
    await app.update({"data": {"tenant": "b", "n": 0}}, id=ids[-1])
    await indexed(app)
    await drain(app)
    assert started[:5] == [("z", n) for n in range(5)]
    assert ("b", 0) in started[5:8]


async def test_a_retry_takes_its_tenants_turn(app):
    async def fail_once(tenant):
        if started.count(("b", 0)) == 1 and tenant == "b":
            raise ValueError

    note, started = define(app, fail_once, concurrency=1, retry=Retry(2, delay=0))
    await note.push(flood("a", 200) + flood("b", 1))
    await indexed(app)
    await drain(app)
    assert started[:50].count(("b", 0)) == 2


async def test_turns_go_on_under_an_override(app):
    note, started = define(app)
    await note.push(flood("ab", 110))
    await app.override("note", global_limit=1)
    await indexed(app)
    async with app.worker():
        await until(lambda: len(started) >= 40)
    assert 18 <= Counter(tenant for tenant, _ in started[:40])["b"] <= 22


async def test_tenants_without_room_hold_up_no_other_tenant_or_lower_priority(app):
    note, started = define(app, concurrency=2, rate_limit=Rate(1, "1 hour", per="tenant"))
    await note.push(flood(range(40), 5))
    await note.options(priority="low").now("late")
    async with app.worker():
        await until(lambda: len(started) == 41)
    assert started[-1] == ("late", 0)


async def test_values_of_every_type_run(app):
    note, started = define(app, concurrency=1)
    plain = [None, True, 7, 2.5, "a", UUID(int=5), ObjectId()]
    await note.push(flood(plain, 30) + flood([["x", "y"], [], {"k": 1}, b"x"], 2) + [{}])
    await indexed(app)
    await drain(app)
    assert len(started) == 219
    assert {tenant for tenant, _ in started[:14]} == set(plain)


async def test_jobs_run_oldest_first_once_fair_by_is_removed(app):
    note, started = define(app, fair_by=None)
    await note.push(flood("ab", 60))
    await indexed(app)
    await drain(app)
    assert [tenant for tenant, _ in started] == ["a"] * 60 + ["b"] * 60


async def test_a_read_skips_the_backlog_also_beside_a_list(app):
    note, _ = define(app)
    await note.push(flood("abc", 1000) + flood([["x", "y"]], 1))
    queue = await indexed(app)
    database = (await app._timed_store()).driver.database
    await database.command("profile", 2)
    for after in (OTHER, Value(3, "a")):
        assert len(firsts := await queue.firsts(0, after, 10)) == 3
    assert len(await queue.of_each(firsts, 2)) == 6
    await database.command("profile", 0)
    reads = await database["system.profile"].find({"command.hint": queue.index}).to_list()
    assert len(reads) == 3
    assert max(read["keysExamined"] for read in reads) < 50


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fair_by": "other"}, "is not an argument"),
        ({"fair_by": "a.b"}, "name of one of the handler's arguments"),
        ({"batch_lock": True}, "does not combine with batch_lock"),
        ({"global_limit": Limit(1, per="n")}, "does not combine with a limit per"),
    ],
)
async def test_what_fair_by_cannot_do_is_refused(app, options, cause):
    with pytest.raises(InvalidArguments, match=cause):
        define(app, **options)


async def test_explain_says_that_a_job_waits_for_its_values_turn(app):
    gate = asyncio.Event()
    note, started = define(app, lambda _: gate.wait(), concurrency=1)
    ids = await note.push(flood("a", 2))
    async with app.worker():
        await until(lambda: started)
        reasons = await app.explain(ids[1])
        gate.set()
    assert "the values of tenant take turns" in reasons[0]
