"""`update`, `replace`, `rerun` and `run_now`."""

import asyncio
from datetime import UTC, datetime, timedelta
from enum import Enum

import pytest
from pydantic import BaseModel, SecretStr

from scheduler import InvalidArguments, InvalidSchedule, Refused, Retry, current_job
from tests.support.waiting import drain, reaches, until

HOUR = timedelta(hours=1)


class Pet(BaseModel):
    name: str


class Dog(Pet):
    tricks: int


class Size(Enum):
    SMALL = "s"


@pytest.fixture
def calls():
    return []


@pytest.fixture
def send(app, calls):
    @app.job("send")
    async def send(to: str, copies: int = 1):
        calls.append((to, copies, current_job().idempotency_key))
        if "@" not in to:
            raise ValueError(to)

    return send


@pytest.fixture
async def held(app, calls):
    """A definition whose runs wait for `held.gate`, and a worker."""
    gate = asyncio.Event()

    @app.job("held")
    async def held(n: int):
        calls.append(n)
        await gate.wait()

    async with app.worker() as worker:
        yield held, gate, worker
        gate.set()


async def test_a_failed_job_is_corrected_and_stays_failed_until_its_retry(app, send, calls):
    job = await send.options(meta={"a": 1, "b": 1}, timeout=5).now("nobody", copies=2)
    await drain(app)
    changes = {"data": {"to": "a@b"}, "meta": {"b": 2}, "priority": "high", "retry": 4}
    assert await app.update(changes | {"timeout": None}, id=job.id) == 1
    job = await app.get(job.id)
    assert (job.state, job.priority, job.meta) == ("failed", 10, {"a": 1, "b": 2})
    assert (list(job.options), job.options["retry"]["attempts"]) == (["retry"], 4)
    await app.retry(id=job.id)
    await drain(app)
    assert [call[:2] for call in calls] == [("nobody", 2), ("a@b", 2)]
    assert await app.update({"priority": 1}, id=job.id) == 0


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({}, "Say what to change"),
        ({"prio": 1}, "prio"),
        ({"priority": 1000}, "priority"),
        ({"priority": None}, "cannot be removed"),
        ({"data": [1]}, "dict of arguments"),
        ({"data": {"copies": "many"}}, "copies"),
        ({"data": {"cc": "x"}}, "'cc' is not an argument"),
        ({"retry": {"tries": 2}}, "tries"),
        ({"every": "1 hour"}, "is not a schedule"),
    ],
)
async def test_a_wrong_change_is_refused(app, send, changes, error):
    job = await send.now("a@b")
    with pytest.raises(InvalidArguments, match=error):
        await app.update(changes and {"timeout": 9} | changes, id=job.id)
    assert await app.get(job.id) == job


async def test_a_change_that_is_wrong_for_the_last_job_changes_none(app, send):
    await app.push("other", [{}] * 1200, meta={"batch": 1})
    await send.now("a@b")
    with pytest.raises(InvalidArguments, match="'cc' is not an argument"):
        await app.update({"data": {"cc": 1}}, state="queued")
    assert await app.count(data={"cc": 1}) == 0
    seen = []
    assert await app.update({"data": {"cc": 1}}, name="other", progress=seen.append) == 1200
    assert (seen[-1], len(seen) > 1, seen == sorted(seen)) == (1200, True, True)


async def test_none_removes_an_argument_that_the_handler_has_lost(app, make_app, send, calls):
    job = await make_app().now("send", {"address": "a@b"})
    await app.update({"data": {"address": None, "to": "a@b"}}, id=job.id)
    await drain(app)
    assert (await app.get(job.id)).state == "succeeded"


async def test_changed_and_kept_arguments_arrive_as_they_were_passed(app, calls):
    @app.job
    async def walk(first: Pet, second: Pet, size: Size):
        calls.append((first, second, size))

    job = await walk.now(Dog(name="a", tricks=1), Dog(name="b", tricks=2), Size.SMALL)
    await app.update({"data": {"second": Pet(name="c"), "size": "s"}}, id=job.id)
    other = await walk.now(Pet(name="a"), Pet(name="b"), Size.SMALL)
    await app.update({"data": {"second": Dog(name="d", tricks=3)}}, id=other.id)
    await drain(app)
    assert calls == [
        (Dog(name="a", tricks=1), Pet(name="c"), Size.SMALL),
        (Pet(name="a"), Dog(name="d", tricks=3), Size.SMALL),
    ]


