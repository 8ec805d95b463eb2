"""Real worker processes, with locks that last two seconds."""

import signal
from collections import Counter

import pytest

from tests.support.processes import exit_code
from tests.support.waiting import reaches, until


@pytest.fixture
def deployment(deployment):
    deployment.settings["lock_lifetime"] = 2
    return deployment


async def test_a_handler_that_runs_for_five_lock_lifetimes_runs_once(app, deployment):
    deployment.define("""
        def long(name):
            mark("start", name=name)
            return time.monotonic() + 5 * app.settings.lock_lifetime.total_seconds()

        @app.job
        async def awaiting():
            await asyncio.sleep(long("awaiting") - time.monotonic())

        @app.job
        def threaded():
            time.sleep(long("threaded") - time.monotonic())

        @app.job
        async def blocking():
            time.sleep(long("blocking") - time.monotonic())
    """)
    names = ["awaiting", "threaded", "blocking"]
    blocked = await deployment.ready_worker("--names", "blocking")
    await deployment.ready_worker("--exclude", "blocking")
    jobs = [await app.now(name) for name in names]
    await until(lambda: len(deployment.marks("start")) == 3)
    await deployment.ready_worker()
    for job in jobs:
        assert len((await reaches(app, job, "succeeded")).runs) == 1
    assert Counter(mark["name"] for mark in deployment.marks("start")) == Counter(names)
    assert "The job 'blocking' blocks the event loop" in blocked.output()


async def test_a_frozen_worker_stops_its_handler_and_cannot_overwrite_the_next_run(app, deployment):
    deployment.define("""
        @app.job
        async def work():
            if not is_open("gate"):
                mark("start")
                try:
                    await asyncio.Event().wait()
                except asyncio.CancelledError:
                    current_job().progress(13)
                    mark("stopped")
            return os.getpid()
    """)
    job = await app.now("work")
    first = deployment.worker()
    await until(lambda: deployment.marks("start"))
    first.send_signal(signal.SIGSTOP)
    deployment.open("gate")
    second = deployment.worker()
    job = await reaches(app, job, "succeeded")
    first.send_signal(signal.SIGCONT)
    await until(lambda: "outcome does not count" in first.output())
    assert (job.result, await app.get(job.id)) == (second.pid, job)
    assert deployment.marks("stopped")
    assert first.poll() is None


async def test_three_workers_all_fill_their_slots_and_hold_no_more(app, deployment):
    deployment.define("""
        @app.job(concurrency=4, lock_limit=50)
        async def slow():
            mark("start")
            await asyncio.Event().wait()
    """)
    await app.push("slow", [{}] * 100)
    workers = [deployment.worker(lock_lifetime=60) for _ in range(3)]
    await until(lambda: len(deployment.marks("start")) == 12)
    assert Counter(m["pid"] for m in deployment.marks("start")) == {w.pid: 4 for w in workers}
    assert await app.count(state="running") == 12


async def test_a_job_that_kills_each_worker_fails_and_its_neighbours_succeed(app, deployment):
    deployment.define("""
        @app.job
        async def killer():
            await asyncio.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)

        @app.job
        async def neighbour():
            await asyncio.sleep(0.3)
    """)
    killer = await app.now("killer")
    await app.push("neighbour", [{}] * 3)
    while await app.count(state=["queued", "running"]):
        assert await exit_code(deployment.worker("--drain", lock_lifetime=1)) in (
            0,
            -signal.SIGKILL,
        )
    killer = await app.get(killer.id)
    assert (killer.state, "kills its worker" in killer.error) == ("failed", True)
    assert await app.count(name="neighbour", state="succeeded") == 3


async def test_a_worker_whose_clock_is_ten_minutes_off_runs_nothing_early_late_or_twice(
    app, deployment
):
    deployment.define("""
        from scheduler.model.clock import Clock

        app = Scheduler(clock=Clock(lambda: time.time() + int(os.environ["SCHEDULER_SKEW"])))

        @app.job
        async def work():
            mark("start")
            await asyncio.sleep(2.5)
    """)
    for skew in (600, -600):
        await deployment.ready_worker(skew=skew, default_concurrency=1)
    future = await app.schedule("in 5 minutes", "work")
    for job in [await app.now("work"), await app.now("work")]:
        assert len((await reaches(app, job, "succeeded")).runs) == 1
    assert len({mark["pid"] for mark in deployment.marks("start")}) == 2
    assert await app.get(future.id) == future


