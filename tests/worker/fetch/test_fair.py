import asyncio
from collections import Counter, defaultdict
from datetime import timedelta
from uuid import UUID

import pytest
from bson import ObjectId
from pydantic import SecretStr

from scheduler import InvalidArguments, Limit, Rate, Retry, current_job
from scheduler.store.fair import OTHER, FairQueue, Value
from scheduler.worker.fetch import fair_source, turns
from tests.support.waiting import drain, until

LIMITS = [
    {},
    {"global_limit": 3},
    {"rate_limit": Rate(10_000, "1 second")},
    {"global_limit": Limit(1, per="tenant")},
    {"rate_limit": Rate(10_000, "1 second", per="tenant")},
]


@pytest.fixture
def app(make_app):
    """A newcomer may wait for one poll, which must not be long beside these quick jobs."""
    return make_app(process_every=0.05)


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
    await make_app().push("note", flood("abc", 50))
    app = make_app(process_every="1 hour")  # So no step may depend on a poll.
    _, started = define(app, concurrency=3, **limits)
    await indexed(app)
    async with app.worker():
        await until(lambda: len(started) == 150)
    assert all(27 <= count <= 33 for count in Counter(t for t, _ in started[:90]).values())
    for tenant in "abc":
        assert [n for t, n in started if t == tenant] == list(range(50))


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


@pytest.mark.parametrize("limits", LIMITS[:2])
async def test_after_a_poll_a_newcomer_is_one_turn_and_twice_the_concurrency_away(make_app, limits):
    app, gate, tenants = make_app(), asyncio.Event(), range(0, 60, 2)

    async def hold(_):
        if len(started) >= 40:  # By then the worker has read far ahead.
            await gate.wait()

    note, started = define(app, hold, concurrency=3, **limits)
    await note.push(flood(tenants, 10))
    await indexed(app)
    async with app.worker() as worker:
        await until(lambda: len(started) >= 42)
        await make_app().now("note", {"tenant": (new := started[-1][0] - 1)})
        await worker._launcher.poller.poll()
        before = len(started)
        gate.set()
        await until(lambda: (new, 0) in started)
    assert started.index((new, 0)) - before <= len(tenants) + 2 * 3


async def test_among_many_tenants_one_whose_first_job_has_expired_keeps_its_turn(app):
    note, _ = define(app, expires="1 minute")
    await note.now("a", 1)
    app.clock.advance(timedelta(minutes=2))
    await note.push(flood("ab", 1))
    queue = await indexed(app)
    (await app._timed_store()).expiring.names["note"] = timedelta(minutes=1)
    expired, other = await queue.firsts(0, OTHER, 2)
    kept, live = await queue.unexpired([expired, other])
    assert (kept, live.value) == (other, expired.value)
    assert live.candidate.id != expired.candidate.id


@pytest.mark.parametrize("limits", [{}, {"global_limit": 9}])
async def test_tenants_get_equal_shares_across_workers(app, limits):
    note, started = define(app, concurrency=5, **limits)
    await note.push(flood(range(4), 200))
    await indexed(app)
    async with app.worker(), app.worker(), app.worker():
        await until(lambda: len(started) >= 600)
    counts = Counter(tenant for tenant, _ in started[:600])
    assert all(143 <= counts[tenant] <= 157 for tenant in range(4)), counts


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


async def test_a_tenant_without_room_causes_no_reads_until_its_rate_opens(make_app, db):
    app = make_app(process_every="1 hour")
    note, started = define(app, rate_limit=Rate(1, 0.3, per="tenant"))
    await note.push(flood("a", 4))
    await indexed(app)
    db.command("profile", 2)
    async with app.worker():
        await until(lambda: len(started) == 4)
    db.command("profile", 0)
    assert db["system.profile"].count_documents({"command.hint": "lock"}) < 40


async def test_drain_does_not_wait_for_many_jobs_whose_rates_are_used_up(app):
    note, started = define(app, rate_limit=Rate(1, "1 hour", per="tenant"))
    await note.push(flood("ab", 1100))
    await note.options(priority="low").now("c")
    async with app.worker() as worker:
        draining = asyncio.create_task(worker.drain(patience="1 minute"))
        await until(lambda: draining.done())
        await draining
    assert sorted(started) == [("a", 0), ("b", 0), ("c", 0)]


