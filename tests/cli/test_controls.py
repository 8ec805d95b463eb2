import asyncio

from scheduler import Limit
from tests.support.waiting import drain, reaches, until


def test_names_are_paused_and_resumed_and_an_unknown_one_is_pointed_out(command, app):
    app.sync.now("a")
    ran = command("pause 'a ' tpyo")
    assert app.sync.paused() == ["a", "tpyo"]
    assert ran.out == "Paused the name a.\nPaused the name tpyo.\n"
    assert ran.err.startswith("'tpyo' has no jobs and no live worker, so the pause holds back only")
    assert command("resume --name a --name b --json").json == {"changed": 1}
    assert app.sync.paused() == ["tpyo"]


async def test_a_workers_id_pauses_that_worker_and_shows_what_it_runs(command, app):
    release = asyncio.Event()

    @app.job
    async def slow():
        await release.wait()

    job = await slow.now()
    async with app.worker() as worker:
        await reaches(app, job, "running")
        await until(app.workers)
        assert command(f"pause {worker.id}") == (0, f"Paused the worker {worker.id}.\n", "")
        assert await app.paused() == []
        assert f"{worker.id} (paused)" in command("workers").out
        for words in ("", "slow", worker.id, f"--worker {worker.id} --name slow"):
            assert [one["id"] for one in command(f"running {words} --json").json] == [job.id]
        assert command("running other --json").json == []
        assert command(f"resume --worker {worker.id} --json").json == {"changed": 1}
        release.set()


def test_the_id_of_a_worker_that_has_gone_is_not_paused_as_a_name(command, app):
    ran = command("pause a web1-4127-9c1f3a")
    assert (ran.code, ran.out, app.sync.paused()) == (1, "", [])
    assert "No live worker has the id" in ran.err
    app.sync.now("web1-4127-9c1f3a")
    assert command("pause web1-4127-9c1f3a").out == "Paused the name web1-4127-9c1f3a.\n"


async def test_an_override_is_set_listed_beside_the_codes_limits_and_cleared(command, app):
    app.job("a", concurrency=7, global_limit=Limit(3, per="user"))(lambda user: None)
    await drain(app)
    assert command("override 'a ' --concurrency 2 --json").json == {"changed": 1}
    rows = command("override a --rate-limit 100/minute").out.splitlines()[2:]
    assert [row.split() for row in rows] == [
        ["a", "concurrency", "2", "7"],
        ["a", "rate_limit", "100/minute", "none"],
    ]
    for wrong in ("a", "a --global-limit 0", "a --rate-limit fast", "b --concurrency 1"):
        assert command(f"override {wrong}").code != 0
    limits = {"concurrency": 2, "global_limit": None, "rate_limit": "100/minute"}
    assert command("overrides --json").json == {"a": limits}
    code = (await app.limits("a")).to_dict()
    assert command("limits a --json").json == {"code": code, "override": limits}
    assert command("limits a").out.splitlines()[2].endswith(" 3 per user")
    assert command("limits b").code == 1
    assert command("clear-override a --json").json == {"changed": 1}
    assert command("clear-override a").out == "a had no override.\n"
    assert command("overrides") == (0, "", "No limit is overridden.\n")
