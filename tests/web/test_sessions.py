import asyncio
import re
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI

from scheduler import Scheduler
from scheduler.web import sessions
from tests.support.faults import failing

TOKEN = "0123456789abcdef-for-tests"


@pytest.fixture
def new_site(make_app):
    return lambda url=None, token=TOKEN: make_app(url, dashboard_token=token).dashboard(
        auth="token"
    )


@pytest.fixture
def waits(monkeypatch):
    """The seconds for which tokens were to wait, and did not."""
    seen = []

    async def sleep(seconds):
        seen.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(sessions, "asyncio", SimpleNamespace(sleep=sleep))
    return seen


async def sign_in(web, prefix="", token=TOKEN):
    """A header with a copy of the cookie."""
    response = await web.post(f"{prefix}/login", data={"token": token})
    return {"cookie": response.headers["set-cookie"].partition(";")[0]}


async def status(web, path="/api/workers", **headers):
    return (await web.get(path, headers=headers)).status_code


async def test_signing_in_gives_a_session_that_does_not_hold_the_token(new_site, connect):
    web = connect(new_site())
    assert (await web.post("/login", data={"token": "wröng"})).status_code == 401
    response = await web.post("/login", data={"token": TOKEN, "next": "//example.com"})
    assert response.headers["location"] == "/example.com"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert TOKEN not in response.headers["set-cookie"]
    assert await status(web, "/") == 200
    await web.post("/logout")
    assert await status(web, "/") == 401


async def test_an_expired_session_is_refused_even_with_a_new_date(new_site, connect, monkeypatch):
    monkeypatch.setattr(sessions, "SESSION_SECONDS", -1)
    web = connect(new_site())
    cookie = (await sign_in(web))["cookie"]
    for value in (cookie, re.sub(r"\.(?=\d+\.)", ".9", cookie)):
        assert await status(web, cookie=value) == 401


async def test_signing_out_ends_that_session_alone_on_every_server(new_site, connect, db):
    site = new_site()
    leaving, staying = connect(site), connect(site)
    replica = connect(Scheduler(db, dashboard_token=TOKEN).dashboard(auth="token"))
    copy, other = await sign_in(leaving), await sign_in(staying)
    assert await status(replica, **copy) == 200
    await leaving.post("/logout")
    for server in (connect(site), replica):
        assert (await status(server, **copy), await status(server, **other)) == (401, 200)
    assert db.jobs_web.index_information()["expiry"]["expireAfterSeconds"] == 0


async def test_a_new_token_ends_every_session(new_site, connect):
    copy = await sign_in(connect(new_site()))
    assert await status(connect(new_site(token=TOKEN + "2")), **copy) == 401


async def test_a_session_is_not_trusted_or_said_to_have_ended_while_mongodb_refuses(
    new_site, connect, replica_set, mongo
):
    web = connect(new_site(f"{replica_set.url}/?appName=faulty"))
    with failing(mongo, ["find", "findAndModify"], "alwaysOn", errorCode=13):
        await sign_in(web)
        assert await status(web, "/api/next-runs?every=1h") == 502
        assert "A copy of its cookie may work" in (await web.post("/logout")).text
    assert await status(web) == 401


async def test_dashboards_on_one_host_all_stay_signed_in(new_site, connect):
    outer = FastAPI()
    outer.mount("/inner", new_site())
    outer.mount("/", new_site())
    first = connect(outer, base_url="http://localhost:8000")
    second = connect(new_site(token=TOKEN + "2"), base_url="http://localhost:8001")
    second.cookies = first.cookies.jar  # One browser.
    await sign_in(first)
    inner = await sign_in(first, "/inner")
    await sign_in(second, token=TOKEN + "2")
    places = [(first, "/workers"), (first, "/inner/workers"), (second, "/workers")]
    assert [await status(*place) for place in places] == [200, 200, 200]
    await first.post("/inner/logout")
    assert [await status(*place) for place in places] == [200, 401, 200]
    assert await status(first, "/inner/workers", **inner) == 401


async def test_wrong_tokens_slow_their_address_and_lock_nobody_out(new_site, connect, waits):
    site = new_site()

    def client_at(address):
        transport = httpx.ASGITransport(site, client=(address, 1))
        return httpx.AsyncClient(transport=transport, base_url="http://localhost")

    signed_in, elsewhere = client_at("2001:db8::1"), client_at("192.0.2.1")
    await sign_in(signed_in)
    guesses = [
        client_at(f"2001:db8::{n}").get("/", headers={"authorization": f"Bearer {n}"})
        for n in range(sessions.FREE_GUESSES + 5)
    ]
    await asyncio.gather(*guesses)
    await client_at("2001:db8::1").post("/login", data={"token": "wrong"})
    assert waits == [0.25, 0.5, 1, 2, 4, 4]
    waits.clear()
    assert await status(signed_in) == 200
    assert await status(elsewhere, authorization=f"Bearer {TOKEN}") == 200
    assert waits == []
    assert await status(client_at("2001:db8::1"), authorization=f"Bearer {TOKEN}") == 200
    assert waits == [4]


async def test_a_program_that_repeats_an_old_token_slows_nobody(new_site, connect, waits):
    web = connect(new_site())
    for _ in range(2 * sessions.FREE_GUESSES):
        assert await status(web, authorization="Bearer old") == 401
    assert waits == []
