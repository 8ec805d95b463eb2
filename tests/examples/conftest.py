"""Starts an example under its real server, on a loopback port that the server picks."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.support.waiting import PATIENCE, until


@pytest.fixture
def examples(deployment, monkeypatch):
    """A deployment whose processes know the database by MONGO_URL alone."""
    url = urlsplit(deployment.settings.pop("mongo_url"))
    url = url._replace(path=deployment.settings.pop("database"))
    monkeypatch.setenv("MONGO_URL", url.geturl())
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    return deployment


@pytest.fixture
async def serve(examples):
    """Runs `python -m <command>` and returns an HTTP client, with the process as `.server`."""
    servers, clients = [], []

    async def start(*command):
        servers.append(server := examples.python("-m", *command))

        def address():
            assert server.poll() is None, server.output()
            return re.search(r"http://127\.0\.0\.1:\d+(?=[/\s])", server.output())

        url = (await until(address))[0]
        fresh = httpx.Limits(max_keepalive_connections=0)
        http = httpx.AsyncClient(base_url=url, timeout=PATIENCE, limits=fresh, trust_env=False)
        http.server = server
        clients.append(http)
        return http

    yield start
    for http in clients:
        await http.aclose()
    for server in servers:
        if server.poll() is None:  # Its workers would outlive a kill.
            parent = psutil.Process(server.pid)
            parent.suspend()
            for child in parent.children():
                child.kill()
            parent.kill()
