import asyncio
import html
import re
from datetime import timedelta

from scheduler import Unavailable, current_job
from scheduler.store import listing
from scheduler.web import backend
from tests.support.waiting import drain


async def text_of(web, path, status=200):
    response = await web.get(path)
    assert response.status_code == status
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


async def test_a_failure_shows_on_the_overview_and_with_its_log_and_traceback(app, web):
    @app.job
    def divide(by):
        current_job().log("about to divide")
        return 1 / by

    bad, good = await divide.now(by=0), await divide.now(by=4)
    await drain(app)
    assert "1 succeeded 1 failed" in await text_of(web, "/")
    page = await text_of(web, f"/jobs/{bad.id}")
    assert "Log about to divide Traceback" in page
    assert "return 1 / by" in page
    assert "Result 0.25" in await text_of(web, f"/jobs/{good.id}")
    assert "by=4" not in await text_of(web, "/jobs?name=&state=failed&q=")


async def test_a_job_says_why_it_waits_and_for_whom(app, web):
    child = await app.now("second", after=await app.now("first"))
    page = await text_of(web, f"/jobs/{child.id}")
    assert 'No live worker runs "second"' in page
    assert "1 of 1 shown first queued" in page
    assert "first no worker" in await text_of(web, "/")


async def test_schedules_and_workers_are_listed(app, web):
    app.job("digest")(lambda: None)
    await app.every("10 days", "digest", key="sales")
    await app.schedule("in 1 hour", "one-off")
    page = await text_of(web, "/schedules")
    assert re.search(r"digest sales 10 days UTC queued . in (9d 23h|10d) in (19d 23h|20d)", page)
    assert "one-off" not in page
    async with app.worker():
        assert "0 of 100 digest" in await text_of(web, "/workers")


async def test_a_search_that_stops_short_offers_to_go_on(app, web, monkeypatch):
    monkeypatch.setattr(listing, "MAX_SCAN", 3)
    await app.push("a", [{"n": n} for n in range(5)])
    assert "No match in this stretch of jobs. Search further" in await text_of(web, "/jobs?q=n=0")
    link = re.search(r'rel="next"[^>]*href="([^"]+)', (await web.get("/jobs?q=n=0")).text)[1]
    assert "a n=0 queued" in await text_of(web, html.unescape(link))


async def test_pages_outlast_a_count_that_is_slow_or_fails(app, web, monkeypatch):
    await app.now("a", {"n": 1})
    give_up = asyncio.Event()

    async def too_slow():
        await give_up.wait()
        raise Unavailable("It took too long.")

    with monkeypatch.context() as patch:
        patch.setattr(app, "stats", too_slow)
        patch.setattr(backend, "COUNT_TIMEOUT", 0)
        assert "a n=1 queued" in await text_of(web, "/jobs")
        assert "Counting…" in await text_of(web, "/")
        give_up.set()
        assert (await web.get("/api/stats")).status_code == 503
        assert "It took too long." in await text_of(web, "/")
    app.clock.advance(timedelta(minutes=1))
    assert "Queued 1 Waiting 0" in await text_of(web, "/")


async def test_mistakes_get_a_message(web):
    assert "not valid JSON" in await text_of(web, "/jobs?q={oops", 422)
    assert "state must be one of" in await text_of(web, "/jobs?state=done", 422)
    assert "There is no job" in await text_of(web, f"/jobs/{'0' * 24}", 404)


async def test_a_document_that_another_program_wrote_breaks_no_page(app, web, db):
    await app.now("a")
    odd = {"name": "odd", "state": "queued", "type": "single", "data": {"n": float("nan")}}
    odd |= {"repeatInterval": "?", "nextRunAt": app.clock.now(), "logs": [1], "priority": "high"}
    odd |= {"runs": [{"startedAt": "x", "finishedAt": 3, "error": 5, "outcome": None}]}
    id = db.jobs.insert_one(odd).inserted_id
    db.jobs.insert_one({})
    for path in ("/", "/jobs", "/schedules", f"/jobs/{id}", "/api/jobs", f"/api/jobs/{id}"):
        assert "odd" in await text_of(web, path)
