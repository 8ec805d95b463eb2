import random
from collections import defaultdict
from datetime import UTC, datetime

import pytest
from bson import ObjectId

from scheduler import InvalidArguments, Retry
from scheduler.model.error_kind import MAX_WORDS, kind_of
from scheduler.model.selector import MAX_ERROR_TEXT
from scheduler.store import error_groups
from tests.support.profiler import profiled
from tests.support.waiting import drain


@pytest.fixture
def failed_with(app, db):
    """Adds a failed job for each message, and gives their ids."""

    def add(messages, name="a"):
        model = db.jobs.find_one_and_delete({"_id": ObjectId(app.sync.now(name).id)})
        model |= {"state": "failed", "failedAt": datetime.now(UTC)}
        jobs = [model | {"_id": ObjectId(), "failReason": message} for message in messages]
        return [str(one) for one in db.jobs.insert_many(jobs).inserted_ids]

    return add


async def test_failures_are_grouped_by_kind_and_one_kind_can_be_retried(app):
    def handler(n):
        raise KeyError(f"u{n}") if n % 3 else TimeoutError(f"no reply after {n} s")

    for name, count in (("a", 3), ("b", 9)):
        app.job(name, retry=Retry(attempts=1))(handler)
        await app.push(name, ({"n": n} for n in range(count)))
    await drain(app)
    keys, timeouts = await app.errors()
    assert (keys.error, keys.count, keys.names) == ("KeyError: '*'", 8, ("b", "a"))
    assert (timeouts.error, timeouts.count) == ("TimeoutError: no reply after * s", 4)
    failures = [job.runs[-1].finished_at async for job in app.jobs(error=keys.error)]
    assert keys.last_at == max(failures)
    assert keys.to_dict()["last_at"] == keys.last_at.isoformat()
    sample = await app.get(keys.job_id)
    assert "KeyError" in sample.runs[-1].traceback
    assert await app.count(error=sample.error) == 8
    assert [group.count for group in await app.errors(name="a")] == [2, 1]
    assert await app.errors(failing=False) == await app.errors(name="c") == []
    assert await app.retry(error=keys.error) == 8
    assert await app.errors() == [timeouts]


async def test_each_kind_selects_exactly_the_jobs_of_its_group(app, failed_with, monkeypatch):
    monkeypatch.setattr(error_groups, "_SAMPLE", 40)
    monkeypatch.setattr(error_groups, "_COMMON", 2)
    pieces = [
        *"-.:@*_ ,'($\\|\n\0é1",
        "ann",
        "ab",
        "u42",
        "May ",
        "Http404",
        "S3Error",
        ": ",
        "', '",
    ]
    pieces += ["cus_X", "deadbeef", "x.org", "ab-cd-", " …", "\U0010ffff"]
    choose = random.Random(1)
    messages = ["".join(choose.choices(pieces, k=choose.randint(1, 4))) for _ in range(400)]
    messages += ["ann.42", "ann.42@example.com", "ab-cd-u1", "ab-cd-12-34", "\U0010ffff" * 2]
    messages += ["May -1", "-May 1", "1', '-2", "+ab@x.org", "+1"]
    messages += ["w " * (MAX_WORDS - 1) + end for end in ("May", "May x", "May 3", "Mays x", "1 x")]
    expected = defaultdict(set)
    for id, message in zip(failed_with(messages), messages, strict=True):
        expected[kind_of(message)].add(id)
    groups = await app.errors()
    assert {one.error: one.count for one in groups} == {k: len(v) for k, v in expected.items()}
    for kind, ids in expected.items():
        assert set(await app.ids(error=kind)) == ids, kind


async def test_thousands_of_messages_are_counted_in_the_index_and_not_sent(app, db, failed_with):
    failed_with(f"{'ABC'[n % 3]}Error: job {n}" for n in range(3000))
    with profiled(db) as profile:
        assert [group.count for group in await app.errors()] == [1000] * 3
        assert await app.count(error="AError: job *") == 1000
        assert await app.count(error_contains="berror") == 1000
        assert len((await app.page(error="DError")).jobs) == 0
    operations = list(profile.find({"command.hint": "errors"}))
    assert sum(one["docsExamined"] for one in operations) == 0
    assert sum(one["nreturned"] for one in operations) < 2000


async def test_text_in_an_error_is_never_a_pattern(app, failed_with):
    failed_with(["Oops: a.c (x)", "Oops: abc x", "$failReason", "$failReason"] * 10)
    assert await app.count(error_contains="A.C (") == await app.count(error="Oops: a.c (x)") == 10
    for text in (".*", "^Oops", "*", "Oops: *", "[", "\\", "\0", "\ud800"):
        assert await app.count(error_contains=text) == await app.count(error=text) == 0
    assert (await app.errors())[0].error == "$failReason"


@pytest.mark.parametrize("selector", ["error", "error_contains"])
async def test_an_error_is_text_of_a_limited_length(app, failed_with, selector):
    for unit in ("😀", "\0", "a=1=", "("):
        longest = unit * (MAX_ERROR_TEXT // len(unit))
        failed_with([longest])
        assert await app.count(**{selector: longest}) == 1
    for wrong in ("", {"$ne": ""}, "x" * (MAX_ERROR_TEXT + 1)):
        with pytest.raises(InvalidArguments, match=f"{selector} must be text"):
            await app.count(**{selector: wrong})


async def test_errors_are_read_without_their_index_and_without_a_write(make_app, db, failed_with):
    failed_with(f"Oops: job {n}" for n in range(600))
    db.jobs.drop_index("errors")
    db.jobs.drop_index("disabled")
    reader = make_app()
    with profiled(db) as profile:
        (group,) = await reader.errors()
        assert await reader.count(error=group.error) == group.count == 600
        assert (await reader.page(order="due")).jobs == []
    commands = {next(iter(one["command"])) for one in profile.find({"ns": f"{db.name}.jobs"})}
    assert commands <= {"find", "aggregate", "listIndexes"}
