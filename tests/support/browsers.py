"""Real browsers for the tests. They resolve no host name, so they reach only the tests' servers."""

import asyncio
import itertools
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest
from playwright.async_api import Error as PlaywrightError
from websockets.asyncio.client import connect

from tests.support.waiting import until

_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


def _program(name):
    path = shutil.which(name)
    if not path and "CI" not in os.environ:
        pytest.skip(f"There is no {name} on PATH.")
    assert path, f"Install {name}."
    return path


async def launch_chromium(playwright, *, keeps_pages=False):
    """With `keeps_pages`, it has the back-forward cache, which Playwright otherwise turns off."""
    return await playwright.chromium.launch(
        executable_path=_program("chromium"),
        args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"],
        ignore_default_args=["--disable-back-forward-cache"] if keeps_pages else [],
    )


class ScriptError(Exception):
    pass


class Tab:
    """What a test does in the same way in both browsers. Clicks are those of a real mouse."""

    async def wait_for(self, expression):
        """The first truthy value of `expression`, also across a change of page."""

        async def value():
            try:
                return await self.evaluate(f"document.readyState == 'complete' && ({expression})")
            except (ScriptError, PlaywrightError):
                return None

        return await until(value)

    async def wait_for_text(self, selector, text):
        await self.wait_for(f"{_find(selector)}.textContent.includes({json.dumps(text)})")

    async def point_at(self, selector):
        """The middle of an element, once it is visible and not busy."""
        return await self.wait_for(
            f"""(element => {{
                if (!element.checkVisibility() || element.ariaBusy) return null;
                element.scrollIntoView({{block: "nearest"}});
                const box = element.getBoundingClientRect();
                return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
            }})({_find(selector)})"""
        )

    async def click(self, selector, count=1):
        await self.click_at(*await self.point_at(selector), count)


def _find(selector):
    return f"document.querySelector({json.dumps(selector)})"


class ChromiumTab(Tab):
    """Uses the DevTools protocol, because Playwright loses a page that comes from the cache."""

    def __init__(self, page, session):
        self._page, self._session = page, session

    async def goto(self, url):
        await self._page.goto(url)

    async def back(self):
        await self.evaluate("void setTimeout(() => history.back())")

    async def evaluate(self, expression):
        asked = {"expression": expression, "returnByValue": True}
        reply = await self._session.send("Runtime.evaluate", asked)
        if "exceptionDetails" in reply:
            raise ScriptError(reply)
        return reply["result"].get("value")

    async def click_at(self, x, y, count=1):
        await self._page.mouse.click(x, y, click_count=count)


class FirefoxTab(Tab):
    """Uses WebDriver BiDi, because Playwright drives only its own build of Firefox."""

    def __init__(self, socket):
        self._socket, self._numbers = socket, itertools.count(1)
        self._context = None

    async def send(self, method, **params):
        number = next(self._numbers)
        await self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(await self._socket.recv())).get("id") != number:
            pass
        if reply["type"] == "error" or reply["result"].get("type") == "exception":
            raise ScriptError(reply)
        return reply["result"]

    @asynccontextmanager
    async def opened(self):
        self._context = (await self.send("browsingContext.create", type="tab"))["context"]
        try:
            yield self
        finally:
            await self.send("browsingContext.close", context=self._context)

    async def goto(self, url):
        await self.send("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def back(self):
        async def gone_back():
            with suppress(ScriptError):  # The history may not have the new page yet.
                await self.send("browsingContext.traverseHistory", context=self._context, delta=-1)
                return True

        await until(gone_back)

    async def evaluate(self, expression):
        reply = await self.send(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._context},
            awaitPromise=False,
        )
        return json.loads(reply["result"]["value"])

    async def click_at(self, x, y, count=1):
        press = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        steps = [{"type": "pointerMove", "x": x, "y": y}, *press * count]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        await self.send("input.performActions", context=self._context, actions=[mouse])


@asynccontextmanager
async def launch_firefox(profile):
    settings = (f'user_pref("{k}", {json.dumps(v)});\n' for k, v in _FIREFOX_PREFERENCES.items())
    (profile / "user.js").write_text("".join(settings))
    process = await asyncio.create_subprocess_exec(
        *(_program("firefox-esr"), "--headless", "--no-remote", "--profile", profile),
        *("--remote-debugging-port", "0"),
        env=os.environ | {"HOME": str(profile)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        address = profile / "WebDriverBiDiServer.json"
        port = json.loads(await until(lambda: address.exists() and address.read_text()))["ws_port"]
        # The event loop rests between these tests, so it could not answer pings.
        url = f"ws://127.0.0.1:{port}/session"
        async with connect(url, proxy=None, ping_interval=None) as socket:
            tab = FirefoxTab(socket)
            await tab.send("session.new", capabilities={})
            yield tab
    finally:
        process.terminate()
        await process.wait()


async def click(within, name):
    """Press the button of that name on a Playwright page, or in a part of one."""
    await within.get_by_role("button", name=name, exact=True).click()