async def test_the_mask_from_a_form_keeps_the_secret(make_app, calls, db):
    app = make_app(secret_keys=["k" * 32])

    @app.job
    async def login(token: SecretStr, more: dict[str, SecretStr], user: str):
        calls.append((token.get_secret_value(), more["pin"].get_secret_value(), user))

    kept = await login.now(SecretStr("first"), {"pin": SecretStr("1234")}, "a")
    await app.update({"data": kept.to_dict()["data"] | {"user": "b"}}, id=kept.id)
    changed = await login.now(SecretStr("first"), {"pin": SecretStr("5678")}, "c")
    await app.update({"data": {"token": "second"}}, id=changed.id)
    assert "second" not in str(list(db.jobs.find()))
    await drain(app)
    assert calls == [("first", "1234", "b"), ("second", "5678", "c")]


async def test_an_update_neither_stops_nor_repeats_a_run(app, held, calls):
    held, gate, worker = held
    job = await held.now(1)
    await until(lambda: calls)
    assert await app.update({"data": {"n": 2}}, id=job.id) == 1
    gate.set()
    await worker.drain()
    job = await app.get(job.id)
    assert (calls, job.state, job.data) == ([1], "succeeded", {"n": 2})


@pytest.mark.parametrize("stops", ["failed", "waiting"])
async def test_a_workflow_takes_new_data_only_with_a_restart(app, calls, stops):
    @app.job
    async def flow(n: int):
        await current_job().step("note", calls.append, n)
        if n == 1:
            assert stops == "waiting"
            await current_job().wait_for("go")

    job = await flow.now(1)
    await drain(app)
    await reaches(app, job, stops)
    assert await app.update({"priority": 3}, id=job.id) == 1
    with pytest.raises(InvalidArguments, match="has recorded steps"):
        await app.update({"data": {"n": 2}}, id=job.id)
    assert await app.update({"data": {"n": 2}}, restart=True, id=job.id) == 1
    await app.retry(id=job.id)
    await drain(app)
    assert (calls, (await app.get(job.id)).state) == ([1, 2], "succeeded")


async def test_a_workflow_that_is_updated_before_its_first_step_records_with_the_new_data(
    app, calls
):
    began, gate = asyncio.Event(), asyncio.Event()

    @app.job
    async def flow(n: int):
        began.set()
        await gate.wait()
        recorded = await current_job().step("note", lambda: calls.append(n) or n)
        await current_job().sleep(0.01)
        return [recorded, n]

    job = await flow.now(1)
    async with app.worker():
        await began.wait()
        assert await app.update({"data": {"n": 2}}, id=job.id) == 1
        gate.set()
        await reaches(app, job, "succeeded")
    assert (calls, (await app.get(job.id)).result) == ([2], [2, 2])


async def test_a_workflow_that_is_being_cancelled_keeps_the_data_of_its_steps(app, calls):
    gate = asyncio.Event()

    @app.job
    async def flow(n: int):
        await current_job().step("note", calls.append, n)
        try:
            await gate.wait()
        finally:
            await gate.wait()

    job = await flow.now(1)
    async with app.worker():
        await until(lambda: calls)
        await app.cancel(id=job.id)
        changed = await app.update({"data": {"n": 2}}, restart=True, id=job.id)
        gate.set()
        await reaches(app, job, "cancelled")
    assert (changed, (await app.get(job.id)).data) == (0, {"n": 1})


async def test_an_update_with_a_restart_drops_the_checkpoint_of_the_old_data(app, calls):
    @app.job
    async def copy(source: str):
        calls.append((source, current_job().last_checkpoint))
        current_job().checkpoint(500)
        assert source == "new"

    job = await copy.now("old")
    await drain(app)
    await app.update({"data": {"source": "new"}}, restart=True, id=job.id)
    await app.retry(id=job.id)
    await drain(app)
    assert calls == [("old", None), ("new", None)]


async def test_a_schedule_keeps_all_that_an_update_does_not_name(app):
    end = datetime(2199, 1, 1, tzinfo=UTC)
    options = {"end": end, "times": 9, "skip_days": ["sunday"], "missed": "all", "spread": 90}
    job = await app.every(
        "day at 9am", "digest", {"a": 1}, key="k", timezone="Asia/Tokyo", priority=7, **options
    )
    assert job.options == options
    assert await app.update({**job.options, "every": job.every, "data": job.data}, id=job.id) == 0
    assert await app.get(job.id) == job
    await app.update({"every": "day at 10am"}, id=job.id)
    moved = await app.get(job.id)
    assert (moved.options, moved.data, moved.priority) == (options, {"a": 1}, 7)
    assert (moved.next_run_at - job.next_run_at) % (24 * HOUR) == HOUR
    await app.update(dict.fromkeys(options) | {"timezone": "UTC"}, id=job.id)
    bare = await app.get(job.id)
    assert (bare.options, f"{bare.next_run_at:%H:%M:%S.%f}") == ({}, "10:00:00.000000")


