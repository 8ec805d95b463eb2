import json
import logging
from contextlib import suppress

import httpx
import pytest

from scheduler.local.mongod import HOST, free_port
from tests.support.api import post, refusal
from tests.support.faults import failing
from tests.support.waiting import PATIENCE, until

TOKEN = "0123456789abcdef-for-tests"
SECRET = "hunter2"


@pytest.fixture
def lines(caplog):
    return lambda: [record for record in caplog.records if record.name == "scheduler.audit"]


async def test_every_change_is_logged_without_the_values_of_arguments(app, web, lines):
    app.job("a")(lambda x: None)
    private = {"name": "a", "data": {"x": SECRET}, "meta": {"y": SECRET}}
    async with app.worker():
        [worker] = await app.workers()
        bodies = {
            "names/pause": {"name": "a"},
            "jobs": private | {"when": "in 1 day"},
            "jobs/batch": {"name": "b", "items": [{"x": SECRET}] * 2},
            "schedules": private | {"every": "1 day"},
            "jobs/update": {"name": "a", "q": f"x={SECRET}", "changes": {"data": {"x": SECRET}}},
            "jobs/signal": private | {"signal": "s", "payload": SECRET, "once": SECRET},
            "jobs/reschedule": private | {"when": "in 2 days"},
            "names/override": {"name": "a", "concurrency": 1},
            "names/clear-override": {"name": "a"},
            "workers/pause": {"worker": worker.id},
            "workers/resume": {"worker": worker.id},
            "names/resume": {"name": "a"},
        }
        paths = (await web.get("/openapi.json")).json()["paths"]
        routes = [path.removeprefix("/api/") for path in paths if "post" in paths[path]]
        for n, route in enumerate(dict.fromkeys([*bodies, *routes]), 1):
            reply = await post(web, route, **bodies.get(route, private))
            *_, line = lines()
            assert len(lines()) == n, route
            assert line.changed == reply.get("changed", len(reply.get("ids", "1"))), route
            assert line.selection.keys() & {"name", "worker"}
            assert line.by == "anonymous from 127.0.0.1"
            assert SECRET not in f"{line.getMessage()} {vars(line)}"


async def test_a_change_that_fails_partway_is_logged_with_its_count(
    app, make_app, connect, replica_set, mongo, lines
):
    web = connect(make_app(f"{replica_set.url}/?appName=faulty").dashboard(auth="none"))
    with failing(mongo, ["insert"], {"skip": 2}, errorCode=13):
        assert await refusal(web, "jobs/batch", name="a", items=[{}] * 3000) == (502, "refused")
    with failing(mongo, ["update"], {"skip": 1}, errorCode=13):
        assert await refusal(web, "jobs/cancel", name="a") == (502, "refused")
    added, cancelled = lines()
    assert added.changed == await app.count() == 2000
    assert 0 < cancelled.changed == await app.count(state="cancelled") < 2000
    assert f"failed with Refused after at least {cancelled.changed}" in cancelled.getMessage()


async def test_the_application_may_name_the_operator(app, connect, lines):
    def is_staff(request):
        request.state.operator = "ada"
        return True

    await post(connect(app.dashboard(auth=is_staff)), "names/pause", name="a")
    assert lines()[0].getMessage() == 'pause by "ada from 127.0.0.1": 1 changed, for {"name": "a"}'


async def test_an_application_without_logging_prints_the_line(web, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("scheduler"), "propagate", False)
    await post(web, "names/pause", name="a")
    assert capsys.readouterr().err.count('pause by "anonymous from 127.0.0.1": 1 changed') == 1


@pytest.mark.parametrize("settings", [{}, {"log_format": "text", "log_level": "ERROR"}])
async def test_the_dashboard_command_prints_one_short_line_for_a_change(deployment, settings):
    command = ("-m", "scheduler", "dashboard", "--port", str(port := free_port()))
    server = deployment.python(*command, dashboard_token=TOKEN, **settings)
    forged = 'x"}\n{"level": "INFO"}\x1b[2J%s mongodb://ada:' + SECRET + "@db"
    body = {"ids": [f"{n:024x}" for n in range(10_000)], "error_contains": forged + "é" * 700}
    client = httpx.AsyncClient(
        base_url=f"http://{HOST}:{port}",
        headers={"authorization": f"Bearer {TOKEN}"},
        trust_env=False,
        timeout=PATIENCE,
    )

    async def answers():
        with suppress(httpx.ConnectError):
            return await client.get("/healthz")

    async with client:
        await until(answers)
        before = server.output()
        await post(client, "jobs/remove", **body)
    [line] = server.output().removeprefix(before).splitlines()
    message = line if settings else json.loads(line)["message"]
    assert 'remove by "token from 127.0.0.1": 0 changed' in message
    selection = json.loads(message.partition("changed, for ")[2])
    assert selection["error_contains"].startswith(forged.replace(SECRET, "***"))
    assert selection["id"][-1].endswith("of 10000")
    assert len(line) < 5000
    assert TOKEN not in line
