import asyncio
import os
import signal
from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler import Scheduler
from scheduler.web import replies
from tests.support.api import answers_with, get, post
from tests.support.profiler import profiled
from tests.support.waiting import drain, until


async def test_a_job_added_over_http_runs_and_shows_its_result(app, web):
    app.job("double")(lambda n: 2 * n)
    added = await post(web, "jobs", name="double", data={"n": 21}, priority="high", meta={"a": 1})
    await drain(app)
    job = await get(web, f"jobs/{added['id']}")
    assert (job["result"], job["priority"], job["meta"]) == (42, 10, {"a": 1})
    assert sum(tally["succeeded"] for tally in await get(web, "history")) == 1


async def test_options_reach_the_job(app, web, db):
    parent = await post(web, "jobs", name="a", when="2040-01-01T09:00", timezone="Asia/Tokyo")
    assert parent["next_run_at"] == "2040-01-01T00:00:00+00:00"
    policy = {"attempts": 3, "delay": 2}
    child = await post(web, "jobs", name="b", after=[parent["id"]], retry=policy, timeout="1m")
    stored = db.jobs.find_one({"name": "b"})
    assert (stored["state"], stored["retry"]["delay"], stored["timeout"]) == ("waiting", 2, 60)
    assert [job["id"] for job in await get(web, f"jobs/{child['id']}/parents")] == [parent["id"]]
    assert "waits for its parents" in (await get(web, f"jobs/{child['id']}/reasons"))[0]


@pytest.mark.parametrize(
    ("path", "option"),
    [
        ("jobs", {"unique": "k"}),
        ("jobs", {"key": "k"}),
        ("jobs", {"debounce": {"key": "k", "wait": "1 hour"}}),
        ("schedules", {"every": "day at 9am", "key": "k", "skip_days": ["sunday"]}),
    ],
)
async def test_a_repeated_request_with_a_key_gives_the_same_job(web, path, option):
    first, second = [await web.post(f"/api/{path}", json={"name": "a"} | option) for _ in "12"]
    assert (first.status_code, second.status_code) == (201, 200)
    assert first.json()["id"] == second.json()["id"]


async def test_pages_follow_each_other_in_either_order(web):
    ids = (await post(web, "jobs/batch", name="a", items=[{"n": n} for n in range(5)]))["ids"]
    first = await get(web, "jobs", limit=3)
    last = await get(web, "jobs", limit=3, after_id=first["next_id"])
    assert ([job["id"] for job in first["jobs"] + last["jobs"]], last["next_id"]) == (ids, None)
    newest = await get(web, "jobs", limit=1, newest_first=True, state=["queued", "failed"])
    assert newest["jobs"][0]["id"] == ids[-1]
    assert await get(web, "count", name="a") == {"count": 5}


async def test_a_search_takes_an_id_a_key_or_arguments(app, web):
    user = ObjectId()
    job = await app.now("a", {"n": 7, "to": {"city": "Oslo"}, "user": user}, key="k=1")
    await app.now("a", {"n": "7"})
    for q in (job.id, '"k=1"', "n=7", "to.city = Oslo", '{"n": 7}', f'user=ObjectId("{user}")'):
        assert [found["id"] for found in (await get(web, "jobs", q=q))["jobs"]] == [job.id], q
    for q in ("to.city='Oslo'", 'n=7, to.city="Oslo"', "n=7 and to.city=Oslo"):
        assert (await get(web, "ids", q=q))["ids"] == [job.id], q
    assert (await get(web, "jobs", q='n={"$ne": 0}'))["jobs"] == []


async def test_each_managing_call_changes_only_its_target(app, web):
    job, other = [await app.schedule("in 1 day", "a") for _ in "12"]

    async def after(action, **more):
        assert (await post(web, f"jobs/{action}", id=job.id, **more))["changed"] == 1
        return await app.get(job.id)

    assert (await after("disable")).disabled
    assert not (await after("enable")).disabled
    assert (await after("reschedule", when="2040-01-01T00:00Z")).next_run_at.year == 2040
    assert (await after("run-now")).next_run_at <= app.clock.now()
    assert (await after("cancel")).state == "cancelled"
    assert (await after("retry")).state == "queued"
    assert await after("remove") is None
    assert await app.get(other.id) == other


@pytest.mark.parametrize("action", ["trigger", "run-now"])
async def test_running_a_schedule_now_keeps_its_tick(app, web, action):
    app.job("a")(lambda: None)
    schedule = await app.every("1 day", "a")
    assert await post(web, f"jobs/{action}", name="a") == {"changed": 1}
    await drain(app)
    job = await app.get(schedule.id)
    assert (len(job.runs), job.next_run_at) == (1, schedule.next_run_at)


async def test_a_name_is_paused_and_resumed(web):
    await post(web, "names/pause", name="a/b")
    assert await get(web, "names/paused") == ["a/b"]
    assert (await get(web, "stats"))["names"]["a/b"]["paused"]
    await post(web, "names/resume", name="a/b")
    assert await get(web, "names/paused") == []


