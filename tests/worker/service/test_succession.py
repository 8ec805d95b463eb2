"""`scheduler worker` replaces its worker process, and the command itself stays."""

import signal
import sys
import textwrap
from collections import Counter
from pathlib import Path

import psutil
import pytest

from scheduler import Retry
from tests.support.probes import probed_worker
from tests.support.processes import exit_code, gone
from tests.support.sentry import events, set_up_sentry
from tests.support.waiting import reaches, until

JOBS = """
    import prometheus_client
    own = prometheus_client.Counter("shop_orders", "Orders.")

    def wait_for(gate):
        while not is_open(gate):
            time.sleep(0.01)

    @app.job(timeout=0.1, retry=Retry(2, delay=0.01))
    def hangs():
        mark("hangs")
        if current_job().attempt == 1:
            wait_for("never")

    @app.job
    def healthy():
        mark("healthy")
        wait_for("gate")

    @app.job
    def quick():
        own.inc()
        return os.getpid()
"""


@pytest.fixture
def deployment(deployment):
    deployment.settings["lock_lifetime"] = 2
    return deployment


async def replaced(deployment, *args, **settings):
    probe = await probed_worker(deployment, *args, **settings)
    await until(lambda: "is replaced" in probe.process.output().partition("does not stop")[2])
    return probe


@pytest.mark.parametrize("args", [(), ("--processes", "1")])
async def test_ten_hung_handlers_are_freed_only_after_the_healthy_run_beside_them(
    app, deployment, args
):
    deployment.define(JOBS)
    healthy = await app.now("healthy")
    await app.push("hangs", [{}] * 10)
    probe = await replaced(deployment, *args)
    old = deployment.marks("healthy")[0]["pid"]
    new = (await reaches(app, await app.now("quick"), "succeeded")).result
    assert new != old
    assert [job.stopping async for job in app.jobs(name="hangs")] == [True] * 10
    await probe.answers("/readyz", 200)
    assert probe.get("/healthz").status_code == 200
    assert probe.metric("scheduler_hung", name="hangs") == 10

    deployment.open("gate")
    assert len((await reaches(app, healthy, "succeeded")).runs) == 1
    await until(lambda: app.sync.count(name="hangs", state="succeeded") == 10)
    async for job in app.jobs(name="hangs"):
        assert [run.outcome for run in job.runs] == ["failed", "succeeded"]
        assert "timed out" in job.runs[0].error
        assert not job.stopping
    assert Counter(mark["pid"] for mark in deployment.marks("hangs")) == {old: 10, new: 10}
    await until(lambda: [worker.pid for worker in app.sync.workers()] == [new])
    assert probe.metric("scheduler_hung", name="hangs") == 0
    assert probe.metric("scheduler_runs_total", name="hangs", outcome="retrying") == 10
    assert probe.metric("scheduler_runs_total", name="healthy", outcome="succeeded") == 1
    assert probe.metric("scheduler_process_restarts_total") == 1
    assert probe.metric("shop_orders_total") == 1
    probe.process.terminate()
    assert await exit_code(probe.process) == 0
    assert not psutil.pid_exists(new)


async def test_a_signal_during_the_replacement_stops_both_workers(app, deployment):
    deployment.define(JOBS)
    first, hung = await app.now("healthy"), await app.now("hangs")
    probe = await replaced(deployment, shutdown_timeout=0)
    second = await app.now("healthy")
    await until(lambda: len(deployment.marks("healthy")) == 2)
    probe.process.send_signal(signal.SIGINT)
    assert await exit_code(probe.process) == 0
    jobs = [await app.get(job.id) for job in (first, second, hung)]
    assert [(job.state, job.attempt) for job in jobs] == [("queued", n) for n in (0, 0, 1)]


async def test_a_hung_job_keeps_its_lock_while_the_new_program_starts_slowly(app, deployment):
    deployment.define(JOBS)
    slow = "import sys, time\nif 'hard_exit' in str(sys.orig_argv): time.sleep(3)"
    (deployment.folder / "sitecustomize.py").write_text(slow)
    job = await app.now("hangs")
    deployment.importing_from(deployment.folder).worker(lock_lifetime=1.5)
    job = await reaches(app, job, "succeeded")
    assert [run.outcome for run in job.runs] == ["failed", "succeeded"]


async def test_a_handler_that_blocks_the_loop_is_freed_in_an_app_with_its_own_client(
    app, deployment
):
    url = deployment.settings.pop("mongo_url")
    deployment.define(f"""
        from motor.motor_asyncio import AsyncIOMotorClient
        app = Scheduler(AsyncIOMotorClient({url!r})[os.environ["SCHEDULER_DATABASE"]])

        @app.job(timeout=0.1)
        async def blocks():
            os.chdir("/")
            time.sleep(1000)
    """)
    job = await app.now("blocks")
    assert await exit_code(deployment.worker("--drain")) == 0
    job = await app.get(job.id)
    assert (job.state, len(job.runs), "timed out" in job.error) == ("failed", 1, True)