STUBBORN = """
    @app.job
    def on_thread():
        mark("start")
        current_job().checkpoint(7)
        while True:
            time.sleep(0.01)

    @app.job
    async def swallowing():
        mark("start")
        while True:
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                mark("swallowed")

    @app.job
    async def blocking():
        mark("start")
        while True:
            time.sleep(0.01)
"""


@pytest.mark.parametrize("name", ["on_thread", "swallowing", "blocking"])
async def test_the_service_exits_and_gives_back_a_handler_that_will_not_stop(app, deployment, name):
    deployment.define(STUBBORN)
    job = await app.now(name)
    worker = deployment.worker(shutdown_timeout=0, lock_lifetime=60)
    await until(lambda: deployment.marks("start"))
    worker.terminate()
    assert await exit_code(worker) == 0
    job = await app.get(job.id)
    assert (job.state, job.attempt, job.runs[0].outcome) == ("queued", 0, "interrupted")


async def test_no_second_copy_starts_while_a_handler_swallows_its_timeout(app, deployment):
    deployment.define(STUBBORN)
    job = await app.now("swallowing", timeout=0.05, retry=3)
    worker = deployment.worker(shutdown_timeout=0)
    await until(lambda: deployment.marks("swallowed"))
    assert (await app.get(job.id)).state == "running"
    worker.terminate()
    assert await exit_code(worker) == 0
    job = await app.get(job.id)
    assert (len(deployment.marks("start")), job.attempt, job.state) == (1, 1, "queued")


async def test_a_second_signal_skips_the_wait(app, deployment):
    deployment.define("""
        @app.job
        async def endless():
            mark("start")
            await asyncio.Event().wait()
    """)
    job = await app.now("endless")
    worker = deployment.worker(shutdown_timeout="1 hour")
    await until(lambda: deployment.marks("start"))
    worker.send_signal(signal.SIGINT)
    await until(lambda: "Stopping" in worker.output())
    worker.send_signal(signal.SIGINT)
    assert await exit_code(worker) == 0
    assert (await app.get(job.id)).state == "queued"


async def test_a_handler_that_outlives_its_lock_ends_the_service(make_app, deployment, own_mongod):
    deployment.define(STUBBORN)
    app = make_app(own_mongod.url)
    job = await app.now("on_thread")
    worker = deployment.worker(mongo_url=own_mongod.url)
    await until(lambda: deployment.marks("start"))
    own_mongod.kill()
    await until(lambda: "does not stop" in worker.output())
    own_mongod.start()
    assert await exit_code(worker) == 70
    await reaches(make_app(own_mongod.url), job, "queued")


async def test_system_exit_in_a_handlers_own_task_does_not_stop_the_service(app, deployment):
    deployment.define("""
        async def leave():
            sys.exit(1)

        @app.job
        async def work():
            await asyncio.create_task(leave())
    """)
    job = await app.now("work")
    assert await exit_code(deployment.worker("--drain")) == 0
    assert (await app.get(job.id)).error == "SystemExit: 1"


async def test_a_worker_started_and_stopped_twenty_times_leaves_nothing_behind(deployment):
    deployment.settings["lock_lifetime"] = 60
    deployment.define("""
        import psutil

        noop = app.job("noop")(lambda: None)

        async def main():
            for _ in range(20):
                await noop.now()
                async with app.worker() as worker:
                    await worker.drain()
            assert await app.count(state="succeeded") == 20
            await app.close()
            while len(asyncio.all_tasks()) > 1 or threading.active_count() > 1 + len(
                asyncio.get_running_loop()._default_executor._threads
            ):
                await asyncio.sleep(0.01)
            assert psutil.Process().net_connections() == []

        asyncio.run(main())
    """)
    assert await exit_code(deployment.python("jobs.py")) == 0
