import re

import pytest

from scheduler import current_job
from scheduler.web import replies
from tests.support.orders import SECRET, waiting_order
from tests.support.waiting import drain


@pytest.fixture
def app(make_app):
    return make_app(secret_keys="k" * 32)


async def test_the_api_gives_the_steps_sends_a_signal_once_and_restarts(app, web):
    job = await waiting_order(app)
    reply = await web.get(f"/api/jobs/{job.id}/steps")
    timeline, wait = reply.json(), (await web.get(f"/api/jobs/{job.id}")).json()["wait"]
    replies.Timeline.model_validate(timeline)
    described = (await web.get("/openapi.json")).json()["components"]["schemas"]
    for name, value in {"Timeline": timeline, "Step": timeline["steps"][0], "Wait": wait}.items():
        assert set(described[name]["properties"]) == set(value)
    assert SECRET not in reply.text
    assert (await web.get(f"/api/jobs/{job.id}/steps?limit=1001")).status_code == 422
    assert (await web.get(f"/api/jobs/{'0' * 24}/steps")).status_code == 404

    body = {"signal": "approved", "payload": "no", "once": "w17"}
    assert (await web.post("/api/jobs/signal", json=body)).status_code == 422
    for changed in (1, 0):
        sent = await web.post("/api/jobs/signal", json=body | {"id": job.id})
        assert sent.json() == {"changed": changed}
    for more, steps in [({}, 3), ({"restart": True}, 0)]:
        await drain(app)
        retried = await web.post("/api/jobs/retry", json={"id": job.id} | more)
        assert (retried.json(), len(await app.steps(job))) == ({"changed": 1}, steps)


async def test_the_pages_say_what_it_waits_for_and_offer_only_what_applies(app, web, connect):
    job = await waiting_order(app)
    page, listing = (await web.get(f"/jobs/{job.id}")).text, (await web.get("/jobs")).text
    assert "It waits for the signal &#39;approved&#39;" in page
    assert "&lt;b&gt;r-17" in page
    unwanted = (SECRET, job.wait.key, "<b>r-17", "jobs/run-now", 'data-open="move"', "parent")
    assert [text for text in unwanted if text in page] == []
    assert "Waits for the signal &#39;approved&#39;" in listing
    assert "Run now" not in listing.split("<tbody")[1].split("</tbody>")[0]
    read_only = connect(app.dashboard(auth="none", read_only=True))
    assert "Send a signal" not in (await read_only.get(f"/jobs/{job.id}")).text


async def test_the_page_of_a_long_workflow_stays_small(app, web):
    @app.job
    async def long():
        for n in range(60):
            await current_job().step(f"part-{n}", lambda n=n: "x" * (15_000 if n else 900_000))

    job = await long.now()
    await drain(app)
    latest, first = [(await web.get(f"/jobs/{job.id}{query}")).text for query in ("", "?step=1")]
    assert ("11 to 60 of 60" in latest, "1 to 50 of 60" in first) == (True, True)
    assert re.search(r"900,\d+ bytes", first)
    assert max(len(latest), len(first)) < 200_000
