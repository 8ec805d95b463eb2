import asyncio
from datetime import datetime, timedelta

import pytest

from tests.support.api import get, post, refusal
from tests.support.faults import failing
from tests.support.waiting import drain

ONCE = {"idempotency-key": "press-1"}


async def test_a_request_that_is_repeated_after_a_lost_reply_adds_one_job(
    app, web, make_app, connect, replica_set, mongo
):
    faulty = connect(make_app(f"{replica_set.url}/?appName=faulty").dashboard(auth="none"))
    unconfirmed = {"code": 64, "errmsg": "waiting for replication timed out"}
    with failing(mongo, ["insert"], "alwaysOn", writeConcernError=unconfirmed):
        lost = await faulty.post("/api/jobs", json={"name": "a"}, headers=ONCE)
    assert (lost.status_code, await app.count()) == (503, 1)
    again = await web.post("/api/jobs", json={"name": "a"}, headers=ONCE)
    assert (again.status_code, again.json()["key"]) == (201, None)
    assert await app.ids() == [again.json()["id"]]


async def test_a_request_that_is_repeated_while_it_is_under_way_adds_one_job(app, web):
    presses = [web.post("/api/jobs", json={"name": "a"}, headers=ONCE) for _ in range(10)]
    ids = {reply.json()["id"] for reply in await asyncio.gather(*presses)}
    assert list(ids) == await app.ids()


@pytest.mark.parametrize("option", [{}, {"unique": "k"}, {"key": "k", "replace": True}])
async def test_a_request_that_is_repeated_after_its_job_has_run_runs_nothing(app, web, option):
    runs = []
    app.job("a")(lambda: runs.append(1))
    for _ in "12":
        assert (await web.post("/api/jobs", json={"name": "a"} | option, headers=ONCE)).is_success
        await drain(app)
    assert runs == [1]


async def test_another_idempotency_key_or_body_is_another_request(app, web):
    for n, key in [(1, "x"), (2, "x"), (1, "y")]:
        body = {"name": "a", "data": {"n": n}}
        await web.post("/api/jobs", json=body, headers={"idempotency-key": key})
    assert await app.count() == 3


async def test_replace_gives_the_job_with_the_key_new_data(web):
    first = await post(web, "jobs", name="a", key="k", data={"n": 1})
    second = await post(web, "jobs", name="a", key="k", data={"n": 2}, replace=True)
    assert (second["id"], second["data"], second["created"]) == (first["id"], {"n": 2}, False)


async def test_spaces_around_a_new_jobs_name_are_trimmed(app, web):
    await post(web, "jobs", name="a ")
    await post(web, "jobs/batch", name=" a", items=[{}])
    await post(web, "schedules", name="a\t", every="1 day")
    assert await app.count(name="a") == 3
    assert await refusal(web, "jobs", name=" ") == (422, "invalid_arguments")


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_request_may_refuse_to_replace_a_schedule(app, web, key):
    await app.now("a", key="k")
    new = {"name": "a", "key": key, "if_exists": "refuse"}
    first = await post(web, "schedules", every="1 day", priority=5, **new)
    assert await refusal(web, "schedules", every="1 hour", **new) == (409, "exists")
    assert await get(web, f"jobs/{first['id']}") == first | {"created": False}


async def test_of_requests_that_refuse_to_replace_a_schedule_only_one_succeeds(app, web):
    new = {"name": "a", "every": "1 day", "if_exists": "refuse"}
    posts = [web.post("/api/schedules", json=new | {"data": {"n": n}}) for n in range(10)]
    statuses = [reply.status_code for reply in await asyncio.gather(*posts)]
    assert sorted(statuses) == [201] + [409] * 9
    assert (await app.get(name="a")).data == {"n": statuses.index(201)}


async def test_a_schedule_that_the_code_declares_is_not_changed(app, make_app, connect):
    app.job("a", every="1 day")(lambda: None)
    await drain(app)
    before, web = await app.get(name="a"), connect(make_app().dashboard(auth="none"))
    assert await refusal(web, "schedules", name="a", every="1 hour") == (409, "conflict")
    assert (await refusal(web, "jobs/update", id=before.id, changes={"every": "1 hour"}))[0] == 409
    assert await app.get(name="a") == before
    assert (await post(web, "schedules", name="a", key="k", every="1 hour"))["created"]


