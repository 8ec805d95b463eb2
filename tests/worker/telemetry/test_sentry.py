"""The real `sentry_sdk` in a real worker. Its transport writes each event to a file."""

import pytest

from tests.support.processes import exit_code
from tests.support.sentry import events, set_up_sentry

JOBS = """
import logging

def fail(place):
    sentry_sdk.set_tag("place", place)
    sentry_sdk.add_breadcrumb(category="test", message=place)
    raise KeyError(f"{place} password=hunter2")

@app.job(retry=Retry(3, delay=0.001))
async def on_loop():
    fail("loop")

@app.job(retry=Retry(3, delay=0.001))
def on_thread():
    fail("thread")

@app.job(retry=Retry(3, delay=0.001), run_in="process")
def in_process():
    fail("process")

@app.job(run_in="process")
def logs():
    logging.getLogger("shop").error("Out of paper")

@app.job(run_in="process")
def crashes():
    os._exit(3)

@app.job(timeout=0.05)
async def times_out():
    sentry_sdk.set_tag("place", "slow")
    await asyncio.Event().wait()

@app.job(retry=Retry(2, delay=0.001))
def recovers():
    if current_job().attempt == 1:
        raise OSError

@app.job
def snoozes():
    raise Snooze("1 hour")

@app.job(run_in="process")
async def waits():
    await current_job().wait_for("approved")
"""
OPTIONAL = """
@app.lifespan
async def tasks():
    from sentry_sdk.integrations.asyncio import enable_asyncio_integration
    enable_asyncio_integration()
    yield
"""
PLACES = {"on_loop": "loop", "on_thread": "thread", "in_process": "process"}


@pytest.mark.parametrize("more", [False, True], ids=["defaults", "logging and asyncio"])
async def test_a_failure_arrives_once_with_its_job(app, deployment, more):
    deployment.define(set_up_sentry(logging=more) + JOBS + (OPTIONAL if more else ""))
    failing = [*PLACES, "crashes", "times_out"]
    names = [*failing, "logs", "recovers", "snoozes", "waits"]
    ids = {name: (await app.now(name)).id for name in names}
    assert await exit_code(deployment.worker("--drain")) == 0

    sent = events(deployment)
    expected = [*failing, "logs"] if more else failing
    assert sorted((one["tags"]["job"], one["tags"]["job_id"]) for one in sent) == sorted(
        (name, ids[name]) for name in expected
    )
    by_name = {one["tags"]["job"]: one for one in sent}
    for name, place in PLACES.items():
        event = by_name[name]
        (error,) = event["exception"]["values"]
        assert (error["type"], error["stacktrace"]["frames"][-1]["function"]) == (
            "KeyError",
            "fail",
        )
        assert place in error["value"]
        assert "hunter2" not in error["value"]
        assert (event["tags"]["place"], event["contexts"]["job"]["attempt"]) == (place, 3)
        crumbs = event["breadcrumbs"]["values"]
        assert [one["message"] for one in crumbs if one.get("category") == "test"] == [place]
    assert by_name["crashes"]["exception"]["values"][-1]["type"] == "ProcessDied"
    assert by_name["times_out"]["exception"]["values"][-1]["type"] == "TimeoutError"
    assert by_name["times_out"]["tags"]["place"] == "slow"
