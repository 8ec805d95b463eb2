import re
import sys

import pytest
from fastapi import FastAPI, HTTPException, Response

from scheduler import InvalidArguments, InvalidSettings
from scheduler.web.auth import MAX_BODY

TOKEN = "0123456789abcdef-for-tests"
JOB = {"name": "a"}


@pytest.fixture
def locked(make_app, connect):
    return connect(make_app(dashboard_token=TOKEN).dashboard(auth="token"))


@pytest.mark.parametrize("auth", [None, True, TOKEN])
def test_mounting_takes_a_choice_of_authorisation(app, auth):
    with pytest.raises(InvalidArguments, match="Say who may use") as caught:
        app.dashboard(auth=auth)
    assert TOKEN not in str(caught.value)


@pytest.mark.parametrize("token", [None, "hunter2", " " * 20])
def test_a_missing_or_short_token_is_refused(make_app, token):
    with pytest.raises(InvalidSettings, match="at least 16"):
        make_app(dashboard_token=token).dashboard(auth="token")


def test_a_missing_extra_is_named(app, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(InvalidSettings, match=r"\[dashboard\]"):
        app.dashboard(auth="none")


async def test_only_the_health_check_answers_without_the_token(locked):
    right = {"authorization": f"Bearer {TOKEN}"}
    document = (await locked.get("/openapi.json", headers=right)).json()
    routes = [(method, path) for path, methods in document["paths"].items() for method in methods]
    routes += [("get", path) for path in ("/", "/jobs", "/schedules", "/workers", "/openapi.json")]
    for method, path in routes:
        for headers in ({}, {"authorization": f"Bearer {TOKEN}x"}, {"cookie": b"\xe9=\xe9"}):
            response = await locked.request(method, path, headers=headers, params={"token": TOKEN})
            assert response.status_code == 401, path
    assert (await locked.get("/healthz", headers={"host": "probe"})).status_code == 200
    assert (await locked.post("/api/jobs", json=JOB, headers=right)).status_code == 201


async def test_a_function_admits_only_by_returning_true(app, connect):
    async def staff(request):
        return request.headers.get("x-role") == "staff"

    def to_login(request):
        raise HTTPException(303, headers={"location": "/sign-in"})

    async def status(auth, **headers):
        return (await connect(app.dashboard(auth=auth)).get("/", headers=headers)).status_code

    assert (await status(staff, **{"x-role": "staff"}), await status(staff)) == (200, 403)
    assert await status(lambda request: Response(status_code=401)) == 403
    assert await status(to_login) == 303


async def test_only_known_host_names_are_served(app, connect):
    web = connect(app.dashboard(auth="none", hosts=["*.example.com"]))
    for host in ("localhost:8000", "127.0.0.1", "[::1]:80", "Jobs.example.com"):
        assert (await web.get("/workers", headers={"host": host})).status_code == 200
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org", "[", ""):
        assert (await web.get("/workers", headers={"host": host})).status_code == 400


@pytest.mark.parametrize(
    ("headers", "added"),
    [
        ({"sec-fetch-site": "cross-site"}, 0),
        ({"sec-fetch-site": "same-site"}, 0),
        ({"origin": "http://localhost:9000"}, 0),
        ({"origin": "null"}, 0),
        ({"origin": "http://localhost"}, 1),
        ({"origin": "https://proxy.example.com", "sec-fetch-site": "same-origin"}, 1),
    ],
)
async def test_only_our_own_pages_may_write(app, web, headers, added):
    await web.post("/api/jobs", json=JOB, headers=headers)
    assert await app.count() == added


async def test_read_only_refuses_every_write_and_shows_no_buttons(app, connect):
    job = await app.schedule("in 1 hour", "a")
    web = connect(app.dashboard(auth="none", read_only=True))
    paths = (await web.get("/openapi.json")).json()["paths"]
    answers = [await web.post(path, json=JOB) for path in paths if "post" in paths[path]]
    assert {answer.json()["error"]["code"] for answer in answers} == {"read_only"}
    for path in ("/", "/jobs", f"/jobs/{job.id}"):
        page = (await web.get(path)).text
        assert "read-only" in page
        assert "data-action" not in page


async def test_a_large_body_is_refused_with_or_without_a_length(web, locked):
    async def endless():
        while True:
            yield b" " * 1_000_000

    for content in (b" " * (MAX_BODY + 1), endless()):
        response = await web.post("/api/jobs", content=content)
        assert (response.status_code, response.json()["error"]["code"]) == (413, "too_large")
    assert (await locked.post("/login", data={"token": "x" * 100_000})).status_code == 413


async def test_every_link_keeps_the_prefix_and_the_root_path(app, connect):
    job = await app.now("a")
    outer = FastAPI()
    outer.mount("/admin/my jobs", app.dashboard(auth="none"))
    web, base = connect(outer, root_path="/shop"), "/shop/admin/my%20jobs"
    for path in ("/", "/jobs", f"/jobs/{job.id}", "/schedules", "/workers"):
        page = await web.get(base + path)
        assert "default-src 'none'" in page.headers["content-security-policy"]
        for link in set(re.findall(r' (?:href|src|action)="([^"#]+)"', page.text)):
            assert link.startswith(base)
            assert (await web.get(link.replace("&amp;", "&"))).status_code == 200, link
    [server] = (await web.get(f"{base}/openapi.json")).json()["servers"]
    assert server["url"] == "/shop/admin/my jobs"
