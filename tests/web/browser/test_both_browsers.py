"""Back and double clicks, which differ between browsers."""

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="session")
BROWSERS = ["chromium", "firefox"]
WITH_AND_WITHOUT_CACHE = [*BROWSERS, *(f"{name} with cache" for name in BROWSERS)]
FILTER = "[...new FormData(document.querySelector('.filters')).values()].filter(Boolean)"


async def leave_and_return(tab, leave):
    """Returns whether the page came from the back-forward cache."""
    address = await tab.evaluate("window.kept = location.href")
    await leave()
    await tab.wait_for("!window.kept")
    await tab.back()
    await tab.wait_for(f"location.href == {address!r}")
    return await tab.evaluate("Boolean(window.kept)")


@pytest.mark.parametrize("tab", WITH_AND_WITHOUT_CACHE, indirect=True)
async def test_after_back_no_row_is_ticked_and_the_controls_match_the_address(app, site, tab):
    ids = await app.push("a", [{"n": n} for n in range(3)])
    await app.now("b")
    await tab.goto(f"{site.open_url}jobs?name=a")
    for id in ids[1:]:
        await tab.click(f"#job-{id} [name=id]")
    await tab.wait_for_text("#picked", "2 selected")

    async def open_a_job_as_others_arrive():
        await tab.click(f"#job-{ids[2]} a.row")
        await app.push("a", [{}, {}])

    cached = await leave_and_return(tab, open_a_job_as_others_arrive)
    await tab.wait_for("document.querySelector('#bulk').hidden")
    assert await tab.evaluate("document.querySelectorAll('#list :checked').length") == 0

    async def choose_another_filter():
        await tab.evaluate("document.querySelector('.filters [name=name]').value = 'b'")
        await tab.click("[name=failing]")

    cached |= await leave_and_return(tab, choose_another_filter)
    assert await tab.evaluate(FILTER) == ["a"]

    async def add_a_job_for_later():
        await tab.click("[data-open=create]")
        await tab.evaluate("""(({name, kind, when}) => {
            [name.value, kind.value, when.value] = ["c", "when", "in 1 hour"];
            kind.dispatchEvent(new Event("input", {bubbles: true}));
        })(document.querySelector("#create form").elements)""")
        await tab.click("#create .primary")

    cached |= await leave_and_return(tab, add_a_job_for_later)
    await tab.click("[data-open=create]")
    await tab.point_at("#create .primary")
    shown = (
        "[document.querySelector('[name=kind]').value, document.querySelector('#timing').hidden]"
    )
    assert await tab.evaluate(shown) == ["now", True]
    # Not every time: a browser does not keep a page that is left in the middle of a request.
    assert cached == site.cacheable


@pytest.mark.parametrize("tab", BROWSERS, indirect=True)
async def test_a_double_click_is_one_action_and_rows_hold_still(app, site, tab):
    ids = await app.push("a", [{"n": n} for n in range(3)])
    await app.cancel(name="a")
    await app.every("1 day", "nightly")

    async def double_click(path, selector, message):
        await tab.goto(site.open_url + path)
        place = await tab.point_at(selector)
        await tab.click_at(*place, 2)
        await tab.wait_for_text("#message", message)
        await tab.wait_for("!document.querySelector('[aria-busy]')")
        return place

    place = await double_click("jobs?state=cancelled", "#rows button", "Retried 1 job.")
    await tab.click_at(*place)  # A slow second click finds the same row, with no button.
    assert await tab.evaluate("document.querySelector('#rows tr').id") == f"job-{ids[2]}"
    await tab.click_at(2, 2)
    await tab.wait_for("document.querySelectorAll('#rows tr').length == 2")

    await double_click("", "#rows button", "Paused a.")
    await double_click("schedules", "#rows button", "Asked to run 1 job.")
    await tab.goto(f"{site.open_url}jobs/{ids[0]}")
    await tab.click("[data-action='jobs/remove']", 2)
    await tab.click("#yes", 2)
    await until(lambda: "jobs/remove" in site.posts)
    await tab.wait_for_text("#message", "Removed 1 job.")
    assert site.posts == ["jobs/retry", "names/pause", "jobs/run-now", "jobs/remove"]
    assert (await app.paused(), await app.count(state="cancelled")) == (["a"], 1)
