import re
import socket

import httpx

from tests.support.processes import exit_code
from tests.support.waiting import until

TOKEN = "0123456789abcdef-for-tests"


def start(deployment, *args, **settings):
    return deployment.python("-m", "scheduler", "dashboard", *args, **settings)


async def test_it_serves_on_loopback_logs_no_token_and_stops_on_a_signal(deployment):
    options = ("--port", "0", "--read-only", "--allow-host", "jobs.example.com")
    server = start(deployment, *options, dashboard_token=TOKEN, log_level="DEBUG")
    url = (await until(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.output())))[0]
    headers = {"authorization": f"Bearer {TOKEN}", "host": "jobs.example.com"}
    async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=30) as web:
        assert (await web.get("/healthz")).status_code == 200
        assert (await web.get("/api/stats", params={"token": TOKEN})).status_code == 401
        assert (await web.get("/api/stats", headers=headers)).json()["names"] == {}
        assert (await web.post("/api/jobs", json={"name": "a"}, headers=headers)).status_code == 403
    server.terminate()
    assert await exit_code(server) == 0
    assert TOKEN not in server.output()
    assert "Traceback" not in server.output()


async def test_it_needs_a_token_beyond_loopback(deployment):
    server = start(deployment, "--host", "0.0.0.0", "--port", "0")
    assert await exit_code(server) == 1
    assert "needs a token" in server.output()


async def test_a_port_in_use_gets_one_message(deployment):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = start(deployment, "--port", str(taken.getsockname()[1]))
        assert await exit_code(server) == 1
    assert "Choose another --host or --port" in server.output()
    assert "Traceback" not in server.output()
