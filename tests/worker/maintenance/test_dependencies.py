import asyncio
import random
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import Debounce, InvalidArguments, JobFailed, Limit, current_job
from scheduler.store import dependencies
from tests.support.profiler import profiled
from tests.support.waiting import drain, reaches, until


@pytest.fixture
def broken():
    return set()


@pytest.fixture
def step(app, broken):
    @app.job
    async def step(n: int = 1):
        if n in broken:
            raise ValueError(f"no {n}")
        return n + sum([parent.result async for parent in app.parents(current_job())])

    return step


async def states(app, *jobs):
    return [(await app.get(job)).state for job in jobs]


async def test_a_diamond_runs_in_order_and_children_read_their_parents_results(app, step):
    top = await step.now(1)
    sides = await step.options(after=[top]).push([{"n": 10}, {"n": 100}])
    bottom = await step.options(after=sides).now(1000)
    assert (bottom.state, bottom.parents) == ("waiting", tuple(sides))
    await drain(app)
    assert await app.result(bottom, timeout=1) == 1112


async def test_a_child_of_ended_parents_is_settled_by_the_call(app, step, broken):
    broken.add(2)
    good, bad = await step.now(1), await step.now(2)
    await drain(app)
    assert app.sync.now("step", after=good).state == "queued"
    assert (await step.options(after=[]).now()).state == "queued"
    child = await step.options(after=[bad, good]).now()
    assert (child.state, "ValueError: no 2" in child.error) == ("failed", True)


async def test_parents_that_end_during_the_call_strand_no_child(app, step):
    async def pair():
        return await step.options(after=[await step.now()]).now()

    async with app.worker():
        for _ in range(5):
            children = await asyncio.gather(*(pair() for _ in range(10)))
            assert await asyncio.gather(*map(app.result, children)) == [2] * 10


async def test_a_failure_reaches_all_descendants_and_a_retry_brings_them_back(app, step, broken):
    broken.add(5)
    root, far = await step.now(5), await step.schedule("in 1 year")
    chain = [root]
    for _ in range(5):
        chain.append(await step.options(after=chain[-1:], unique=len(chain)).now())
    beside = await step.options(after=[root, far]).now()
    await drain(app)
    assert await states(app, *chain, beside) == ["failed"] * 7
    with pytest.raises(JobFailed, match=f"{root.id}.*ValueError: no 5"):
        await app.result(chain[-1])
    assert await app.retry(id=chain[2].id) == 1
    assert await states(app, *chain) == ["failed"] * 6
    broken.clear()
    assert await app.retry(id=root.id) == 1
    assert await states(app, *chain[1:], beside) == ["waiting"] * 6
    assert not (await step.options(unique=1).now()).created
    await drain(app)
    assert await app.result(chain[-1], timeout=1) == 10
    assert await states(app, beside) == ["waiting"]


@pytest.mark.parametrize(("call", "word"), [("cancel", "cancelled"), ("remove", "removed")])
@pytest.mark.parametrize("running", [False, True])
async def test_a_cancelled_or_removed_parent_fails_its_child(app, step, call, word, running):
    @app.job
    async def endless():
        await asyncio.Event().wait()

    parent = await endless.now()
    child = await step.options(after=[parent]).now()
    async with app.worker(names=["endless" if running else "step"]):
        await reaches(app, parent, "running" if running else "queued")
        assert await getattr(app, call)(id=parent.id) == 1
        error = (await reaches(app, child, "failed")).error
        assert error.startswith(f"It depends on job {parent.id}")
        assert word in error
        await until(lambda: app.sync.count() == (2 if call == "cancel" else 1))


async def test_removing_a_parent_that_has_succeeded_does_not_fail_the_child(app, step):
    early, late = await step.now(), await step.schedule("in 1 hour", 10)
    child = await step.options(after=[early, late]).now(100)
    await drain(app)
    assert (await app.remove(id=early.id), await app.get(early)) == (1, None)
    app.clock.advance(timedelta(hours=1))
    await drain(app)
    assert await app.result(child, timeout=1) == 110


