"""What the deployment and monitoring pages in docs/operations/ hand to other programs."""

import json
import re
from pathlib import Path

import pymongo
import pytest
import yaml

from scheduler import Debounce, Limit, Rate, Scheduler
from scheduler.errors import Refused
from scheduler.local import Mongod
from scheduler.model.stats import Stats
from scheduler.worker.telemetry.metrics import Metrics
from scheduler.worker.telemetry.status import Counts, Status
from tests.support.servers import TEST_ARGS, data_directory

DOCS = Path(__file__).parent.parent / "docs/operations"


def block(page, language, containing):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    (text,) = [text for text in found if containing in text]
    return text


@pytest.fixture
def guarded():
    """A server with authentication, whose user "jobs" has only the documented role."""
    role = json.loads(block("deployment.md", "json", "createRole"))
    with data_directory() as folder, Mongod(folder, args=[*TEST_ARGS, "--auth"]) as server:
        with pymongo.MongoClient(server.url) as first:
            first.admin.command("createUser", "root", pwd="root", roles=["root"])
        with pymongo.MongoClient(server.url, username="root", password="root") as root:
            root.shop.command(role)
            root.shop.command("createUser", "jobs", pwd="jobs", roles=[role["createRole"]])
            built_in = root.shop.command("rolesInfo", "readWrite", showPrivileges=True)
        wide = {one for part in built_in["roles"][0]["privileges"] for one in part["actions"]}
        assert set(role["privileges"][0]["actions"]) < wide
        yield f"mongodb://jobs:jobs@{server.address}/shop"


async def test_the_documented_role_is_enough_for_a_worker_and_the_client(guarded, caplog):
    app = Scheduler(guarded)

    @app.job(global_limit=Limit(1, per="n"), rate_limit=Rate(100, 1), every="1 hour")
    def work(n: int = 0):
        return n

    with pymongo.MongoClient(guarded) as client, client.start_session() as session:
        app.sync.now("work", session=session)
    first = await work.now(n=1)
    child = await work.options(after=[first], unique="k").now(n=2)
    await work.options(debounce=Debounce("d", 0.01)).now()
    await work.push([{"n": 3}] * 3)
    await app.pause("work")
    await app.resume("work")
    async with app.worker() as worker:
        assert await app.result(child.id, timeout=30) == 2
        await worker.drain()
        assert len(await app.workers()) == 1
        assert {finding.level for finding in await app.check()} == {"ok"}
    async with app.lock("once"):
        await app.throttle("quota", Rate(1, 1))
    await app.tasks("list").add("one", {})
    await app.tasks("list").run(lambda task: None)
    assert sum(tally.succeeded for tally in await app.history()) >= 6
    assert await app.trigger(name="work") == 1
    assert await app.cancel(name="work") >= 1
    assert await app.retry(name="work") >= 1
    assert (await app.stats())["work"].succeeded >= 6
    assert await app.remove(name="work") == 8
    await app.close()
    assert [line.message for line in caplog.records if line.levelname != "INFO"] == []

    elsewhere = Scheduler(guarded, database="other")
    with pytest.raises(Refused):
        await elsewhere.count(name="work")
    await elsewhere.close()


def test_the_page_lists_every_metric_and_its_alerts_use_no_other():
    metrics = Metrics(lambda: Status(counts={"a": Counts()}), lambda: {"a": Stats()}, bytes)
    served = set(re.findall(r"# TYPE (\w+)", metrics.render().decode()))
    assert set(re.findall(r"`(scheduler_\w+)`", (DOCS / "monitoring.md").read_text())) == served
    (group,) = yaml.safe_load(block("monitoring.md", "yaml", "alert:"))["groups"]
    for rule in group["rules"]:
        assert set() < set(re.findall(r"scheduler_\w+", rule["expr"])) <= served