async def test_a_search_through_many_tenants_without_room_ends_at_the_one_with_room(
    make_app, monkeypatch
):
    monkeypatch.setattr(fair_source, "_MAX_READ_AHEAD", 1)
    app = make_app(process_every="1 hour")
    note, started = define(app, concurrency=2, rate_limit=Rate(1, "1 hour", per="tenant"))
    await note.push(flood(range(80), 3))
    await note.options(priority="low").now("late")
    await indexed(app)
    async with app.worker():
        await until(lambda: len(started) == 81)
    assert started[-1] == ("late", 0)


async def test_a_slow_search_is_reused_and_still_finds_a_newcomer(app, monkeypatch):
    monkeypatch.setattr(turns, "_SLOW_SEARCH", -1)
    note, started = define(app, lambda _: asyncio.sleep(0.005), concurrency=1)
    await note.push(flood("ab", 2000))
    await indexed(app)
    async with app.worker():
        await until(lambda: len(started) > 5)
        await note.now("c")
        await until(lambda: ("c", 0) in started)
    assert started.index(("c", 0)) < 200


async def test_jobs_that_a_worker_without_fair_by_has_blocked_take_turns(make_app):
    limit, before, after = Limit(1, per="tenant"), make_app(), make_app()
    note, _ = define(before, lambda _: asyncio.Event().wait(), fair_by=None, global_limit=limit)
    await note.push(flood("ab", 5))
    async with before.worker():
        await until(lambda: before.count(state="waiting"))
    _, started = define(after, global_limit=limit)
    await drain(after)
    assert sorted(started) == [(tenant, n) for tenant in "ab" for n in range(5)]


async def test_each_name_takes_turns_by_its_own_argument_and_a_plain_name_pays_nothing(app, db):
    started = defaultdict(list)

    async def handler(tenant: str, n: int):
        started[current_job().name].append((tenant, n))

    store = await app._timed_store()
    for name, fair_by in (("note", "tenant"), ("by n", "n"), ("plain", None)):
        job = app.job(name, fair_by=fair_by, concurrency=2)(handler)
        await job.push(flood("ab", 55))
        if fair_by:
            await FairQueue(store, name, fair_by).build_index()
    assert len({frozenset(job) for job in db.jobs.find()}) == 1
    await drain(app)
    assert 18 <= Counter(tenant for tenant, _ in started["note"][:40])["b"] <= 22
    assert len({n for _, n in started["by n"][:55]}) >= 50
    assert [tenant for tenant, _ in started["plain"]] == ["a"] * 55 + ["b"] * 55
    fair = {name for name in db.jobs.index_information() if name.startswith("fair:")}
    assert fair == {"fair:note:tenant", "fair:by n:n"}


async def test_the_worker_builds_the_index_over_a_backlog_and_again_if_it_is_dropped(app, db):
    note, started = define(app, lambda _: asyncio.sleep(0.02), concurrency=1)
    await note.push(flood("a", 3000) + flood("b", 1))
    async with app.worker():
        await until(lambda: ("b", 0) in started)
        db.jobs.drop_index("fair:note:tenant")
        await note.now("c")
        await until(lambda: ("c", 0) in started)
    assert len(started) < 2000


async def test_an_empty_collection_with_only_the_fair_index_is_still_ours(app, make_app, db):
    await indexed(app)
    for name in db.jobs.index_information().keys() - {"_id_", "fair:note:tenant"}:
        db.jobs.drop_index(name)
    assert (await make_app().now("note")).state == "queued"


async def test_a_secret_added_by_name_fails_its_job_and_holds_up_no_other(make_app):
    app, adder = (make_app(secret_keys=["k" * 43 + "="]) for _ in range(2))
    _, started = define(app)
    job = await adder.now("note", {"tenant": SecretStr("hidden")})
    await adder.push("note", flood("a", 110))
    await indexed(app)
    await drain(app)
    assert len(started) == 110
    assert "cannot be the value of fair_by=" in str((await app.get(job.id)).error)


async def test_values_of_every_type_run(app, caplog):
    note, started = define(app, concurrency=1)
    plain = [None, True, 7, 2.5, "a", UUID(int=5), ObjectId()]
    await note.push(flood(plain, 30) + flood([["x", "y"], [], [{}], {"k": 1}, b"x"], 2) + [{}])
    await indexed(app)
    await drain(app)
    assert len(started) == 221
    assert caplog.text.count("gets no turn of its own") == 1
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
