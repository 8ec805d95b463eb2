"""Pages while MongoDB is away, and afterwards."""

import asyncio
import re
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.browsers import click
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="session")
TIMEOUT = 2


@pytest.fixture
def app(make_app, own_mongod, app):
    return make_app(
        own_mongod.url, dashboard_token=app.settings.dashboard_token, operation_timeout=TIMEOUT
    )


@pytest_asyncio.fixture(loop_scope="session")
async def shop(app, own_mongod, browsers, deployment, monkeypatch):
    """The page of the FastAPI example, on the same database."""
    monkeypatch.setenv(
        "MONGO_URL", f"mongodb://127.0.0.1:{own_mongod.port}/{app.settings.database}"
    )
    deployment.settings = {"operation_timeout": TIMEOUT, "process_every": 0.5}
    command = ("-m", "uvicorn", "--port=0", "examples.fastapi_pymongo.web:web")
    server = deployment.importing_from(Path(__file__).parents[3]).python(*command)
    address = await until(lambda: re.search(r"running on (\S+) ", server.output()))
    async with await (await browsers("chromium")).new_page() as page:
        await page.goto(address[1])
        yield page


async def test_open_pages_pages_opened_meanwhile_and_the_examples_bar_recover(
    app, own_mongod, page, shop
):
    export = await app.schedule("in 1 hour", "export-orders", unique="all")
    await click(shop, "Export")
    await expect(shop.locator("#note")).to_have_text("queued")
    await page.goto("jobs")
    session = await page.context.storage_state()
    async with await page.context.browser.new_page(storage_state=session) as opened_late:
        async with shop.expect_response(lambda response: response.status == 503):
            own_mongod.kill()
            await asyncio.gather(opened_late.goto(page.url), click(page, "Run now"))
        await expect(shop.locator("#note")).to_have_text("Reconnecting…")
        await expect(opened_late.locator("main")).to_contain_text("tries again by itself")
        await expect(page.get_by_role("status")).to_contain_text("It is not known whether 1 job")
        await expect(page.locator("#stale")).to_contain_text("This page is out of date")

        await asyncio.to_thread(own_mongod.start)
        await expect(opened_late.locator(f"#job-{export.id}")).to_be_visible()
    await expect(page.locator("#stale")).to_be_empty()
    await app.run_now(id=export)
    await expect(shop.locator("#bar")).to_have_attribute("value", "100")
