"""The dashboard on a real server under a prefix, and browsers that all of these tests share.

A browser belongs to one event loop, so these tests and their fixtures use that of the session.
"""

import asyncio
import socket
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
import pytest_asyncio
import uvicorn
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect

from tests.support.browsers import ChromiumTab, launch_chromium, launch_firefox
from tests.support.waiting import PATIENCE

TOKEN = "0123456789abcdef-for-tests"

expect.set_options(timeout=PATIENCE * 1000)
shared = pytest_asyncio.fixture(scope="session", loop_scope="session")
for_each_test = pytest_asyncio.fixture(loop_scope="session")


@shared
async def browsers(tmp_path_factory):
    """Gives the browser of a name, which starts when a test first asks for it."""
    async with AsyncExitStack() as stack:
        playwright, running = await stack.enter_async_context(async_playwright()), {}

        async def start(name):
            if name == "firefox":
                return launch_firefox(tmp_path_factory.mktemp("firefox"))
            return await launch_chromium(playwright, keeps_pages=name == "chromium with cache")

        async def get(name):
            if name not in running:
                running[name] = await stack.enter_async_context(await start(name))
            return running[name]

        yield get


@pytest.fixture
def app(make_app):
    return make_app(dashboard_token=TOKEN, secret_keys="k" * 32)


@for_each_test
async def site(app):
    """Has the dashboard at `url` behind the token, and at `open_url` without it.

    `posts` are the paths of the writes so far. With `cacheable`, the pages lose their `no-store`,
    which keeps some browsers from using their back-forward cache.
    """
    site, outer = SimpleNamespace(posts=[], cacheable=False), FastAPI()
    outer.mount("/ops", app.dashboard(auth="token"))
    outer.mount("/open", app.dashboard(auth="none"))

    @outer.middleware("http")
    async def observe(request, call_next):
        if request.method == "POST" and "/api/" in request.url.path:
            site.posts.append(request.url.path.partition("/api/")[2])
        response = await call_next(request)
        if site.cacheable and response.headers.get("cache-control") == "no-store":
            response.headers["cache-control"] = "no-cache"
        return response

    server = uvicorn.Server(uvicorn.Config(outer, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        site.url, site.open_url = f"{origin}/ops/", f"{origin}/open/"
        yield site
        server.should_exit = True
        await serving


@for_each_test
async def page(browsers, site):
    """Signed in. A script error, a breach of the policy or a foreign request fails the test."""
    page = await (await browsers("chromium")).new_page(base_url=site.url)
    page.set_default_timeout(PATIENCE * 1000)
    errors, messages, requests = [], [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: messages.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    await page.goto("workers")
    await page.get_by_label("Dashboard token").fill(TOKEN)
    await page.keyboard.press("Enter")
    await expect(page).to_have_title("Workers · Scheduler")
    await page.wait_for_load_state()
    yield page
    await page.close()
    assert errors == []
    assert [text for text in messages if "Content Security Policy" in text] == []
    assert [url for url in requests if not url.startswith(site.url) or TOKEN in url] == []


@for_each_test
async def tab(request, browsers, site):
    """A tab of the browser that the parameter names. Its name may end in "with cache"."""
    site.cacheable = request.param.endswith("with cache")
    if request.param.startswith("firefox"):
        async with (await browsers("firefox")).opened() as tab:
            yield tab
    else:
        page = await (await browsers(request.param)).new_page()
        yield ChromiumTab(page, await page.context.new_cdp_session(page))
        await page.close()