@pytest.mark.parametrize(
    "target",
    [
        {},
        {"name": "a", "id": None},
        {"name": "a", "state": []},
        {"name": "a", "q": ""},
        {"name": "a", "q": None},
        {"name": "a", "ids": []},
        {"name": "a", "ids": None},
        {"name": {"$ne": ""}},
        {"name": "a", "where": {}},
        {"name": "a", "data": {"$where": "true"}},
        {"data": {"n": 1}},
        {"failing": False},
        {"meta": {"n": 1}},
        {"name": []},
        {"id": "0" * 24, "ids": ["0" * 24]},
        {"q": "0" * 24, "ids": ["1" * 24]},
    ],
)
async def test_an_unclear_target_removes_nothing(app, web, target):
    await app.now("a", {"n": 1})
    response = await web.post("/api/jobs/remove", json=target)
    assert (response.status_code, await app.count()) == (422, 1)


async def test_one_bad_id_stops_all_of_a_list(app, web):
    ids = await app.push("a", [{}] * 3)
    assert (await web.post("/api/jobs/remove", json={"ids": [ids[0], "x"]})).status_code == 422
    assert await post(web, "jobs/remove", ids=ids[:2]) == {"changed": 2}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"name": "a", "when": "soonish"}', "soonish"),
        (b'{"name": "a", "prioirty": 1}', "prioirty"),
        (b'{"name": "a", "priority": true}', "priority"),
        (b'{"name": "a", "retry": {"attempts": 0}}', "attempts"),
        (b'{"name": "a", "data": {"n": 99999999999999999999}}', "Cannot store"),
        (b'{"name": "a", "data": {"\\ud800": "\\ud800"}}', "data"),
        (b'{"name": "a", "data": {"n": ' + b"[" * 400 + b"]" * 400 + b"}}", "Cannot store"),
        (b'{"name": "a", "timeout": NaN}', "nan"),
        (b'{"name": ', "JSON object"),
        (b"[" * 100_000, "body"),
    ],
    ids=range(10),
)
async def test_a_bad_request_says_what_is_wrong(app, web, body, words):
    headers = {"content-type": "application/json"}
    response = await web.post("/api/jobs", content=body, headers=headers)
    assert response.status_code in (400, 422)
    assert words in response.json()["error"]["message"]
    assert await app.count() == 0


async def test_missing_things_and_an_outage_have_their_codes(web, make_app, connect, tmp_path):
    for path in (f"jobs/{'0' * 24}", "nothing"):
        assert (await web.get(f"/api/{path}")).json()["error"]["code"] == "not_found"
    nowhere = f"mongodb://{str(tmp_path / 'none.sock').replace('/', '%2F')}"
    down = connect(make_app(nowhere, operation_timeout=0.1).dashboard(auth="none"))
    assert (await down.get("/api/stats")).json()["error"]["code"] == "unavailable"
    assert [(await down.get(path)).status_code for path in ("/", "/healthz")] == [503, 200]


async def test_a_foreign_collection_is_a_503_that_says_what_to_set(web, db):
    db.jobs.insert_one({"title": "Plumber"})
    answers = [
        await web.get("/api/jobs"),
        await web.get("/api/stats"),
        await web.post("/api/jobs", json={"name": "a"}),
    ]
    for reply in answers:
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "invalid_settings")
        assert "SCHEDULER_COLLECTION" in reply.json()["error"]["message"]


