"""The pages in a real Chromium, mounted under a prefix and behind the token."""

import asyncio
import os
import shutil
import socket

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect

from scheduler import current_job
from tests.support.orders import waiting_order
from tests.support.waiting import PATIENCE, drain, reaches, until

CHROMIUM = shutil.which("chromium")
TOKEN = "0123456789abcdef-for-tests"
MARKUP = "'\"><img src=x onerror=alert(1)>{{7*7}}"

pytestmark = pytest.mark.skipif(
    not CHROMIUM and "CI" not in os.environ, reason="There is no chromium on PATH."
)
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def app(make_app):
    return make_app(dashboard_token=TOKEN, secret_keys="k" * 32)


@pytest.fixture
async def base(app):
    outer = FastAPI()
    outer.mount("/ops", app.dashboard(auth="token"))
    server = uvicorn.Server(uvicorn.Config(outer, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/ops/"
        server.should_exit = True
        await serving


@pytest.fixture
async def page(base):
    """Signed in. A script error, a breach of the policy or a foreign request fails the test."""
    assert CHROMIUM, "Install chromium."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page = await browser.new_page(base_url=base)
        errors, messages, requests = [], [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: messages.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        await page.goto("workers")
        await page.get_by_label("Dashboard token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await expect(page).to_have_title("Workers · Scheduler")
        yield page
        await browser.close()
    assert errors == []
    assert [text for text in messages if "Content Security Policy" in text] == []
    assert [url for url in requests if not url.startswith(base) or TOKEN in url] == []


async def click(page, name):
    await page.get_by_role("button", name=name, exact=True).click()


async def test_a_job_is_created_moved_watched_and_removed(app, page):
    finish = asyncio.Event()

    @app.job
    async def export(account: int):
        current_job().progress(40, "halfway there")
        await finish.wait()
        return account

    await click(page, "New job")
    form = page.locator("#create")
    await form.get_by_label("Name", exact=True).fill("export")
    await form.get_by_label("Arguments").fill('{"account": 9007199254740993}')
    await form.locator("[name=kind]").select_option("At a time")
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
    await click(page, "Remove")
    await click(page, "Go back")
    assert await app.count() == 1
    await click(page, "Remove")
    await click(page, "Yes, remove")
    await expect(page.locator("main")).to_contain_text("No jobs yet")


async def test_jobs_are_changed_by_keyboard_and_in_bulk(app, page):
    ids = await app.push("a", [{"n": n} for n in range(60)])
    other = await app.now("b")
    await page.goto("jobs?name=a")
    for key in "jjx":
        await page.keyboard.press(key)
    await page.get_by_role("button", name="Disable").press("Enter")
    await expect(page.get_by_role("status")).to_have_text("Disable: 1 job changed.")
    assert (await app.get(ids[-2])).disabled
    await page.get_by_label("Select all").check()
    await page.get_by_label("All that match").check()
    await click(page, "Cancel")
    await click(page, "Yes, cancel")
    await expect(page.get_by_role("status")).to_have_text("Cancel: 60 jobs changed.")
    assert (await app.get(other.id)).state == "queued"
    await page.keyboard.press("/")
    await page.keyboard.type("n=7\n")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await click(page, "Retry")
    await reaches(app, await app.get(ids[7]), "queued")
    await page.keyboard.press("1")
    await expect(page).to_have_title("Overview · Scheduler")
    await page.wait_for_load_state()
    await page.locator("#name-b").get_by_role("button", name="Pause").click()
    assert await until(app.paused) == ["b"]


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
        for path in ("./", "jobs", f"jobs/{job.id}", "schedules", "workers"):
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

    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await page.route("**/api/jobs/signal", lose_the_reply, times=1)
    await form.get_by_label("Payload").fill('"no"')
    await click(page, "Send")
    await expect(form.get_by_role("alert")).to_contain_text("Failed to fetch")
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
