import asyncio
import re
from datetime import timedelta

import pytest

from tests.support.processes import exit_code
from tests.support.waiting import until

SERVERS = {
    "preloaded threads": ["--preload", "--threads=4"],
    "gevent": ["--worker-class=gevent"],
}


@pytest.fixture(params=SERVERS.values(), ids=SERVERS)
async def http(request, serve):
    log = ["--access-logfile=-", "--access-logformat=served by %(p)s"]
    options = ["--bind=127.0.0.1:0", "--workers=3", "--no-control-socket", *log, *request.param]
    return await serve("gunicorn", *options, "examples.flask_pymongo.web:web")


async def drain(examples):
    worker = examples.worker("--app", "examples.flask_pymongo.jobs:app", "--drain")
    assert await exit_code(worker) == 0


async def test_many_saves_are_indexed_once_and_many_requests_share_a_report(
    http, examples, app, db
):
    saves = []

    async def every_process_has_saved():
        burst = (http.put(f"/pages/p{n % 2}", content=f"draft {n}") for n in range(12))
        saves.extend(await asyncio.gather(*burst))
        return len(set(re.findall(r"served by <(\d+)>", http.server.output()))) == 3

    await until(every_process_has_saved)
    saves.append(await http.put("/pages/p0", content="Größe matters"))
    saves.append(await http.put("/pages/p1", content="It matters"))
    assert {save.status_code for save in saves} == {200}
    jobs = [job async for job in app.jobs(name="index-page")]
    assert sorted(job.data["title"] for job in jobs) == ["p0", "p1"]
    assert {save.json()["job"] for save in saves} == {job.id for job in jobs}
    assert all(job.next_run_at > job.created_at + timedelta(seconds=29) for job in jobs)
    await app.reschedule(app.clock.now(), name="index-page")
    await drain(examples)

    asks = await asyncio.gather(*(http.post("/reports") for _ in range(24)))
    assert sorted(ask.status_code for ask in asks) == [200] * 23 + [202]
    [job_id] = {ask.json()["id"] for ask in asks}
    assert (await http.get(f"/reports/{job_id}")).status_code == 202
    await drain(examples)
    report = await http.get(f"/reports/{job_id}")
    assert report.json() == {"words": {"matters": 2, "grösse": 1, "it": 1}}
    assert [job.every async for job in app.jobs(name="count-words")] == ["day at 6am", None]

    http.server.terminate()
    assert await exit_code(http.server) == 0
    assert re.findall(r"Traceback|Warning", http.server.output()) == []


async def test_a_request_that_fails_stores_nothing_and_other_jobs_stay_hidden(http, app, db):
    # The page is written first, and then its title proves too long for a key.
    refused = await http.put(f"/pages/{'a' * 1001}", content="text")
    assert refused.status_code == 400
    assert (db.pages.count_documents({}), await app.count(name="index-page")) == (0, 0)

    other = await app.now("payroll")
    cancelled = (await http.post("/reports")).json()["id"]
    await app.cancel(id=cancelled)
    statuses = {"nonsense": 400, "0" * 24: 404, other.id: 404, cancelled: 410}
    assert {id: (await http.get(f"/reports/{id}")).status_code for id in statuses} == statuses