async def test_an_update_keeps_an_intervals_phase_and_its_count_of_runs(app, send, calls):
    job = await send.options(times=3).every("1 hour", "a@b")
    app.clock.advance(HOUR * 1.5)
    await drain(app)
    await app.update({"timezone": "Asia/Tokyo", "missed": "all"}, id=job.id)
    assert (await app.get(job.id)).next_run_at == job.next_run_at + HOUR
    with pytest.raises(InvalidSchedule, match="has had its 1 already"):
        await app.update({"times": 1}, id=job.id)
    await app.update({"every": "2 hours"}, id=job.id)
    for _ in range(3):
        app.clock.advance(2 * HOUR)
        await drain(app)
    assert (len(calls), (await app.get(job.id)).state) == (3, "succeeded")


async def test_a_schedule_that_is_updated_during_a_run_follows_its_new_timing(app, held, calls):
    held, gate, worker = held
    job = await held.options(run_now=True).every("1 hour", 1)
    await until(lambda: calls)
    await app.update({"every": "0 0 1 1 *"}, id=job.id)
    gate.set()
    await worker.drain()
    job = await app.get(job.id)
    assert (calls, f"{job.next_run_at:%m-%d %H:%M}") == ([1], "01-01 00:00")


async def test_a_schedule_of_the_code_is_marked_and_not_updated(app):
    @app.job(every="1 hour")
    async def sweep(): ...

    await drain(app)
    assert (await app.get(name="sweep")).in_code
    with pytest.raises(Refused, match="The code declares"):
        await app.update({"every": "2 hours"}, name="sweep")


@pytest.mark.parametrize("scope", ["key", "unique"])
async def test_replace_gives_the_existing_job_this_calls_data_time_and_options(app, send, scope):
    first = await send.options(priority=5, retry=Retry(3), **{scope: "k"}).schedule(HOUR, "a@b")
    second = await send.options(replace=True, **{scope: "k"}).schedule(2 * HOUR, "c@d")
    assert (second.id, second.created, second.data) == (first.id, False, {"to": "c@d"})
    assert (second.priority, second.options) == (0, {})
    assert second.next_run_at >= first.next_run_at + HOUR


async def test_a_job_that_has_ended_runs_once_more_when_it_is_replaced(app, send, calls):
    at = app.clock.now() - HOUR
    for to in ("nobody", "a@b", "c@d"):
        job = await send.options(key="k", replace=True).schedule(at, to)
        assert (job.state, job.error, job.attempt) == ("queued", None, 0)
        await drain(app)
    assert [call[0] for call in calls] == ["nobody", "a@b", "c@d"]
    assert (len({call[2] for call in calls}), await app.count()) == (3, 1)


async def test_a_running_job_runs_once_more_with_the_last_replacement(app, held, calls):
    held, gate, worker = held
    for n in (1, 2, 3):
        await held.options(unique="k", replace=True).now(n)
        await until(lambda: calls)
    gate.set()
    await worker.drain()
    assert calls == [1, 3]


@pytest.mark.parametrize("options", [{}, {"key": "k", "after": ["0" * 24]}])
async def test_replace_needs_a_key_and_takes_no_parents(app, options):
    with pytest.raises(InvalidArguments, match=r"^replace"):
        await app.now("send", replace=True, **options)


async def test_rerun_runs_a_succeeded_job_as_a_new_pass_and_not_its_child(app, send, calls):
    parent = await send.now("a@b")
    await send.options(after=parent).now("c@d")
    await send.now("nobody")
    await drain(app)
    assert (await app.get(parent.id)).has_children
    assert await app.rerun(data={"to": "nobody"}) == 0
    assert await app.rerun(id=parent.id) == 1
    await drain(app)
    assert sorted(call[0] for call in calls) == ["a@b", "a@b", "c@d", "nobody"]
    assert len({call[2] for call in calls}) == 4


async def test_a_parent_that_was_about_to_expire_still_releases_new_children(app, send):
    parent = await send.now("a@b")
    await send.options(after=parent).now("c@d")
    await drain(app)
    for _ in range(2):
        app.clock.advance(timedelta(days=400))
        await drain(app)
    await app.rerun(id=parent.id)
    child = await send.options(after=parent).now("e@f")
    await app.cancel(id=parent.id)
    assert (await app.get(child.id)).state == "failed"


async def test_run_now_moves_no_job_back_and_counts_only_those_that_it_moves(app, send):
    overdue = await send.schedule(app.clock.now() - HOUR, "a@b")
    later = await send.schedule(HOUR, "a@b")
    child = await send.options(after=later).schedule(HOUR, "a@b")
    hourly, disabled = [await send.options(key=key).every("1 hour", "a@b") for key in "ab"]
    await app.disable(id=disabled.id)
    assert [await app.run_now(name="send") for _ in range(2)] == [2, 0]
    for job in (overdue, child, disabled):
        assert (await app.get(job.id)).next_run_at == job.next_run_at
    for job in (later, hourly):
        assert (await app.get(job.id)).next_run_at <= app.clock.now()
    assert (await app.get(child.id)).awaits == later.id
