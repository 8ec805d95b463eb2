import httpx
import pytest

from scheduler.web import backend
from tests.support.waiting import PATIENCE


@pytest.fixture(autouse=True)
def _pages_wait_for_their_counts_on_a_busy_machine(monkeypatch):
    monkeypatch.setattr(backend, "COUNT_TIMEOUT", PATIENCE)


@pytest.fixture
async def connect():
    """Makes clients of an ASGI app."""
    clients = []

    def make(site, root_path="", **options):
        transport = httpx.ASGITransport(site, root_path=root_path)
        options.setdefault("base_url", "http://localhost")
        clients.append(httpx.AsyncClient(transport=transport, **options))
        return clients[-1]

    yield make
    for client in clients:
        await client.aclose()


@pytest.fixture
def web(app, connect):
    return connect(app.dashboard(auth="none"))
