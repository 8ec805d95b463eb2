import asyncio
import json
import re
import signal
import socket
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from tests.support.processes import exit_code
from tests.support.waiting import reaches, until


@pytest.fixture
def recipients(monkeypatch):
    """Whom the example has mailed."""
    seen = []

    async def receive(server, session, envelope):
        seen.extend(envelope.rcpt_tos)
        return "250 OK"

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(SimpleNamespace(handle_DATA=receive), "127.0.0.1", port, ready_timeout=30)
    server.start()
    monkeypatch.setenv("SMTP_PORT", str(port))
    yield seen
    server.stop()


@pytest.fixture
async def http(recipients, serve):
    return await serve("uvicorn", "--port=0", "examples.fastapi_pymongo.web:web")


@contextmanager
def held_after_one_batch(collection):
    """MongoDB holds back each later batch of a query on this collection."""
    admin, point = collection.database.client.admin, "waitAfterPinningCursorBeforeGetMoreBatch"
    admin.command("configureFailPoint", point, mode="alwaysOn", data={"nss": collection.full_name})
    try:
        yield
    finally:
        admin.command("configureFailPoint", point, mode="off")


async def progress(http, job_id):
    async with http.stream("GET", f"/exports/{job_id}/progress") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        async for line in response.aiter_lines():
            if line.startswith("data:"):
                yield json.loads(line.removeprefix("data:"))


async def test_of_ten_sign_ups_with_one_address_one_is_stored_and_mailed(http, recipients, app, db):
    addresses = ["zoe@example.com", " Zoe@Example.com "] * 5
    replies = await asyncio.gather(*(http.post("/users", json={"email": a}) for a in addresses))
    assert sorted(reply.status_code for reply in replies) == [201] + [409] * 9
    # Each request wrote its job before it met the duplicate: the aborts took nine away.
    [job] = [job async for job in app.jobs()]
    await reaches(app, job, "succeeded")
    assert [user["email"] for user in db.users.find()] == recipients == ["zoe@example.com"]


async def test_bad_requests_are_refused_and_store_nothing(http, app, db):
    for email in ["", "zoe", "a@example.com\r\nBcc: b@example.com", {"$ne": None}]:
        assert (await http.post("/users", json={"email": email})).status_code == 422
    assert (db.users.count_documents({}), await app.count()) == (0, 0)
    other = await app.now("payroll")
    for job_id in ["nonsense", "0" * 24, other.id]:
        for part in ["progress", "orders.csv"]:
            assert (await http.get(f"/exports/{job_id}/{part}")).status_code == 404


async def test_an_export_shows_its_progress_while_it_runs_and_then_gives_its_file(http, db):
    db.orders.insert_many({"_id": n, "cents": 2 * n} for n in range(4000))
    with held_after_one_batch(db.orders):
        job_id = (await http.post("/exports")).json()["id"]
        events = progress(http, job_id)
        while not (event := await anext(events))["percent"]:
            assert event["state"] in ("queued", "running")
        assert event == {"state": "running", "percent": 25, "message": "1,000 orders"}
        assert (await http.post("/exports")).json()["id"] == job_id
        assert (await http.get(f"/exports/{job_id}/orders.csv")).status_code == 409
    assert [event async for event in events][-1]["state"] == "succeeded"
    file = await http.get(f"/exports/{job_id}/orders.csv")
    assert file.text.splitlines() == ["order,cents", *(f"{n},{2 * n}" for n in range(4000))]
    assert [event["state"] async for event in progress(http, job_id)] == ["succeeded"]


async def test_the_page_loads_nothing_from_elsewhere(http):
    page = await http.get("/")
    assert "<progress" in page.text
    assert re.findall(r"https?:|[\"'(]//", page.text) == []


async def test_the_worker_stops_with_the_server(http, db):
    workers = db.jobs_workers
    await until(lambda: workers.count_documents({}) == 1)
    http.server.send_signal(signal.SIGINT)
    assert await exit_code(http.server) == 0
    assert workers.count_documents({}) == 0
    assert "Traceback" not in http.server.output()