async def test_a_cancelled_child_stays_so_and_waits_again_when_retried(app, step):
    parent = await step.schedule("in 1 hour")
    child = await step.options(after=[parent]).now()
    await app.cancel(id=child.id)
    await app.retry(id=child.id)
    assert await states(app, child) == ["waiting"]
    await app.cancel(id=child.id)
    app.clock.advance(timedelta(hours=1))
    await drain(app)
    assert await states(app, parent, child) == ["succeeded", "cancelled"]


async def test_a_parent_outlives_its_keep_only_while_a_child_needs_it(app, db, step):
    app.job("brief", keep=0.001)(lambda: 41)
    parent = await app.now("brief")
    child = await step.options(after=[parent]).schedule("in 1 hour")
    unneeded = await app.now("brief")
    async with app.worker() as worker:
        await until(lambda: app.sync.get(unneeded) is None)
        app.clock.advance(timedelta(hours=1))
        assert await app.result(child) == 42
        app.clock.advance(timedelta(days=2))
        await worker.drain()
    await until(lambda: app.sync.get(parent) is None)


async def test_a_worker_that_dies_before_telling_the_child_strands_nothing(app, deployment, step):
    deployment.define("""
        from scheduler.store import dependencies

        async def die(store, parents, *_):
            if parents:
                os._exit(9)

        dependencies.queue_children = dependencies._mark_children = die
        app.job("first")(lambda: 1)
    """)
    parent = await app.now("first")
    child = await step.options(after=[parent]).now()
    worker = deployment.worker()
    await until(lambda: worker.poll() == 9)
    assert await states(app, parent, child) == ["succeeded", "waiting"]
    await drain(app)
    assert await app.result(child, timeout=1) == 2


async def test_a_chain_needs_one_write_and_no_resolve_for_each_link(app, db, monkeypatch):
    link = app.job("link")(lambda: None)
    chain = [await link.now()]
    for _ in range(10):
        chain.append(await link.options(after=chain[-1]).now())

    async def never(*_):
        await asyncio.Event().wait()

    monkeypatch.setattr(dependencies, "resolve", never)
    with profiled(db) as profile:
        async with app.worker():
            await reaches(app, chain[-1], "succeeded")
    assert profile.count_documents({"op": "update", "command.q.parents": {"$exists": True}}) == 10


async def test_a_fan_in_pays_nothing_for_the_shortcut_of_a_chain(app, db, step):
    child = await step.options(after=await step.push([{}] * 2)).now()
    with profiled(db) as profile:
        await drain(app)
    assert await app.result(child, timeout=1) == 3
    assert profile.count_documents({"op": "update", "command.q.parents": {"$exists": True}}) == 0


async def test_a_parent_and_child_added_in_a_transaction_run_after_the_commit(app, mongo, step):
    outside = await step.now()
    async with app.worker():
        with mongo.start_session() as session, session.start_transaction():
            inside = app.sync.now("step", session=session)
            child = app.sync.now("step", after=[inside, outside], session=session)
            await reaches(app, outside, "succeeded")
        assert await app.result(child) == 3


async def test_a_random_graph_on_three_workers_runs_each_job_after_its_parents(app):
    choose, done = random.Random(1), set()

    @app.job(global_limit=Limit(2, per="key"))
    async def node(key: int, needs: list[str]):
        assert done >= set(needs)
        done.add(current_job().id)

    async with app.worker(), app.worker(), app.worker() as worker:
        ids = []
        for _ in range(120):
            needs = choose.sample(ids[-20:], min(len(ids), choose.randint(0, 4)))
            options = node.options(after=needs, priority=choose.randint(-1, 1))
            ids.append((await options.now(choose.randint(0, 2), needs)).id)
        await worker.drain()
        assert await app.count(state="succeeded") == 120


async def test_a_fan_in_reads_each_parent_only_a_few_times(app, db, step):
    parents = await step.push([{}] * 600)
    child = await step.options(after=parents[::-1]).now()
    with profiled(db) as profile:
        await drain(app)
    assert await app.result(child, timeout=1) == 601
    reads = profile.find({"command.projection.awaited": 1})
    assert 600 <= sum(one["docsExamined"] for one in reads) < 600 * 40


