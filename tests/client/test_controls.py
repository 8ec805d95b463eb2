import asyncio
from datetime import timedelta

import pytest

from scheduler import InvalidArguments, Limit, NameLimits, Override, Rate
from tests.support.waiting import drain, reaches


@pytest.fixture(params=["defined here", "published"])
async def operator(request, app, make_app):
    app.job("plain")(lambda: None)
    app.job("flood", batch_lock=True)(lambda: None)
    app.job("keyed", concurrency=3, global_limit=Limit(1, per="a"))(lambda a, b: None)
    if request.param == "defined here":
        return app
    await drain(app)
    return make_app()


async def test_a_later_override_keeps_the_limits_that_it_does_not_name(operator):
    assert await operator.override("keyed", concurrency=2, global_limit=Limit(4, per="a")) == 1
    assert operator.sync.override("keyed", concurrency=5, rate_limit=Rate(9, "2 hours")) == 1
    found = await operator.overrides()
    assert found == {"keyed": Override(5, 4, "9/2 hours")}
    assert await operator.override("keyed", **found["keyed"].to_dict()) == 0
    assert [await operator.clear_override("keyed") for _ in range(2)] == [1, 0]
    assert await operator.overrides() == {}


async def test_a_wrong_override_is_refused_whole(operator):
    for name, limits, cause in [
        ("plian", {}, 'Did you mean "plain"'),
        ("plain", {"concurrency": None}, "at least one"),
        ("plain", {"concurrency": 0}, "concurrency must be"),
        ("plain", {"global_limit": True}, "global_limit must be"),
        ("plain", {"rate_limit": 5}, "Write a rate"),
        ("plain", {"global_limit": Limit(1, per="a")}, "has no per"),
        ("keyed", {"global_limit": Limit(1, per="b")}, "is per a"),
        ("flood", {"global_limit": 1}, "batch_lock does not combine"),
        ("flood", {"rate_limit": "1/second"}, "batch_lock does not combine"),
    ]:
        with pytest.raises(InvalidArguments, match=cause):
            await operator.override(name, **{"concurrency": 2} | limits)
    assert await operator.overrides() == {}


async def test_workers_publish_the_codes_limits_whatever_the_override(app):
    app.job("a", concurrency=3, global_limit=2, rate_limit=Rate(5, 60, per="k"))(lambda k: None)
    await app.override("a", concurrency=1, global_limit=1)
    assert await app.limits("a") is None
    await drain(app)
    assert await app.limits("a") == NameLimits(3, 2, "5/minute", rate_limit_per="k")


async def test_explain_and_check_name_overrides_and_paused_workers(make_app):
    app = make_app(max_concurrency=5)
    app.job("a", global_limit=Limit(1, per="k"), rate_limit=Rate(1, "1 hour"))(lambda k: None)
    await app.override("a", concurrency=6, global_limit=4)
    async with app.worker() as worker:
        await reaches(app, await app.now("a", {"k": 1}), "succeeded")
        job = await app.now("a", {"k": 1})
        turn, override = await app.explain(job)
        assert turn.endswith("The limit is 4 at once per k and 1 starts in 3600 s.")
        assert override == '"a" has an override: concurrency 6, global_limit 4.'
        await app.pause(worker=worker.id)
        assert await app.explain(job) == [f"Worker {worker.id} is paused."]
        assert {one.message for one in await app.check() if one.level != "ok"} == {
            override,
            '"a" has due jobs, and all its workers are paused.',
            f"Worker {worker.id} is paused.",
            f'Worker {worker.id} has a max_concurrency of 5, below the override of "a".',
        }


async def test_running_gives_the_longest_runs_first_of_a_name_or_a_worker(make_app):
    app = make_app(process_every=0.05)

    async def waits():
        await asyncio.Event().wait()

    async def ids(**which):
        return [job.id for job in await app.running(**which)]

    assert await ids() == []
    app.job("a")(waits)
    app.job("b")(waits)
    jobs = [await app.schedule("in 1 day", name) for name in "aaba"]
    async with app.worker(names=["a"]), app.worker(names=["b"]) as other:
        for job in reversed(jobs[1:]):
            await app.reschedule(timedelta(0), id=job.id)
            await reaches(app, job, "running")
        assert await ids() == [jobs[3].id, jobs[2].id, jobs[1].id]
        assert await ids(name="a") == [jobs[3].id, jobs[1].id]
        assert await ids(worker=other.id) == [jobs[2].id]
        assert await ids(limit=1) == [jobs[3].id]
    for wrong in ({"limit": 1001}, {"worker": {"$ne": ""}}, {"name": ""}):
        with pytest.raises(InvalidArguments):
            await app.running(**wrong)