async def test_a_schedule_that_the_code_no_longer_declares_can_be_declared(app, make_app, web):
    app.job("a", every="1 day")(lambda: None)
    await drain(app)
    deployed = make_app()
    deployed.job("a")(lambda: None)
    await drain(deployed)
    retired = await app.get(name="a")
    assert (retired.state, retired.in_code) == ("cancelled", False)
    assert not (await app.page(name="a", brief=True)).jobs[0].in_code
    assert (await post(web, "schedules", name="a", every="1 hour"))["state"] == "queued"


@pytest.mark.parametrize(
    "options",
    [
        {"timezone": "Europe/Berlin", "skip_days": ["saturday", "sunday"]},
        {"every": "first business day of the month UTC", "skip_days": ["February 1, 2040"]},
        {"every": "every other friday at 9am in Asia/Tokyo", "skip_days": ["2040-01-20"]},
        {"end": "2040-01-03T00:00Z"},
        {"times": 2, "missed": "skip"},
        {"key": "k", "spread": "1 hour"},
    ],
)
async def test_a_preview_has_the_ticks_that_the_schedule_gets(app, web, options):
    schedule = {"name": "a", "every": "day at 9am", "start": "2040-01-01T00:00Z"} | options
    preview = await get(web, "next-runs", count=8, **schedule)
    job = await app.get((await post(web, "schedules", **schedule))["id"])
    later = (await app.later_runs([job], 7))[job.id]
    assert list(map(datetime.fromisoformat, preview)) == [job.next_run_at, *later]
    assert await get(web, "preview", count=8, **schedule) == {
        "every_in_words": job.every_in_words,
        "timezone": job.timezone,
        "timezone_in_text": "every" in options,
        "ticks": preview,
    }
    for path in ("/schedules", f"/jobs/{job.id}"):
        assert job.every_in_words in (await web.get(path)).text


async def test_a_preview_of_an_edit_keeps_the_phase_and_the_count_of_runs(app, web):
    app.job("a")(lambda: None)
    job = await app.every("1 hour", "a", run_now=True, times=2)
    await drain(app)
    app.clock.advance(timedelta(minutes=10))
    changes = {"times": 3, "spread": "10 minutes"}
    preview = await get(web, "next-runs", id=job.id, every="1 hour", **changes)
    await app.update(changes, id=job.id)
    expected = [(await app.get(job.id)).next_run_at, *(await app.later_runs([job]))[job.id]]
    assert list(map(datetime.fromisoformat, preview)) == expected
    assert len(preview) == 2


async def test_a_preview_of_an_edit_takes_the_zone_of_the_new_text(app, web):
    job = await app.every("day at 9am", "a", timezone="Europe/Berlin")
    for form in ({}, {"timezone": "Europe/Berlin"}):
        preview = await get(web, "next-runs", id=job.id, every="day at 9am in Asia/Tokyo", **form)
        assert preview[0].endswith("T00:00:00Z")


async def test_added_jobs_move_past_their_skipped_days(app, web):
    options = {"name": "a", "timezone": "Asia/Tokyo", "skip_days": ["weekend", "2100-01-04"]}
    app.clock.advance(datetime.fromisoformat("2100-01-01T20:00Z") - app.clock.now())
    one = await post(web, "jobs", **options)
    (other,) = (await post(web, "jobs/batch", items=[{}], **options))["ids"]
    assert [(await app.get(id)).next_run_at.day for id in (one["id"], other)] == [4, 4]


async def test_a_job_added_with_expires_shows_that_it_expired(app, web):
    app.job("late")(lambda: None)
    job = await post(web, "jobs", name="late", expires="1 minute")
    assert job["options"] == {"expires": 60}
    app.clock.advance(timedelta(minutes=2))
    await drain(app)
    assert "It expired" in (await get(web, f"jobs/{job['id']}"))["error"]
    assert "It expired" in (await web.get(f"/jobs/{job['id']}")).text
