from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from scheduler import InvalidArguments, JobFailed, JobGroup, Retry
from tests.support.waiting import drain


class Invoice(BaseModel):
    total: Decimal
    due: date


@pytest.fixture
def billing():
    return JobGroup("billing", retry=Retry(3, delay=0), priority="high", timezone="Europe/Berlin")


async def test_a_group_s_jobs_have_its_prefix_and_defaults_whenever_they_are_defined(app, billing):
    @billing.job
    def early():
        raise RuntimeError

    app.include(billing, billing)
    late = billing.job("late", retry=None, priority="low", every="day at 9am")(early.__wrapped__)
    jobs = [await early.now(), await late.now()]
    await drain(app)
    seen = [(job.name, job.priority, len(job.runs)) for job in map(app.sync.get, jobs)]
    assert seen == [("billing.early", 10, 3), ("billing.late", -10, 1)]
    assert (await app.get(name="billing.late")).timezone == "Europe/Berlin"


async def test_a_group_that_no_app_has_included_says_so(billing):
    invoice = billing.job("invoice")(lambda: 7)
    with pytest.raises(InvalidArguments, match=r'"billing" is not part of any app'):
        await invoice.options(priority=1).now()
    with pytest.raises(InvalidArguments, match=r"app\.include"):
        invoice.sync.now()
    assert invoice() == 7


def test_a_wrong_definition_is_refused_where_it_is_written(billing):
    with pytest.raises(InvalidArguments, match="concurrency"):
        billing.job("invoice", concurrency=0)(lambda: None)
    with pytest.raises(InvalidArguments, match="Did you mean"):
        JobGroup(retries=3)


def test_a_group_with_a_name_that_is_taken_adds_no_job(app, billing):
    app.job("billing.second")(lambda: None)
    for name in ("first", "second"):
        billing.job(name)(lambda: None)
    with pytest.raises(InvalidArguments, match="defined twice"):
        app.include(billing)
    assert app.worker().names == ["billing.second"]


async def test_each_including_app_runs_the_jobs_and_the_last_adds_them(make_app, db, billing):
    invoice = billing.job("invoice")(lambda: None)
    first, last = make_app(collection="first"), make_app(collection="last")
    first.include(billing)
    last.include(billing)
    invoice.sync.now()
    assert (db.first.count_documents({}), db.last.count_documents({})) == (0, 1)
    assert first.worker().names == last.worker().names == ["billing.invoice"]


async def test_a_result_is_restored_to_the_handler_s_return_type(app):
    made = Invoice(total=Decimal("9.50"), due=date(2027, 1, 31))

    @app.job
    async def invoice() -> list[Invoice]:
        return [made]

    @app.job
    def wrong() -> Invoice:
        return {"total": "much"}

    jobs = await invoice.now(), await wrong.now()
    await drain(app)
    assert await invoice.result(jobs[0], timeout=30) == invoice.sync.result(jobs[0].id) == [made]
    with pytest.raises(JobFailed, match="does not fit the return annotation"):
        await wrong.result(jobs[1])
    with pytest.raises(InvalidArguments, match='is a "wrong", not a "invoice"'):
        await invoice.result(jobs[1])
