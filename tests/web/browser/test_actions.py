"""Which jobs an action touches, what it says about them, and where the focus goes."""

import asyncio
import re
import threading

import pytest
from playwright.async_api import expect

from tests.support.browsers import click
from tests.support.waiting import PATIENCE, drain, reaches

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def choose_all_that_match(page, action):
    await page.get_by_label("Select all").check()
    await page.get_by_label("All that match").check()
    await click(page.locator("#bulk"), action)


async def test_all_that_match_asks_with_the_count_and_touches_no_other_job(app, page):
    ids = await app.push("a", [{"team": n % 2} for n in range(120)], meta={"shop": 7})
    await page.goto('jobs?state=queued&q=team=1&meta={"shop":7}')
    await page.get_by_label("Search", exact=True).fill("never applied")
    await choose_all_that_match(page, "Remove")
    await expect(page.get_by_label("Search", exact=True)).to_have_value("team=1")
    await expect(page.locator("#confirm")).to_contain_text(
        re.compile("Remove 60 jobs.*team = 1", re.S)
    )
    late = await app.now("a", {"team": 1}, meta={"shop": 7})
    await app.cancel(id=ids[1])
    await click(page, "Yes, remove")
    await expect(page.get_by_role("status")).to_contain_text("Removed 59 of 60 jobs.")
    assert [job.id async for job in app.jobs(data={"team": 1})] == [ids[1], late.id]
    assert await app.count() == 62


async def test_many_jobs_show_progress_and_a_failure_says_how_far_it_came(app, page):
    await app.push("a", [{}] * 4499)
    await app.every("1 day", "a")
    await page.goto("jobs")
    batches = asyncio.Queue()
    await page.route("**/api/jobs/disable", batches.put_nowait)
    await choose_all_that_match(page, "Disable")
    await expect(page.locator("#confirm")).to_contain_text("Among them is 1 schedule.")
    await click(page, "Yes, disable")
    await (await batches.get()).continue_()
    await expect(page.locator("#working")).to_contain_text("2,000 of 4,500 done")
    await (await batches.get()).abort()
    await expect(page.get_by_role("status")).to_have_text(
        "Disabled 2,000 of 4,500 jobs. It is not known whether 2,000 jobs more changed. "
        "It stopped before the last 500 jobs. The server did not answer."
    )
    assert await app.count(disabled=True) == 2000

    await click(page.locator("#bulk"), "Disable")
    await click(page, "Yes, disable")
    first = await batches.get()
    await click(page, "Stop")
    await first.continue_()
    await expect(page.get_by_role("status")).to_contain_text("stopped before the last 2,500 jobs")
    assert batches.empty()


async def test_the_keyboard_keeps_its_focus_in_the_filter_and_after_an_action(app, page, site):
    ids = await app.push("a", [{"n": n} for n in range(3)])
    await app.cancel(name="a")
    await page.goto("jobs?state=cancelled")
    names = page.get_by_label("Name", exact=True).first
    await names.press("ArrowDown")
    await expect(page.get_by_text("Not applied yet")).to_be_visible()
    assert page.url.endswith("jobs?state=cancelled")
    await page.keyboard.press("Enter")
    await page.wait_for_url(re.compile("name=a"))
    await expect(names).to_be_focused()

    await page.locator("main").focus()
    for key in ("j", "Tab", "Enter", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator(f"#job-{ids[1]} a.row")).to_be_focused()
    await page.keyboard.press("x")
    await page.locator("#bulk").get_by_role("button", name="Retry").press("Enter")
    await expect(page.locator("main")).to_be_focused()
    assert [job.id async for job in app.jobs(state="cancelled")] == ids[:1]

    await page.keyboard.press("1")
    await page.wait_for_url(site.url)
    await page.get_by_role("button", name="Pause").press("Enter")
    await expect(page.get_by_role("button", name="Resume")).to_be_focused()
    assert site.posts == ["jobs/retry", "jobs/retry", "names/pause"]


async def test_removing_a_parent_warns_of_its_children_and_returns_to_the_list(app, page):
    parent = await app.now("first")
    child = await app.now("second", after=parent)
    await page.goto(f"jobs/{child.id}")
    await click(page, "Run now")
    await expect(page.get_by_role("status")).to_contain_text(re.compile("Nothing was ch.*parents"))
    await page.goto("jobs?name=second")
    await page.get_by_role("link", name="a parent").click()
    await page.wait_for_url(f"**/{parent.id}")
    await click(page, "Remove")
    await expect(page.locator("#confirm")).to_contain_text("Other jobs wait for this one")
    await click(page, "Yes, remove")
    await page.wait_for_url("**/jobs?name=second")
    await expect(page.get_by_role("status")).to_have_text("Removed 1 job.")


async def test_one_kind_of_error_shows_its_traceback_and_is_retried_alone(app, page):
    @app.job
    def charge(n):
        raise KeyError("card") if n % 3 else TimeoutError(f"No answer for order {n}")

    await app.push("charge", [{"n": n} for n in range(6)])
    await drain(app)
    await page.goto("errors")
    kind = page.locator(".kind", has_text="No answer for order")
    await kind.get_by_text("Sample traceback").click()
    await expect(kind).to_contain_text("raise KeyError")
    await click(kind, "Retry")
    await expect(page.locator("#question")).to_have_text("Retry 2 jobs?")
    await click(page, "Yes, retry")
    await expect(page.get_by_role("status")).to_have_text("Retried 2 jobs.")
    assert [job.data["n"] async for job in app.jobs(state="queued")] == [0, 3]


async def test_a_worker_shows_what_it_runs_and_is_paused(app, page):
    finish = threading.Event()
    app.job("stubborn")(lambda: finish.wait(PATIENCE))
    job = await app.now("stubborn")
    async with app.worker():
        await reaches(app, job, "running")
        await page.goto("workers")
        await page.locator("a.row").click()
        await page.wait_for_url("**/worker?id=*")
        await expect(page.locator("#rows")).to_contain_text(re.compile(r"stubborn.*started", re.S))
        await click(page, "Pause")
        await expect(page.locator("main")).to_contain_text("This worker starts no more jobs")
        assert [worker.paused for worker in await app.workers()] == [True]
        await click(page, "Cancel")
        await click(page, "Yes, cancel")
        await expect(page.get_by_role("status")).to_contain_text("Still stopping: 1 job.")
        await expect(page.locator("#rows .badge")).to_have_text("stopping")
        finish.set()
