import socket
import traceback
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from scheduler import InvalidArguments, InvalidSchedule, Refused, Unavailable
from scheduler.model.clock import Clock


@pytest.fixture
def greet(app):
    @app.job
    async def greet(user_id: str, times: int = 1): ...

    return greet


@pytest.mark.parametrize(
    ("args", "kwargs", "fault"),
    [
        ((), {}, "user_id is missing"),
        ((), {"user_id": "u", "tims": 2}, "'tims' is not an argument"),
        ((), {"user_id": 7}, "user_id: Input should be a valid string"),
        (("u", 1, 2), {}, "too many"),
        (("u",), {"user_id": "u"}, "given twice"),
    ],
)
async def test_wrong_arguments_are_refused_at_the_call(app, greet, args, kwargs, fault):
    with pytest.raises(InvalidArguments, match=fault):
        await greet.now(*args, **kwargs)
    assert await app.count() == 0


class Hidden(BaseModel):
    token: str = Field(default="", exclude=True)


def _loop():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ({"user": {"row": object()}}, r"data\.user\.row: its type is object"),
        ({"ns": [1, 2**63]}, r"data\.ns\[1\]: the integer"),
        ({"at": datetime.fromisoformat("2027-01-01")}, r"data\.at: the datetime has no time zone"),
        ({"by": {1: 2}}, "keys must be text"),
        ({"a\0": 1}, "rename it"),
        ({"link": {"$ref": "users", "$id": 1}}, "rename it"),
        ({"text": "\ud800"}, "not valid Unicode"),
        ({"price": Decimal("1." + "1" * 40)}, "34 digits"),
        ({"loop": _loop()}, "contains itself"),
        ({"blob": bytes(9_000_000)}, "too large"),
        ({"login": Hidden(token="t")}, "exclude=True"),
        (["u1"], "a dict of its arguments"),
    ],
    ids=range(12),
)
async def test_data_that_cannot_be_stored_is_refused_by_its_field(app, data, fault):
    with pytest.raises(InvalidArguments, match=fault):
        await app.now("any", data)
    assert await app.count() == 0


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"priority": 101}, "-100 to 100"),
        ({"priority": "urgent"}, "lowest"),
        ({"priorty": 1}, 'Did you mean "priority"'),
        ({"meta": "t1"}, "meta must be a dict"),
    ],
)
async def test_a_wrong_option_is_refused(app, options, fault):
    with pytest.raises(InvalidArguments, match=fault):
        await app.now("any", **options)


@pytest.mark.parametrize("when", ["soonish", None, datetime.fromisoformat("2030-01-01")])
async def test_an_unreadable_time_is_refused(app, when):
    with pytest.raises(InvalidSchedule):
        await app.schedule(when, "any")
    assert await app.count() == 0


async def test_a_phrase_is_read_in_the_given_zone(app):
    job = await app.schedule("tomorrow at 9am", "any", timezone="Asia/Tokyo")
    assert (job.next_run_at.hour, job.next_run_at.minute) == (0, 0)


async def test_options_apply_to_one_call_and_keywords_are_arguments(app):
    @app.job(priority="low")
    async def odd(when: str, priority: int): ...

    job = await odd.options(priority="highest").schedule("in 1 hour", when="w", priority=1)
    assert (job.priority, job.data) == (20, {"when": "w", "priority": 1})
    assert (await odd.now("w", 1)).priority == -10


async def test_a_list_with_a_bad_item_stores_nothing(app, greet):
    with pytest.raises(InvalidArguments, match="Item 1500"):
        await greet.push([{"user_id": "u"}] * 1500 + [{}])
    assert await app.count() == 0


@pytest.mark.parametrize(
    ("options", "handler", "fault"),
    [
        ({}, lambda *args: None, r"\*args"),
        ({"concurrency": 0}, lambda: None, "concurrency must be"),
        ({"concurency": 2}, lambda: None, "Did you mean"),
        ({"every": "1 hour"}, lambda user: None, "user is missing"),
        ({"timezone": "UTC"}, lambda: None, "no every="),
        ({"name": "greet"}, lambda: None, "defined twice"),
        ({}, lambda: (yield), "generator"),
    ],
)
def test_a_wrong_definition_is_refused(app, greet, options, handler, fault):
    with pytest.raises(InvalidArguments, match=fault):
        app.job(**options)(handler)


async def test_a_mongodb_that_does_not_answer_is_named_without_the_password(make_app):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        app = make_app(f"mongodb://me:hunter2@{address}", operation_timeout=0.2)
        with pytest.raises(Unavailable, match=address) as caught:
            await app.now("any")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_a_wrong_password_is_refused_and_not_shown(make_app, replica_set):
    app = make_app(replica_set.url.replace("//", "//me:hunter2@"))
    with pytest.raises(Refused, match="Authentication failed") as caught:
        await app.now("any")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("skew", [-600, 600])
async def test_the_databases_clock_decides_what_now_is(make_app, db, skew):
    app = make_app(clock=Clock(lambda: Clock().seconds() + skew))
    before = db.command("hello", codec_options=db.codec_options)["localTime"]
    job = await app.now("any")
    assert abs(job.next_run_at - before) < timedelta(minutes=1)


@pytest.mark.parametrize("last", [lambda: {"bad": object()}, lambda: 1 / 0])
async def test_a_push_that_fails_partway_says_what_it_stored(app, last):
    async def items():
        for _ in range(1500):
            yield {}
        yield last()

    with pytest.raises((InvalidArguments, ZeroDivisionError), match="first 1000 items") as caught:
        await app.push("any", items())
    assert caught.value.stored == [job.id async for job in app.jobs()]


async def test_push_reads_no_further_ahead_than_one_batch(app):
    def items():
        for n in range(40):
            assert n - app.sync.count() <= 8
            yield {"blob": bytes(1_000_000)}

    assert len(await app.push("any", items())) == 40