async def test_a_wrong_parent_is_refused_and_nothing_is_stored(app):
    schedule = await app.every("1 hour", "tick")
    for options, message in [
        ({"after": [ObjectId()]}, "no such job"),
        ({"after": ["nonsense"]}, "not a job's id"),
        ({"after": [schedule]}, "a schedule"),
        ({"after": [schedule], "debounce": Debounce("k", 1)}, "exclude each other"),
        ({"after": [schedule.id] * 100_001}, "at most 100,000"),
    ]:
        with pytest.raises(InvalidArguments, match=message):
            await app.now("child", **options)
    with pytest.raises(InvalidArguments, match="A schedule takes no after"):
        await app.every("1 hour", "child", after=[schedule])
    assert await app.count() == 1


async def test_an_open_transaction_on_one_child_holds_up_no_other_child(app, mongo, step):
    parents = await step.push([{}] * 2)
    held, free = [await step.options(after=[parent]).now() for parent in parents]
    async with app.worker(exclude=["step"]) as worker:
        with mongo.start_session() as session, session.start_transaction():
            app.sync.disable(id=held.id, session=session)
            worker.process("step")
            await reaches(app, free, "succeeded")
            session.abort_transaction()
        await reaches(app, held, "succeeded")


async def test_a_parent_that_succeeded_never_fails_its_child_by_going(app, mongo, step):
    app.job("brief", keep=0.001)(lambda: 1)
    expiring, removed = await app.now("brief"), await step.now()
    cancelled = await step.options(after=[expiring]).now()
    await app.cancel(id=cancelled.id)
    async with app.worker():
        await reaches(app, removed, "succeeded")
        with mongo.start_session() as session, session.start_transaction():
            child = app.sync.now("step", after=[removed], session=session)
            app.sync.remove(id=removed.id, session=session)
        await until(lambda: app.sync.get(expiring) is None)
        await app.retry(id=cancelled.id)
        assert await app.result(cancelled) == 1
        await reaches(app, child, "succeeded")


@pytest.mark.parametrize(
    ("call", "after"), [("cancel", "failed"), ("remove", "failed"), ("retry", "waiting")]
)
async def test_a_call_resolves_its_own_descendants_and_leaves_other_jobs_to_workers(
    app, mongo, step, call, after
):
    parent, other_parent = await step.now(), await step.now()
    child = await step.options(after=parent).now()
    grandchild = await step.options(after=child).now()
    other_child = await step.options(after=other_parent).now()
    if call == "retry":
        await app.cancel(id=parent.id)
    with mongo.start_session() as session, session.start_transaction():
        app.sync.cancel(id=other_parent.id, session=session)  # This leaves the child to a worker.

    assert await getattr(app, call)(id=parent.id) == 1
    assert await states(app, child, grandchild, other_child) == [after, after, "waiting"]
    await drain(app)
    assert await states(app, other_child) == ["failed"]


async def test_cancelling_a_job_with_no_dependencies_resolves_nothing(app, mongo, step):
    lone, parent = await step.now(), await step.now()
    child = await step.options(after=parent).now()
    with mongo.start_session() as session, session.start_transaction():
        app.sync.cancel(id=parent.id, session=session)
    assert await app.cancel(id=lone.id) == 1
    assert await states(app, child) == ["waiting"]


async def test_a_cancel_fails_twenty_generations_and_a_worker_fails_the_rest(app, step):
    chain = [await step.now()]
    for _ in range(22):
        chain.append(await step.options(after=chain[-1]).now())
    await app.cancel(id=chain[0].id)
    assert await states(app, *chain[1:]) == ["failed"] * 20 + ["waiting"] * 2
    await drain(app)
    assert await app.count(state="failed") == 22


async def test_a_cancel_resolves_5000_jobs_and_a_worker_resolves_the_rest(app, step):
    parent = await step.now()
    await step.options(after=parent).push([{}] * 5010)
    await app.cancel(id=parent.id)
    assert await app.count(state="failed") == 4999  # The parent is one of the 5,000.
    await drain(app)
    assert await app.count(state="failed") == 5010


async def test_a_further_child_does_not_write_to_its_parents_again(app, db):
    """Such writes could make a parent and its child undo each other's resolving for ever."""
    parents = await app.push("parent", [{}, {}])
    await app.now("child", after=parents)
    before = list(db.jobs.find({"name": "parent"}))
    await app.now("child", after=parents)
    assert list(db.jobs.find({"name": "parent"})) == before
