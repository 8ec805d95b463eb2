"""The calls of the HTTP API with which an operator handles an incident."""

import asyncio

import pytest

from tests.support.api import get, post, refusal
from tests.support.waiting import drain, reaches


@pytest.fixture
async def failed(app):
    """The ids of three jobs with one kind of error, and of one job with another."""

    @app.job("divide", retry=1)
    def divide(n: int, by: int):
        if n < 0:
            raise ValueError("It is negative")
        return n // by

    ids = await app.push("divide", [{"n": n, "by": 0} for n in (2, 4, 6, -1)], meta={"to": "t1"})
    await drain(app)
    return ids


async def test_one_kind_of_error_is_found_fixed_and_retried(app, web, failed):
    common, rare = await get(web, "errors", name="divide")
    assert (common["count"], rare["count"], rare["job_id"]) == (3, 1, failed[3])
    kind = {"error": common["error"]}
    assert await get(web, "count", **kind) == {"count": 3}
    assert await post(web, "jobs/update", changes={"data": {"by": 2}}, **kind) == {"changed": 3}
    assert await post(web, "jobs/retry", **kind) == {"changed": 3}
    await drain(app)
    assert [(await app.get(id)).result for id in failed] == [1, 2, 3, None]
    assert await post(web, "jobs/rerun", id=failed[:2]) == {"changed": 2}


async def test_a_change_that_does_not_fit_the_handler_is_refused_whole(app, web, failed):
    for wrong in ({"data": {"by": "two"}}, {"nmae": "b"}, {"retry": {"attempts": 0}}):
        changes = {"priority": 5} | wrong
        assert (await refusal(web, "jobs/update", ids=failed, changes=changes))[0] == 422
    assert {job.priority async for job in app.jobs()} == {0}


async def test_an_update_keeps_what_it_leaves_out_and_null_clears(web):
    job = await post(web, "schedules", name="a", every="1 day", times=3, timeout=60)
    await post(web, "jobs/update", id=job["id"], changes={"every": "1 hour", "times": None})
    job = await get(web, f"jobs/{job['id']}")
    assert (job["every"], job["options"]) == ("1 hour", {"timeout": 60})


async def test_every_selector_works_in_a_query(app, web, failed):
    other = await app.now("other")
    await app.disable(id=other.id)
    for query, expected in [
        ({"id": failed[:2]}, failed[:2]),
        ({"name": ["divide", "other"]}, [*failed, other.id]),
        ({"error_contains": "negative"}, failed[3:]),
        ({"data": '{"n": 4}', "failing": True}, failed[1:2]),
        ({"meta": '{"to": "t1"}', "recurring": False}, failed),
        ({"disabled": True}, [other.id]),
    ]:
        assert (await get(web, "ids", **query))["ids"] == expected
        assert [job["id"] for job in (await get(web, "jobs", **query))["jobs"]] == expected
        assert await get(web, "count", **query) == {"count": len(expected)}


async def test_an_action_on_counted_ids_spares_jobs_that_came_or_changed_since(app, web):
    ids = await app.push("a", [{"n": 1}] * 3)
    first = await get(web, "ids", q="n=1", state="queued", limit=2)
    last = await get(web, "ids", q="n=1", state="queued", limit=2, after_id=first["next_id"])
    assert (first["ids"] + last["ids"], last["next_id"]) == (ids, None)
    late = await app.now("a", {"n": 1})
    await app.cancel(id=ids[0])
    assert await post(web, "jobs/remove", ids=ids, q="n=1", state="queued") == {"changed": 2}
    assert await app.ids() == [ids[0], late.id]


async def test_run_now_says_why_a_job_will_not_start(app, web):
    app.job("a")(lambda: None)
    async with app.worker():
        parent = await app.schedule("in 1 day", "a")
        child = await app.now("a", after=[parent])
        reply = await post(web, "jobs/run-now", ids=[child.id])
        assert reply["changed"] == 0
        assert "waits for its parents" in reply["reasons"][0]
        assert await post(web, "jobs/run-now", id=parent.id) == {"changed": 1}
    unserved = await app.schedule("in 1 day", "b")
    reply = await post(web, "jobs/run-now", id=unserved.id)
    assert reply == {"changed": 1, "reasons": ['No live worker runs "b".']}


async def test_history_is_for_the_name_that_is_given(app, web, failed):
    for name, count in (("divide", 4), ("other", 0)):
        assert sum(tally["failed"] for tally in await get(web, "history", name=name)) == count


async def test_the_runs_of_schedules_come_in_pages(app, web):
    app.job("a")(lambda n: n)
    await app.every_many("1 day", "a", [(n, {"n": n}) for n in range(3)], run_now=True)
    await drain(app)
    results, place = [], {}
    while page := await get(web, "runs", name="a", since="1 day", limit=1, **place):
        results.append(page[0]["result"])
        place = {"before": page[0]["started_at"], "before_key": page[0]["key"]}
    assert sorted(results) == [0, 1, 2]


async def test_a_worker_shows_what_it_runs_and_is_paused_alone(app, web):
    app.job("a")(asyncio.Event().wait)
    job = await app.now("a")
    async with app.worker():
        worker = (await reaches(app, job, "running")).worker
        assert [one["id"] for one in await get(web, "running", worker=worker)] == [job.id]
        for action, paused in (("pause", True), ("resume", False)):
            assert await post(web, f"workers/{action}", worker=worker) == {"changed": 1}
            assert [one["paused"] for one in await get(web, "workers")] == [paused]


async def test_limits_are_overridden_until_that_is_cleared(app, web):
    app.job("a", concurrency=3)(lambda: None)
    await drain(app)
    await post(web, "names/override", name="a", concurrency=1, rate_limit="5/second")
    override = {"concurrency": 1, "global_limit": None, "rate_limit": "5/second"}
    assert await get(web, "overrides") == {"a": override}
    assert (await get(web, "limits", name="a"))["concurrency"] == 3
    assert await post(web, "names/clear-override", name="a") == {"changed": 1}
    assert await get(web, "overrides") == {}
