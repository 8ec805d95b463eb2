"""Overrides and paused workers, as running workers follow them."""

import asyncio
import random
import signal
import threading
from collections import Counter
from datetime import timedelta

import psutil
import pytest

from scheduler import InvalidArguments, Limit, Rate, current_job
from tests.support.profiler import profiled
from tests.support.waiting import reaches, until


@pytest.fixture
def app(make_app):
    return make_app(process_every=0.03)


async def polls(*workers):
    """Wait until each worker has acted on a poll that began after this call."""
    seen = [[] for _ in workers]
    for worker, found in zip(workers, seen, strict=True):
        worker._launcher.poller.on_polled.append(found.append)
    await until(lambda: all(len(found) >= 3 for found in seen))


class Held:
    """A job named "held", each of whose runs lasts until the test ends it."""

    def __init__(self, app, **options):
        self.runs = []

        @app.job(**options)
        async def held(key: int = 0):
            self.runs.append((key, end := asyncio.Event()))
            await end.wait()

    def end(self, count):
        for _ in range(count):
            self.runs.pop(0)[1].set()

    async def settles_at(self, count, *workers):
        await until(lambda: len(self.runs) >= count)
        await polls(*workers)
        assert len(self.runs) == count


async def test_a_new_global_limit_counts_the_jobs_that_already_run(app):
    held = Held(app, concurrency=2)
    await app.push("held", [{}] * 20)
    async with app.worker() as one, app.worker() as two:
        await held.settles_at(4, one, two)
        await app.override("held", global_limit=2)
        await polls(one, two)
        held.end(2)
        await until(lambda: app.sync.count(state="succeeded") == 2)
        await held.settles_at(2, one, two)
        held.end(1)
        await held.settles_at(2, one, two)
        await app.clear_override("held")
        await held.settles_at(4, one, two)


async def test_a_limit_for_each_key_is_raised_for_blocked_jobs_and_lowered_again(app):
    held = Held(app, global_limit=Limit(1, per="key"))
    await app.push("held", [{"key": n % 2} for n in range(20)])
    async with app.worker() as worker:
        await until(lambda: app.sync.count(state="waiting") == 18)
        await app.override("held", global_limit=3)
        await held.settles_at(6, worker)
        assert Counter(key for key, _ in held.runs) == {0: 3, 1: 3}
        await app.override("held", global_limit=2)
        await polls(worker)
        held.end(6)
        await held.settles_at(4, worker)


async def test_a_worker_that_starts_later_follows_a_rate_from_its_first_job(app):
    app.job("mail")(lambda: None)
    await app.push("mail", [{}] * 10)
    await app.override("mail", rate_limit=Rate(2, "1 hour"))
    async with app.worker() as worker:
        await worker.drain(patience=1)
        assert await app.count(state="succeeded") == 2
        await app.override("mail", rate_limit="5/hour")
        await polls(worker)
        await worker.drain(patience=1)
        assert await app.count(state="succeeded") == 5


@pytest.mark.parametrize("options", [{}, {"lock_limit": 1}, {"batch_lock": True}])
async def test_a_higher_concurrency_gives_more_threads(app, options):
    together = threading.Barrier(12, timeout=30)
    app.job("meet", concurrency=1, **options)(lambda: together.wait())
    await app.push("meet", [{}] * 12)
    async with app.worker() as worker:
        await until(lambda: together.n_waiting == 1)
        await app.override("meet", concurrency=12)
        await worker.drain()
    assert await app.count(state="succeeded") == 12


async def test_a_higher_concurrency_gives_more_child_processes(app, deployment):
    deployment.define("""
        @app.job(run_in="process", concurrency=1)
        def heavy():
            mark("heavy")
            time.sleep(60)
    """)
    await app.push("heavy", [{}] * 3)
    deployment.worker(process_every=0.05)
    await until(lambda: deployment.marks("heavy"))
    await app.override("heavy", concurrency=3)
    await until(lambda: len({mark["pid"] for mark in deployment.marks("heavy")}) == 3)


@pytest.mark.parametrize(
    "options", [{}, {"batch_lock": True}, {"global_limit": Limit(1, per="key")}], ids=str
)
async def test_each_job_runs_once_while_overrides_and_pauses_come_and_go(app, options, caplog):
    ran, rng = [], random.Random(1)
    choices = [{"concurrency": 1}, {"concurrency": 40}]
    if "batch_lock" not in options:
        choices += [{"global_limit": 2}, {"global_limit": 30}, {"rate_limit": "500/second"}]

    @app.job(**options)
    async def tiny(n: int, key: int):
        ran.append(n)

    size, total = 100 if "batch_lock" in options else 10, 0
    async with app.worker() as one, app.worker() as two:
        for _ in range(20):
            await tiny.push({"n": n, "key": n % 3} for n in range(total, total + size))
            total += size
            await rng.choice([app.pause, app.resume])(worker=one.id)
            if rng.random() < 0.3:
                await app.clear_override("tiny")
            else:
                await app.override("tiny", **rng.choice(choices))
            await asyncio.gather(one._launcher.poller.poll(), two._launcher.poller.poll())
        await two.drain()
    assert sorted(ran) == list(range(total))
    assert await app.count(state="succeeded") == total
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


