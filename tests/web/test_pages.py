import asyncio
import html
import re
from datetime import timedelta
from urllib.parse import urlencode

from scheduler import Unavailable, current_job
from scheduler.store import listing
from scheduler.web import backend, pages
from scheduler.web.render import ASSETS
from tests.support.waiting import drain, until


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
    await app.every("0 9 * * *", "digest", key="berlin", timezone="Europe/Berlin")
    await app.schedule("in 1 hour", "one-off")
    page = await text_of(web, "/schedules")
    words = r"Every 10 days, counted from [-\w :]+ \(UTC\)"
    assert re.search(rf"digest sales 10 days {words} queued in (9d 23h|10d)", page)
    assert re.search(r"09:00:00 CES?T", page)
    assert "one-off" not in page
    async with app.worker():
        assert "0 of 100 digest" in await text_of(web, "/workers")


async def test_a_failed_tick_shows_on_the_overview_and_in_the_full_history(app, web, monkeypatch):
    monkeypatch.setattr(pages, "ROWS", 2)
    divisors = iter([1, 2, 4, 0])
    app.job("report")(lambda: 1 / next(divisors))
    other, own = [await app.every("1 day", "report", key=key) for key in ("other", None)]
    for schedule in (other, own, own, own):
        await app.trigger(id=schedule)
        await drain(app)
    assert "The last tick of 1 schedule failed" in await text_of(web, "/")
    path = f"/jobs/{own.id}/runs"
    latest = await text_of(web, path)
    assert ("ZeroDivisionError" in latest, re.findall(r"Result (\S+)", latest)) == (True, ["0.25"])
    link = re.search(r'rel="next"[^>]*href="([^"]+)', (await web.get(path)).text)[1]
    assert re.findall(r"Result (\S+)", await text_of(web, html.unescape(link))) == ["0.5"]
    assert "Result" not in await text_of(web, f"{path}?outcome=failed")
    assert "3 succeeded 1 failed" in await text_of(web, "/name?name=report&period=week")
    assert "0 succeeded 0 failed" in await text_of(web, "/name?name=another")


async def test_the_list_is_filtered_by_error_and_by_the_disabled_mark_and_ordered_by_due(app, web):
    app.job("a")(lambda n: {}[f"field {n}"] if n else 1 / n)
    await app.push("a", [{"n": 0}, {"n": 1}])
    await drain(app)
    for n, when in [(2, "in 2 hours"), (3, "in 1 hour"), (4, "in 3 hours")]:
        last = await app.schedule(when, "a", {"n": n})
    await app.disable(id=last)
    [kind] = await app.errors(error_contains="field")
    for query_string, expected in {
        "error_contains=division": "0",
        urlencode({"error": kind.error}): "1",
        "disabled=1": "4",
        "state=queued&order=due": "324",
        "state=queued&order=oldest": "234",
    }.items():
        assert re.findall(r"n=(\d)", await text_of(web, f"/jobs?{query_string}")) == [*expected]


async def test_a_read_only_dashboard_offers_no_action_on_any_page(app, web, connect):
    app.job("a")(lambda: 1 / 0)
    job = await app.every("1 day", "a", run_now=True)
    await drain(app)
    await app.override("a", concurrency=1)
    read_only = connect(app.dashboard(auth="none", read_only=True))
    actions = re.compile(r'data-action|data-open="(?!keys)|name="id"|class="primary"')
    async with app.worker():
        [worker] = await until(app.workers)
        own = (f"/jobs/{job.id}", "/name?name=a", f"/worker?id={worker.id}")
        for path in ("/", "/jobs", "/errors", "/schedules", "/workers", *own):
            assert "data-action" in (await web.get(path)).text
            response = await read_only.get(path)
            assert (response.status_code, actions.findall(response.text)) == (200, []), path


async def test_a_schedule_of_the_code_is_marked_and_cannot_be_edited(app, web):
    app.job("digest", every="1 day")(lambda: None)
    await drain(app)
    page = await text_of(web, f"/jobs/{(await app.get(name='digest')).id}")
    assert "In the code, so change it there" in page
    assert "Edit" not in page


async def test_modules_import_the_others_of_their_own_version(web):
    script = re.search(r"/static/dashboard.js(\?v=\w+)", (await web.get("/")).text)
    for name in ASSETS:
        imports = re.findall(r'"\./([^"]+)"', (await web.get(f"/static/{name}")).text)
        assert set(imports) <= {other + script[1] for other in ASSETS}
    assert script[1] in (await web.get(script[0])).text


async def test_a_search_that_stops_short_offers_to_go_on(app, web, monkeypatch):
    monkeypatch.setattr(listing, "MAX_SCAN", 3)
    await app.push("a", [{"n": n} for n in range(5)])
    assert "It looked for jobs with the argument n = 0. Search further" in await text_of(
        web, "/jobs?q=n=0"
    )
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
    for path in (
        "/",
        "/jobs",
        "/schedules",
        "/name?name=odd",
        f"/jobs/{id}",
        "/api/jobs",
        f"/api/jobs/{id}",
    ):
        assert "odd" in await text_of(web, path)


async def test_a_long_schedule_is_cut_in_the_list_of_jobs_so_that_its_key_shows(app, web):
    rule = "DTSTART;TZID=Asia/Tokyo:20270111T093000 RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH"
    await app.every(rule, "payroll", key="jp")
    assert f'title="{rule}">{rule[:40]}…</span>' in (await web.get("/jobs")).text
