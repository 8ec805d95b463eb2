"""Which functions can be handlers, and the calls that are probably mistakes."""

import functools
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from fastapi import Depends, Query
from pydantic import BaseModel

from scheduler import Debounce, InvalidArguments, JobFailed, current_job
from tests.support.processes import exit_code
from tests.support.waiting import drain


class Mailer:
    def send(self, to: str):
        return f"sent to {to}"

    @staticmethod
    def count(n: int):
        return n

    def __call__(self, day: "date"):
        return day.year


def by_default(db=Depends(dict)): ...  # noqa: B008
def by_annotation(db: Annotated[dict, Depends(dict)]): ...
def with_a_query(limit: int = Query(5)): ...


@pytest.mark.parametrize(
    ("handler", "fault"),
    [
        (Mailer.send, "is a method"),
        (classmethod(Mailer.send), "is a method"),
        (functools.partial(Mailer.count), r'A partial has no name .* app.job\("the-name"\)'),
        (Mailer(), "A Mailer has no name"),
        (by_default, "uses Depends.*lifespan"),
        (by_annotation, "uses Depends.*lifespan"),
        (with_a_query, "Write Annotated"),
    ],
)
def test_a_function_that_cannot_be_a_handler_is_refused_when_it_is_defined(app, handler, fault):
    with pytest.raises(InvalidArguments, match=fault):
        app.job(handler)


def test_another_apps_definition_is_refused(app, make_app):
    theirs = make_app().job("theirs", retry=3)(Mailer.count)
    with pytest.raises(InvalidArguments, match='"theirs" belongs to another app'):
        app.job(theirs)


async def test_bound_methods_named_partials_and_callable_objects_are_handlers(app):
    def born(day: "date", prefix: str):
        return f"{prefix} {day.year}"

    jobs = [
        await app.job(Mailer().send).now("ada"),
        await app.job(Mailer.count).now(2),
        await app.job("born")(functools.partial(born, prefix="in")).now("2027-01-01"),
        await app.job("year")(Mailer()).now("2027-01-01"),
    ]
    await drain(app)
    assert [await app.result(job) for job in jobs] == ["sent to ada", 2, "in 2027", 2027]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Older Pythons evaluate annotations at once")
async def test_an_annotation_may_name_a_class_that_is_imported_later_or_never(app):
    @app.job
    def total(price: Later) -> OnlyForTheTypeChecker:  # noqa: F821
        return price.n

    class Later(BaseModel):
        n: int

    job = await total.now(Later(n=1))
    await drain(app)
    assert await app.result(job) == 1


async def test_a_decorator_supplies_the_parameters_in_exclude_args(app, deployment):
    deployment.define("""
        import functools

        def with_session(function):
            @functools.wraps(function)
            def wrapper(**arguments):
                return function("the session", **arguments)
            return wrapper

        @with_session
        def report(session: "NotImported", /, year: int):
            return [session, year]

        here = app.job("here", exclude_args=["session"])(report)
        there = app.job("there", exclude_args=["session"], run_in="process")(report)
    """)
    jobs = [await app.now(name, {"year": "2027"}) for name in ("here", "there")]
    assert await exit_code(deployment.worker("--drain")) == 0
    assert [await app.result(job) for job in jobs] == [["the session", 2027]] * 2


async def test_callers_do_not_pass_the_parameters_in_exclude_args(app):
    def report(session, year: int, **more): ...

    with pytest.raises(InvalidArguments, match='names "sesion", which is not a parameter'):
        app.job(exclude_args=["sesion"])(report)
    definition = app.job(exclude_args=["session"])(report)
    assert (await definition.now(2027)).data == {"year": 2027}
    with pytest.raises(InvalidArguments, match="'session' is not an argument"):
        await definition.now(2027, session=1)


async def test_a_job_that_adds_itself_with_its_own_key_is_warned_once(app, caplog):
    @app.job
    async def poll():
        for _ in range(2):
            await poll.options(unique="k").schedule("in 1 hour")

    await poll.options(unique="k").now()
    await poll.options(unique="k").now()
    assert "added itself" not in caplog.text
    await drain(app)
    assert caplog.text.count("raise Snooze") == 1


async def test_a_keyless_schedule_that_gets_other_data_is_warned_once(app, caplog):
    app.job("digest")(lambda user: None)
    await app.every("1 hour", "digest", {"user": 1})
    await app.every("2 hours", "digest", {"user": 1})
    for user in (1, 2):
        await app.every("1 hour", "digest", {"user": user}, key="k")
    assert caplog.text == ""
    for user in (2, 3):
        await app.every("1 hour", "digest", {"user": user})
    assert caplog.text.count("pass the option key=") == 1


async def test_an_option_that_goes_into_kwargs_is_warned_once(app, caplog):
    digest = app.job("digest")(lambda priority=0, **data: None)
    await digest.now(priority=1)
    assert caplog.text == ""
    for _ in range(2):
        job = await digest.every("day at 9am", timezone="Asia/Tokyo")
    assert job.data == {"timezone": "Asia/Tokyo"}
    assert caplog.text.count(".options(timezone=...)") == 1


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({404: 2}, "keys must be text"),
        ({"at": datetime.fromisoformat("2027-01-01")}, "no time zone"),
    ],
)
async def test_result_raises_with_the_reason_why_there_is_none(app, value, reason):
    job = await app.job("count")(lambda: value).now()
    await drain(app)
    assert (await app.get(job)).state == "succeeded"
    with pytest.raises(JobFailed, match=reason):
        await app.result(job)


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


async def test_a_later_call_replaces_the_shapes_with_the_data(app, db):
    @app.job
    def update(patch: Patch):
        return sorted(patch.model_fields_set)

    debounced = update.options(debounce=Debounce("k", 0))
    for add in (debounced.now, functools.partial(update.every, "1 hour")):
        await add(Patch(name=None, email=None))
        job = await add(Patch(email=None))
        assert db.jobs.count_documents({"key": job.key or "", "v": 2}) == 1
    await update.every("1 hour", Patch(name=None, email=None))
    await app.trigger(name="update")
    await drain(app)
    assert [job.result async for job in app.jobs()] == [["email"], ["email", "name"]]
    assert [job["v"] for job in db.jobs.find()] == [2, 1]


async def test_a_decimal_survives_a_second_declaration_and_a_checkpoint(app):
    @app.job(retry=2)
    def bill(fee: Decimal):
        job = current_job()
        if job.last_checkpoint is None:
            job.checkpoint(fee)
            raise OSError
        return job.last_checkpoint

    for _ in range(2):
        await bill.every("1 hour", Decimal("1.50"))
    job = await bill.now(Decimal("1.50"))
    await drain(app)
    app.clock.advance(timedelta(seconds=10))
    await drain(app)
    assert await app.result(job) == Decimal("1.50")