async def test_a_limit_holds_when_the_code_has_gained_batch_lock_since(app, make_app):
    Held(before := make_app())
    await before.override("held", global_limit=1)
    held = Held(app, batch_lock=True)
    await app.push("held", [{}] * 5)
    async with app.worker() as worker:
        await held.settles_at(1, worker)


async def test_an_override_that_was_damaged_by_hand_stops_no_worker(app, db):
    app.job("mail")(lambda: None)
    await app.override("mail", concurrency=1)
    db.jobs_overrides.update_one({}, {"$set": {"rateLimit": "5/often"}})
    async with app.worker():
        await reaches(app, await app.now("mail"), "succeeded")


async def test_the_poll_alone_reads_the_overrides(app, db):
    app.job("mail")(lambda: None)
    await app.override("mail", global_limit=1)
    async with app.worker() as worker:
        with profiled(db) as profile:
            await polls(worker)
    assert profile.count_documents({"command.pipeline.$unionWith.coll": "jobs_overrides"})
    assert not profile.count_documents({"ns": {"$regex": "overrides|paused_workers"}})


async def test_a_paused_worker_ends_its_runs_and_leaves_new_jobs_and_turns_to_others(app):
    held = Held(app)
    app.job("who")(lambda: current_job().locked.locked_by)
    async with app.worker() as paused:
        running = await reaches(app, await app.now("held"), "running")
        await held.settles_at(1, paused)
        assert [await app.pause(worker=paused.id) for _ in range(2)] == [1, 0]
        await polls(paused)
        held.end(1)
        await reaches(app, running, "succeeded")
        job = await app.now("who")
        await polls(paused)
        assert (paused.stuck, (await app.get(job)).state) == ([], "queued")
        async with app.worker() as other:
            assert await app.result(job) == other.id
            listed = {one.id: one.paused for one in await app.workers()}
            assert listed == {paused.id: True, other.id: False}
            assert (await until(lambda: other._launcher._peers._lacking)).keys() == {other.id}
        assert [app.sync.resume(worker=paused.id) for _ in range(2)] == [1, 0]
        assert await app.result(await app.now("who")) == paused.id


async def test_a_paused_worker_gives_back_its_prefetched_jobs_at_its_next_poll(make_app):
    app, stalled = make_app(max_concurrency=1), asyncio.Event()

    @app.job(batch_lock=True, lock_limit=40)
    async def tiny():
        if len([one for one in worker.held if not one.report]) > 3:
            await app.pause(worker=worker.id)
            await worker._launcher.poller.poll()
            kept.extend(one for one in worker.held if not one.report)
            stalled.set()

    kept = []
    await tiny.push([{}] * 2000)
    async with app.worker() as worker:
        await until(stalled.is_set)
        assert len(kept) == 1
        await until(lambda: not worker.held)
        assert await app.count(state="running") == 0


async def test_a_pause_outlasts_the_workers_entry_and_is_renewed(make_app, db):
    app = make_app(process_every=0.03, lock_lifetime=0.5)
    async with app.worker() as worker:
        await app.pause(worker=worker.id)
        expiry = db.jobs_paused_workers.find_one()["expiresAt"]
        db.jobs_workers.delete_many({})
        app.clock.advance(timedelta(days=1))
        assert (await until(app.workers))[0].paused
        await until(lambda: db.jobs_paused_workers.find_one()["expiresAt"] > expiry)


async def test_only_a_live_worker_can_be_paused_and_its_id_begins_with_its_name(make_app):
    app = make_app(worker_name="billing")
    async with app.worker() as worker:
        assert worker.id.startswith("billing-")
        with pytest.raises(InvalidArguments, match=f'Did you mean "{worker.id}"'):
            await app.pause(worker=worker.id[:-1])
        for wrong in ({}, {"name": "mail", "worker": worker.id}, {"worker": {"$ne": ""}}):
            with pytest.raises(InvalidArguments):
                await app.pause(**wrong)
    with pytest.raises(InvalidArguments, match="No live worker"):
        await app.pause(worker=worker.id)


async def test_the_processes_that_replace_a_paused_one_are_paused_too(app, deployment):
    deployment.define("""
        @app.job
        def grows():
            while not is_open("gate"):
                time.sleep(0.01)
            app.held = b"x" * 200_000_000

        @app.job
        def quick():
            return os.getpid()
    """)

    async def successor_of(*earlier):
        ids = {one.id for one in earlier}
        return (await until(lambda: [w for w in app.sync.workers() if w.id not in ids]))[0]

    command = deployment.worker(process_every=0.05, max_memory="200MB")
    await reaches(app, await app.now("grows"), "running")
    first = await successor_of()
    await app.pause(worker=first.id)
    await until(lambda: "is paused" in command.output())
    job = await app.now("quick")
    deployment.open("gate")
    second = await successor_of(first)
    psutil.Process(second.pid).send_signal(signal.SIGKILL)
    third = await successor_of(first, second)
    assert (second.paused, third.paused, (await app.get(job)).state) == (True, True, "queued")
    await app.resume(worker=third.id)
    assert await app.result(job) == third.pid
