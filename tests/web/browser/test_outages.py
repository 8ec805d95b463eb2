"""Pages while MongoDB or the web server is away, and afterwards."""

import asyncio
import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.browsers import click
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest.fixture
def app(make_app, own_mongod, app):
    return make_app(
        own_mongod.url, dashboard_token=app.settings.dashboard_token, operation_timeout=2
    )


async def test_open_pages_and_pages_opened_during_an_outage_recover(app, own_mongod, page):
    job = await app.schedule("in 1 hour", "a")
    await page.goto("jobs")
    opened_late = await page.context.browser.new_page(
        storage_state=await page.context.storage_state()
    )
    await asyncio.to_thread(own_mongod.stop)
    await asyncio.gather(opened_late.goto(page.url), click(page, "Run now"))
    await expect(opened_late.locator("main")).to_contain_text("tries again by itself")
    await expect(page.get_by_role("status")).to_contain_text(
        "It is not known whether 1 job changed"
    )
    await expect(page.locator("#stale")).to_contain_text("This page is out of date")
    await asyncio.to_thread(own_mongod.start)
    await expect(opened_late.locator(f"#job-{job.id}")).to_be_visible()
    await expect(page.locator("#stale")).to_be_empty()
    await opened_late.close()


async def test_the_bar_of_the_fastapi_example_outlasts_an_outage(
    app, own_mongod, browsers, deployment, monkeypatch
):
    monkeypatch.setenv(
        "MONGO_URL", f"mongodb://127.0.0.1:{own_mongod.port}/{app.settings.database}"
    )
    deployment.settings = {"operation_timeout": 2}
    command = ("-m", "uvicorn", "--port=0", "examples.fastapi_pymongo.web:web")
    server = deployment.importing_from(Path(__file__).parents[3]).python(*command)
    export = await app.schedule("in 1 hour", "export-orders", unique="all")
    address = await until(lambda: re.search(r"running on (\S+) ", server.output()))
    async with await (await browsers("chromium")).new_page() as page:
        await page.goto(address[1])
        await click(page, "Export")
        await expect(page.locator("#note")).to_have_text("queued")
        async with page.expect_response(lambda response: response.status == 503):
            await asyncio.to_thread(own_mongod.stop)
        await expect(page.locator("#note")).to_have_text("Reconnecting…")
        await asyncio.to_thread(own_mongod.start)
        await app.reschedule("now", id=export)
        await expect(page.locator("#bar")).to_have_attribute("value", "100")
