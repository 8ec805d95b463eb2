"""The forms that add and edit jobs, schedules and limits."""

import asyncio
import re
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from scheduler import current_job
from tests.support.browsers import click
from tests.support.orders import waiting_order
from tests.support.waiting import drain, until

pytestmark = pytest.mark.asyncio(loop_scope="session")
MARKUP = "'\"><img src=x onerror=alert(1)>{{7*7}}"


async def lose_the_reply(route):
    await route.fetch()
    await route.abort()


async def new_job(page, name, kind="Now", **fields):
    await click(page, "New job")
    form = page.locator("#create")
    await form.locator("[name=kind]").select_option(kind)
    for field, text in {"name": name, **fields}.items():
        await form.locator(f"[name={field}]").fill(text)
    await click(page, "Add the job")
    return form


async def test_a_job_is_created_moved_watched_and_run_again(app, page):
    finish = asyncio.Event()

    @app.job
    async def export(account: int):
        current_job().progress(40, "halfway there")
        await finish.wait()
        return account

    form = await new_job(
        page, "export ", "At a time", data='{"account": 9007199254740993}', when=" "
    )
    await expect(form.get_by_label("When")).to_be_focused()
    await form.get_by_label("When").fill("soonish")
    await click(page, "Add the job")
    await expect(form.get_by_role("alert")).to_contain_text("soonish")
    await form.get_by_label("When").fill("in 1 hour")
    await click(page, "Add the job")
    await page.wait_for_url("**/jobs/*")
    await click(page, "Reschedule")
    await page.locator("#move").get_by_label("When").fill("2040-06-15T12:00Z")
    await click(page, "Move")
    await expect(page.locator("main")).to_contain_text("It is due at 2040-06-15")
    async with app.worker():
        await click(page, "Run now")
        await expect(page.locator("#progress")).to_contain_text("halfway there40%")
        finish.set()
        await expect(page.locator("main")).to_contain_text("Result9007199254740993")
    await click(page, "Run again")
    await click(page, "Go back")
    assert await app.count(state="succeeded") == 1
    await click(page, "Run again")
    await click(page, "Yes, run again")
    await expect(page.locator(".heading .badge")).to_have_text("queued")


async def test_a_second_press_after_a_lost_reply_or_a_key_in_use_adds_nothing(app, page):
    await page.route("**/api/jobs", lose_the_reply, times=1)
    form = await new_job(page, "a")
    await expect(form.get_by_role("alert")).to_contain_text("It is not known whether")
    await click(page, "Add the job")
    await expect(page.get_by_role("status")).to_have_text("Added the job.")
    await app.now("a", key="k")
    await new_job(page, "a", key="k")
    await expect(form.get_by_role("alert")).to_contain_text("Nothing was added")
    assert await app.count() == 2


async def test_a_schedule_is_not_replaced_unasked_and_an_edit_sends_only_changes(app, page):
    options = {"timezone": "Europe/Berlin", "priority": 7, "retry": 4}
    options["skip_days"] = ["sunday", "2040-12-25"]
    options |= {"start": datetime(2040, 1, 2, tzinfo=UTC), "times": 9, "missed": "skip"}
    before = await app.every("0 9 * * *", "report", {"team": "sales"}, **options)
    form = await new_job(page, "report", "On a schedule", when="1 hour")
    await expect(page.locator("#question")).to_have_text("Replace the schedule?")
    await click(page.locator("#confirm"), "Go back")
    await expect(form.locator(".meaning")).to_contain_text("Every hour, counted from")
    await expect(form.locator(".ticks li")).to_have_count(3)
    await form.get_by_role("link", name="Edit it").click()
    ticks = page.locator("#ticks")
    await expect(ticks).to_contain_text(re.compile("Mon,? 2 Jan 2040, 09:00:00 CET"))
    await page.get_by_label("Repeats").fill("30 7 * * *")
    await page.get_by_label("Mon", exact=True).check()
    await expect(ticks.locator("li").first).to_contain_text("3 Jan 2040, 07:30:00 CET")
    await expect(page.locator("#edit .meaning")).to_contain_text(
        "At 07:30 every day, except on Sunday, Monday and 2040-12-25, not before Mon 2040-01-02"
    )
    async with page.expect_request("**/jobs/update") as sent:
        await click(page, "Save")
    changes = {"every": "30 7 * * *", "skip_days": ["monday", "sunday", "2040-12-25"]}
    assert (await sent.value).post_data_json["changes"] == changes
    await expect(page.get_by_role("status")).to_have_text("Saved: every, skip days.")
    await click(page, "Edit")
    await expect(page.get_by_label("Repeats")).to_have_value("30 7 * * *")
    await expect(page.get_by_label("Mon", exact=True)).to_be_checked()
    await expect(page.get_by_label("Dates to skip")).to_have_value("2040-12-25")
    await click(page, "Save")
    await expect(page.get_by_role("status")).to_contain_text("Nothing was edited")
    after = await app.get(before.id)
    assert (after.every, after.data, after.priority) == ("30 7 * * *", before.data, 7)
    assert {**after.options, "skip_days": None} == {**before.options, "skip_days": None}