async def test_no_process_runs_more_than_max_jobs_per_process(app, deployment):
    deployment.define(JOBS)
    await app.push("quick", [{}] * 7)
    assert await exit_code(deployment.worker("--drain", max_jobs_per_process=3)) == 0
    jobs = [job async for job in app.jobs(name="quick")]
    assert sorted(Counter(job.result for job in jobs).values()) == [1, 3, 3]
    assert {len(job.runs) for job in jobs} == {1}


async def test_a_process_above_max_memory_is_replaced_and_its_successor_dies_with_the_command(
    app, deployment
):
    deployment.define(
        JOBS
        + """
    @app.job
    def leaks():
        app.kept = b"x" * 200_000_000
        wait_for("gate")
    """
    )
    job = await app.now("leaks")
    # Filling the memory holds the GIL, at times for longer than a short lock lasts.
    worker = deployment.worker(max_memory="200 MB", shutdown_timeout=0, lock_lifetime=60)
    await until(lambda: "above max_memory" in worker.output())
    successor = (await reaches(app, await app.now("quick"), "succeeded")).result
    assert successor != worker.pid
    deployment.open("gate")
    assert len((await reaches(app, job, "succeeded")).runs) == 1
    await until(lambda: psutil.Process(worker.pid).memory_info().rss < 200_000_000)
    assert worker.poll() is None
    await until(lambda: "scheduler worker" in " ".join(psutil.Process(worker.pid).cmdline()))
    worker.kill()
    await until(lambda: gone(successor))


@pytest.mark.parametrize("limit", [{"max_jobs_per_process": 2}, {"max_memory": "200MB"}])
async def test_a_child_past_a_limit_is_replaced_and_its_worker_is_not(app, deployment, limit):
    deployment.define("""
        kept = []

        @app.job(run_in="process", concurrency=1)
        def leaks():
            kept.append(b"x" * 90_000_000)
            mark("ran", parent=os.getppid())
    """)
    await app.push("leaks", [{}] * 3)
    worker = deployment.worker("--drain", **limit)
    assert await exit_code(worker) == 0
    ran = deployment.marks("ran")
    assert list(Counter(mark["pid"] for mark in ran).values()) == [2, 1]
    assert {mark["parent"] for mark in ran} == {worker.pid}


async def test_a_draining_worker_that_is_replaced_waits_for_its_healthy_run(app, deployment):
    deployment.define(JOBS)
    job = await app.now("healthy")
    worker = deployment.worker("--drain", max_jobs_per_process=1, shutdown_timeout=0)
    await until(lambda: worker.output().count(" runs hangs") == 2)
    deployment.open("gate")
    assert await exit_code(worker) == 0
    assert [run.outcome for run in (await app.get(job.id)).runs] == ["succeeded"]


async def test_a_file_named_like_a_standard_module_does_not_break_the_replacement(app, deployment):
    deployment.define(JOBS)
    (deployment.folder / "secrets.py").write_text("API_KEY = 'a'")
    job = await app.now("hangs")
    command = Path(sys.executable).with_name("scheduler")
    assert await exit_code(deployment.python(command, "worker", "--drain")) == 0
    assert [run.outcome for run in (await app.get(job.id)).runs] == ["failed", "succeeded"]


@pytest.mark.parametrize("args", [(), ("--processes", "1")])
async def test_listeners_and_history_hear_of_a_hung_run_and_the_last_healthy_one(
    app, deployment, args
):
    deployment.define(
        textwrap.indent(set_up_sentry(logging=True), "    ")
        + JOBS
        + """
    opened = []

    @app.lifespan
    async def pool():
        opened.append(True)
        yield

    async def note(event):
        await asyncio.sleep(0.1)
        stored = await app.get(event.job.id)
        mark("event", type=event.type, state=stored.state, opened=opened)

    app.on("failed")(note)
    app.on("succeeded")(note)
    """
    )
    await app.now("healthy")
    await app.now("hangs", retry=Retry(1))
    await replaced(deployment, *args)
    deployment.open("gate")
    await until(lambda: any(mark["type"] == "failed" for mark in deployment.marks("event")))
    assert [
        (mark["type"], mark["state"], mark["opened"]) for mark in deployment.marks("event")
    ] == [
        ("succeeded", "succeeded", [True]),
        ("failed", "failed", [True]),
    ]
    assert [one["tags"]["job"] for one in events(deployment) if "job" in one.get("tags", ())] == [
        "hangs"
    ]
    steps = await app.history("1 hour", "1 hour")
    assert (sum(step.succeeded for step in steps), sum(step.failed for step in steps)) == (1, 1)


async def test_check_and_explain_tell_when_only_an_old_process_is_left(app, deployment):
    deployment.define(JOBS)
    await deployment.ready_worker(max_jobs_per_process=1)
    deployment.define("raise ImportError")
    await app.now("healthy")
    await until(lambda: [worker.running for worker in app.sync.workers() if not worker.names])
    job = await app.now("quick")
    assert await app.explain(job) == ['No live worker runs "quick".']
    assert any("no live worker runs it" in finding.message for finding in await app.check())
