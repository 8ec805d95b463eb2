"""Runs pytest on a user's project."""

import os
import re
import subprocess
import sys
import textwrap

import psutil
import pytest

JOBS = """
import asyncio, os, pymongo
from scheduler import Retry, Scheduler, current_job

app = {app}
seen = []

@app.job
async def sign_up(user: str):
    await remind.schedule("in 3 days", user=user)

@app.job
def remind(user: str):
    seen.append(user)

@app.job(retry=Retry(3, backoff="constant", delay="1 hour", jitter=0))
def flaky():
    raise ValueError(current_job().attempt)

@app.job(every="24 hours")
def daily():
    seen.append("tick")

@app.job
async def endless():
    await asyncio.Event().wait()

@app.job(run_in="process")
@app.exclusive("child")
def child():
    remind.sync.now(user="from a child")
"""
HEAD = """
import asyncio, os, time, pymongo, pytest
from {module} import *

@pytest.fixture(autouse=True)
def _forget():
    seen.clear()
"""
REMINDER = """
    def test_reminder(scheduler_test):
        sign_up.sync.now(user="u1")
        scheduler_test.sync.advance("71 hours")
        assert [job.data for job in scheduler_test.sync.enqueued("remind")] == [{"user": "u1"}]
        assert "u1" not in seen
        scheduler_test.sync.advance("1 hour")
        assert "u1" in seen and scheduler_test.sync.enqueued("remind") == []
"""


@pytest.fixture
def run(tmp_path, replica_set, db):
    """The configured database is `db`, and nothing may be written to it."""

    def run(tests, *args, app="Scheduler()", module="jobs", files=None, **variables):
        files = {
            f"{module}.py": JOBS.format(app=app),
            "test_it.py": HEAD.format(module=module) + textwrap.dedent(tests),
            **(files or {}),
        }
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        env = {
            "SCHEDULER_MONGO_URL": replica_set.url,
            "SCHEDULER_DATABASE": db.name,
            "SCHEDULER_TEST_MONGO_URL": replica_set.url,
        }
        command = [sys.executable, "-m", "pytest", "-q", *args]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | env | variables, capture_output=True, text=True
        )
        assert db.list_collection_names() == []
        return done.stdout + done.stderr

    return run


def passed(output):
    """How many tests passed, if all did and none warned."""
    found = re.search(r"^(\d+) passed in", output, re.M)
    assert found, output
    return int(found[1])


def test_a_project_needs_no_setup_and_no_async_plugin_and_leaves_no_server(run, tmp_path):
    tests = """
    def test_the_next_test_starts_afresh(scheduler_test):
        assert app.sync.count() == 0
        assert abs(app.clock.now().timestamp() - time.time()) < 3600

    def test_the_app_is_itself_again():
        assert app.settings.database == os.environ["SCHEDULER_DATABASE"]

    def test_transactions(scheduler_test):
        with pymongo.MongoClient(scheduler_test.mongo_url) as client:
            open("pid", "w").write(str(client.admin.command("serverStatus")["pid"]))
            with client.start_session() as session:
                for user in "ab":
                    session.start_transaction()
                    app.sync.now("remind", {"user": user}, session=session)
                    session.abort_transaction() if user == "a" else session.commit_transaction()
            assert client[scheduler_test.database].jobs.count_documents({}) == 1
        scheduler_test.sync.drain()
        assert seen == ["b"]

    def test_steps(scheduler_test):
        job = flaky.sync.now()
        scheduler_test.sync.advance("3 days", step="12 hours")
        assert seen == ["tick"] * 3
        assert [run.attempt for run in app.sync.get(job.id).runs] == [1, 2, 3]
        with pytest.raises(ValueError, match="longer step"):
            scheduler_test.sync.advance("3 days", step=1)

    def test_a_child_process_is_redirected_too(scheduler_test):
        child.sync.now()
        scheduler_test.sync.drain()
        assert seen == ["from a child"]

    def test_an_endless_job(scheduler_test):
        endless.sync.now()
        scheduler_test.sync.drain(names=["remind"])
        with pytest.raises(TimeoutError, match="running: endless"):
            scheduler_test.sync.drain(timeout=1)
    """
    output = run(REMINDER + tests, "-p", "no:asyncio", SCHEDULER_TEST_MONGO_URL="")
    assert passed(output) == 7
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize("client", ["MongoClient", "AsyncMongoClient"])
def test_an_app_on_its_own_database_is_redirected_in_async_tests(run, client, mongo):
    tests = """
    @pytest.mark.asyncio
    async def test_async(scheduler_test):
        await sign_up.now(user="u1")
        assert len(await scheduler_test.enqueued()) == 1
        scheduler_test.sync.drain()
        await scheduler_test.advance("3 days", names="remind")
        assert seen == ["u1"]
    """
    server = f'pymongo.{client}(os.environ["SCHEDULER_MONGO_URL"])'
    app = f'Scheduler({server}[os.environ["SCHEDULER_DATABASE"]], exclude="remind")'
    assert passed(run(REMINDER + tests, app=app)) == 2
    assert not [name for name in mongo.list_database_names() if name.startswith("scheduler_test")]