async def test_the_zone_field_follows_a_schedules_text_until_it_is_typed_in(app, page):
    await new_job(page, "report", "On a schedule", when="day at 6am in Asia/Tokyo")
    await page.wait_for_url("**/jobs/*")
    await click(page, "Edit")
    form = page.locator("#edit")
    await form.get_by_label("Repeats").fill("day at 6am in Asia/Seoul")
    await expect(form.locator(".meaning")).to_have_text("At 06:00 every day (Asia/Seoul)")
    await form.get_by_label("Repeats").fill("day at 7am")
    await expect(form.locator(".meaning")).to_have_text("At 07:00 every day (Asia/Tokyo)")
    await form.get_by_label("Time zone").fill("Europe/Rome")
    await form.get_by_label("Repeats").fill("day at 6am in Asia/Seoul")
    await expect(page.locator("#ticks")).to_contain_text("but timezone is Europe/Rome")


async def test_an_edit_is_checked_against_the_handler_and_leaves_other_arguments(app, page):
    @app.job
    def bill(account: int, at: datetime, note: str = ""): ...

    job = await bill.now(account=1, at=datetime(2040, 1, 2, tzinfo=UTC))
    await page.goto(f"jobs/{job.id}")
    await click(page, "Edit")
    form = page.locator("#edit")
    await form.get_by_label("account").fill('"many"')
    await click(page, "Save")
    await expect(form.get_by_role("alert")).to_contain_text("account")
    await form.get_by_label("account").fill("9007199254740993")
    await form.get_by_label("Others").fill('{"note": "fixed"}')
    await form.get_by_label("Priority").fill("5")
    await click(page, "Save")
    await expect(page.get_by_role("status")).to_have_text("Saved: priority, arguments.")
    await expect(page.get_by_role("button", name="Edit")).to_be_focused()
    await click(page, "Edit")
    await expect(form.get_by_label("account")).to_have_value("9007199254740993")
    await expect(form.get_by_label("Others")).to_be_empty()
    after = await app.get(job.id)
    assert after.data == {**job.data, "account": 9007199254740993, "note": "fixed"}
    assert after.priority == 5


async def test_a_names_limits_are_overridden_and_cleared(app, page):
    app.job("mail/eu", concurrency=8)(lambda: None)
    await drain(app)
    await page.goto("name?name=mail/eu")
    await click(page, "Override")
    await page.get_by_label("Concurrency").fill("2")
    await click(page, "Save")
    await expect(page.locator("#limits tbody tr").first).to_have_text("Concurrency82")
    assert (await app.overrides())["mail/eu"].concurrency == 2
    await click(page, "Clear the override")
    await expect(page.get_by_role("status")).to_contain_text("The code's limits apply")
    assert await app.overrides() == {}


async def test_a_jobs_text_stays_text_and_fits_a_phone_in_both_themes(app, page):
    name = MARKUP + "w" * 150

    @app.job(name)
    def fail(text):
        current_job().log(text)
        raise ValueError(text)

    job = await app.every("1 day", name, {"text": name}, key=name, run_now=True)
    await drain(app)
    await page.set_viewport_size({"width": 360, "height": 740})
    async with app.worker():
        [worker] = await until(app.workers)
        own = (f"jobs/{job.id}", f"jobs/{job.id}/runs", f"name?name={quote(name)}")
        lists = ("./", "jobs", "errors", "schedules", "workers", f"worker?id={quote(worker.id)}")
        for path in (*own, *lists):
            await page.goto(path)
            await expect(page.locator("main")).to_contain_text(MARKUP)
            assert await page.locator("main img").count() == 0
            assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
    background = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(background)
    await page.keyboard.press("t")
    await page.reload()
    assert await page.evaluate(background) != light


async def test_the_signal_form_sends_one_signal_however_often_it_is_submitted(app, page):
    job = await waiting_order(app)
    await page.goto(f"jobs/{job.id}")
    await click(page, "Send a signal")
    form = page.locator("#signal")
    await expect(form.get_by_label("Name")).to_have_value("approved")
    await form.get_by_label("Payload").fill("no")
    await click(page, "Send")
    await expect(form.get_by_role("alert")).to_contain_text("The payload is not JSON")

    await page.route("**/api/jobs/signal", lose_the_reply, times=1)
    await form.get_by_label("Payload").fill('"no"')
    await click(page, "Send")
    await expect(form.get_by_role("alert")).to_contain_text("did not answer")
    await form.get_by_role("button", name="Send").dblclick()
    await expect(page.locator("#toast")).to_contain_text("already has the signal")
    assert (await app.timeline(job)).signals == {"approved": 1}

    await drain(app)
    await page.reload()
    await click(page, "Restart")
    await click(page, "Yes, restart")
    await expect(page.locator("#steps")).to_have_count(0)
    await drain(app)
    await page.reload()
    await click(page, "Send a signal")
    await form.get_by_label("Payload").fill("9007199254740993")
    await click(page, "Send")
    await expect(page.locator("#toast")).to_contain_text("Sent the signal “approved”")
    await drain(app)
    assert await app.result(job) == 9007199254740993