async def test_a_frozen_server_is_a_503_on_every_route(own_mongod, make_app, connect):
    job = make_app(own_mongod.url).sync.now("a")
    app = make_app(own_mongod.url, operation_timeout=1)
    web = connect(app.dashboard(auth="none"))
    await until(lambda: answers_with(web, "/api/jobs", 200))
    needed = {
        "name": "a", "worker": "w", "every": "1 day", "items": [{}], "when": "in 1 day",
        "signal": "s", "changes": {"priority": 1},
    }  # fmt: skip
    document = (await web.get("/openapi.json")).json()
    calls = [web.get(path) for path in ("/", "/jobs", "/schedules", "/workers")]
    for path, methods in document["paths"].items():
        if "get" in methods and path not in ("/api/next-runs", "/api/preview"):
            query = {"name": "a"} if path in ("/api/runs", "/api/limits") else {}
            calls.append(web.get(path.format(id=job.id), params=query))
        if "post" in methods:
            model = methods["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
            schema = document["components"]["schemas"][model.rpartition("/")[2]]
            words = {*schema.get("required", ()), *({"name"} & schema["properties"].keys())}
            calls.append(web.post(path, json={word: needed[word] for word in words}))
    os.kill(own_mongod.pid, signal.SIGSTOP)
    try:
        answers = await asyncio.gather(*calls)
    finally:
        os.kill(own_mongod.pid, signal.SIGCONT)
    await app.close()
    assert [str(answer.url) for answer in answers if answer.status_code != 503] == []


async def test_the_replies_are_as_the_openapi_document_says(app, web):
    app.job("a")(lambda: None)
    job = await app.now("a")
    async with app.worker() as worker:
        await worker.drain()
        [live] = await get(web, "workers")
    shown = await get(web, f"jobs/{job.id}")
    replies.Job.model_validate(shown)
    document = (await web.get("/openapi.json")).json()
    described = document["components"]["schemas"]
    for name, value in {"Job": shown, "Run": shown["runs"][0], "Worker": live}.items():
        assert set(described[name]["required"]) == set(value)
    for operation in (one for path in document["paths"].values() for one in path.values()):
        assert "ErrorReply" in str(operation["responses"]["422"])


async def test_next_runs_are_listed(web):
    ticks = await get(web, "next-runs", every="0 3 * * *", after="2040-01-01T00:00Z", count=2)
    assert ticks == ["2040-01-01T03:00:00Z", "2040-01-02T03:00:00Z"]


async def test_requests_share_one_reading_of_the_counts(app, web, db):
    await app.now("a")
    with profiled(db) as profile:
        await asyncio.gather(*(get(web, "stats") for _ in range(10)))
    assert profile.count_documents({"command.pipeline.$group.n": {"$exists": True}}) == 1
    await app.now("a")
    app.clock.advance(timedelta(minutes=1))
    assert (await get(web, "stats"))["names"]["a"]["queued"] == 2


async def test_an_app_with_only_a_blocking_database_is_served(db, connect):
    web = connect(Scheduler(db).dashboard(auth="none"))
    parent = await post(web, "jobs", name="first")
    child = await post(web, "jobs", name="second", after=[parent["id"]])
    for path in ("/", "/jobs", f"/jobs/{child['id']}"):
        assert "first" in (await web.get(path)).text
    assert await post(web, "jobs/cancel", id=child["id"]) == {"changed": 1}
    assert len((await post(web, "jobs/batch", name="third", items=[{}]))["ids"]) == 1
    assert (await post(web, "schedules", name="third", every="1 day"))["created"]


async def test_no_query_parameter_is_ignored(app, web):
    job = await app.now("a")
    for path, methods in (await web.get("/openapi.json")).json()["paths"].items():
        for method in methods:
            reply = await web.request(method, path.format(id=job.id), params={"nmae": "a"})
            assert "Unknown query parameter 'nmae'" in reply.json()["error"]["message"], path
    twice = await web.get("/api/history?name=a&name=b")
    assert twice.json()["error"]["message"] == "The query parameter name takes one value."


async def test_a_body_of_too_many_values_is_refused_before_it_is_parsed(app, web):
    headers = {"content-type": "application/json"}
    unfinished = b'{"name": "a", "data": {"n": [' + b"[]," * 3_000_000
    reply = await web.post("/api/jobs", content=unfinished, headers=headers)
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "too_large")
    await post(web, "jobs", name="a", data={"text": '[],"' * 1_000_000})
    assert await app.count() == 1


async def test_large_jobs_make_a_page_shorter(app, web):
    ids = await app.push("a", [{"text": "x" * 3_000_000}] * 8)
    child = await app.now("b", after=ids)
    seen, query = [], {"name": "a", "limit": 100, "brief": False}
    while query.get("after_id", True):
        page = await get(web, "jobs", **query)
        assert len(page["jobs"]) < len(ids)
        seen += [job["id"] for job in page["jobs"]]
        query["after_id"] = page["next_id"]
    assert seen == ids
    parents = await web.get(f"/api/jobs/{child.id}/parents")
    assert [job["id"] for job in parents.json()] == ids
    assert len(parents.content) < 3_000_000


async def test_states_are_taken_alone_or_with_commas(app, web):
    await app.now("a")
    await app.now("b")
    assert await post(web, "jobs/cancel", name="a", state="queued") == {"changed": 1}
    assert await get(web, "count", state="failed,cancelled") == {"count": 1}
    assert await get(web, "count", state=["queued", "cancelled"]) == {"count": 2}
    page = await get(web, "jobs", state="failed,cancelled")
    assert [job["name"] for job in page["jobs"]] == ["a"]


async def test_a_null_selector_beside_ids_runs_nothing(app, web):
    job = await app.schedule("in 1 hour", "a")
    response = await web.post("/api/jobs/run-now", json={"ids": [job.id], "recurring": None})
    assert response.status_code == 422
    assert (await app.get(job.id)).next_run_at == job.next_run_at


async def test_run_if_lets_jobs_follow_a_parent_that_did_not_succeed(app, web):
    parent = await app.now("parent")
    for path, more in [("jobs", {}), ("jobs/batch", {"items": [{}]})]:
        await post(web, path, name="child", after=[parent.id], run_if="failed", **more)
    await app.cancel(id=parent.id)
    assert await app.count(name="child", state="queued") == 2