@pytest.mark.parametrize(
    "how",
    [
        {"SCHEDULER_APP": "shop:app"},
        {
            "files": {
                "pytest.ini": "[pytest]\nscheduler_app = shop:app",
                "conftest.py": "pytest_plugins = ['scheduler.testing']",
            }
        },
        {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "files": {
                "conftest.py": "import pytest\npytest_plugins = ['scheduler.testing']\n"
                "@pytest.fixture\ndef scheduler_app(): return __import__('shop').app"
            },
        },
    ],
    ids=["setting", "option", "fixture"],
)
def test_the_app_can_be_named_and_the_plugin_listed(run, how):
    assert passed(run(REMINDER, module="shop", **how)) == 1


def test_a_missing_app_says_how_to_name_it(run):
    assert "scheduler_app = module:name" in run(REMINDER, SCHEDULER_APP="nowhere:app")


def test_a_server_that_refuses_is_named_without_its_password(run, replica_set):
    output = run(REMINDER, SCHEDULER_TEST_MONGO_URL=f"mongodb://me:hunter2@{replica_set.address}")
    assert "Set SCHEDULER_TEST_MONGO_URL to" in output
    assert "hunter2" not in output


def test_a_run_that_uses_no_fixture_loads_no_worker_and_no_server(run):
    tests = """
    def test_light(fake_job):
        with fake_job(attempt=2), pytest.raises(ValueError, match="2"):
            flaky()
        assert not {"scheduler.worker", "scheduler.local"} & set(__import__("sys").modules)
    """
    assert passed(run(tests)) == 1


def test_workflows_are_driven_through_their_waits(run):
    tests = """
    @app.job
    async def campaign():
        job = current_job()
        for day in range(3):
            await job.sleep("2 days")
            await job.join(await job.step("mail", remind.now, user=f"mail {day}"))
        try:
            return await job.wait_for("reply", timeout="3 days")
        except TimeoutError:
            return "no reply"

    @app.job(every="24 hours")
    def napper():
        current_job().sync.sleep("1 hour")

    def test_one_advance_passes_every_wait_and_is_still_one_jump_for_ticks(scheduler_test):
        job, began = campaign.sync.now(), app.clock.now()
        scheduler_test.sync.advance("10 days", names=["campaign", "remind", "daily"])
        assert app.sync.get(job.id).result == "no reply"
        assert seen == ["mail 0", "mail 1", "mail 2", "tick"]
        assert (app.sync.steps(job)[-1].finished_at - began).days == 9
        assert (app.clock.now() - began).days == 10
        scheduler_test.sync.advance("1 year")
        assert app.sync.get(job.id).result == "no reply"

    async def test_a_signal_is_sent_and_drained(scheduler_test):
        first, second = await campaign.now(), await campaign.now()
        await scheduler_test.advance("7 days", names=["campaign", "remind"])
        assert await scheduler_test.signal("reply", "yes", id=first.id) == 1
        assert [(await app.get(job.id)).result for job in (first, second)] == ["yes", None]
        await app.signal("reply", "no", id=second.id)
        await scheduler_test.drain()
        assert (await app.get(second.id)).result == "no"

    def test_a_schedules_wait_ends_with_the_next_jump(scheduler_test):
        scheduler_test.sync.advance("26 hours", step="2 hours", names=["napper"])
        [step] = app.sync.steps(app.sync.get(name="napper"))
        assert step.finished_at
    """
    assert passed(run(tests, "--asyncio-mode=auto")) == 3
