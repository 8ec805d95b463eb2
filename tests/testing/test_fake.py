from dataclasses import dataclass
from datetime import UTC, date, datetime

import pytest
from bson import ObjectId
from pydantic import SecretStr

from scheduler import Abort, InvalidArguments, Job, Retry, SchedulerError, State, current_job
from scheduler.testing import fake_job


def test_a_fake_job_tells_the_handler_what_it_was_given_and_keeps_its_reports():
    tick = datetime(2030, 1, 1, tzinfo=UTC)
    with fake_job("a", attempt=2, meta={"t": 1}, scheduled_at=tick, last_checkpoint=5) as job:
        seen = current_job()
        assert (seen.name, seen.attempt, seen.meta, seen.scheduled_at) == ("a", 2, {"t": 1}, tick)
        seen.checkpoint(seen.last_checkpoint + 1)
        seen.progress(40)
        seen.log("hello")
    assert (job.last_checkpoint, job.last_progress, job.logs) == (6, 40, ["hello"])
    with pytest.raises(SchedulerError, match="outside a running job"):
        current_job()
    with pytest.raises(InvalidArguments, match="attempt"), fake_job(attempt=0):
        pass


@dataclass
class Charge:
    day: date
    token: SecretStr


async def charge() -> Charge:
    return Charge(date(2030, 1, 1), SecretStr("tok"))


async def test_a_steps_value_is_stored_and_restored_as_in_a_worker():
    with fake_job() as job:
        assert await job.step("charge", charge) == await charge()
        assert await job.step("pair", lambda: (1, 2)) == [1, 2]
    assert [(step.name, step.kind) for step in job.steps] == [("charge", "step"), ("pair", "step")]
    assert job.steps[1].result == [1, 2]


def test_a_value_that_cannot_be_stored_raises_what_would_fail_the_job():
    with pytest.raises(Abort, match="'open' cannot be recorded"), fake_job() as job:
        job.sync.step("open", object)


def test_sleeps_and_the_delays_between_attempts_pass_at_once():
    answers = iter([0, 0, 1])
    with fake_job() as job:
        job.sync.sleep("3 days")
        patient = job.sync.options(retry=Retry(3, delay="1 hour"))
        assert patient.step("divide", lambda: 6 // next(answers)) == 6
        assert job.sync.step("async", charge).day == date(2030, 1, 1)
    assert [step.name for step in job.steps if step.finished_at] == ["sleep", "divide", "async"]


async def test_an_error_that_the_handler_catches_last_is_among_the_steps():
    with fake_job() as job, pytest.raises(ZeroDivisionError):
        await job.options(retry=2).step("divide", lambda: 1 // 0)
    [step] = job.steps
    assert step.finished_at
    assert "ZeroDivisionError" in step.error


async def test_each_signal_serves_one_wait_and_then_a_wait_times_out():
    with fake_job(signals=[("vote", (1,)), ("other", 0), ("vote", 2)]) as job:
        assert [await job.wait_for("vote"), await job.wait_for("vote", "1 day")] == [[1], 2]
        with pytest.raises(TimeoutError, match="no signal 'vote'"):
            await job.wait_for("vote", timeout="3 days")


async def test_a_wait_that_could_never_end_fails_the_test():
    with fake_job(signals={"other": 1}) as job:
        with pytest.raises(pytest.fail.Exception, match="no signal 'approved'"):
            await job.wait_for("approved")
        with pytest.raises(pytest.fail.Exception, match="Pass it in joined="):
            await job.join(ObjectId())


async def test_a_join_and_a_transaction_get_what_the_test_gave():
    labels = [
        Job(id=str(ObjectId()), name="label", state=s) for s in (State.FAILED, State.SUCCEEDED)
    ]
    with fake_job(joined=labels, session="mine") as job:
        joined = await job.join(reversed(labels))
        assert await job.transaction("reserve", lambda session, n: [session, n], 2) == ["mine", 2]
    assert [label.state for label in joined] == ["succeeded", "failed"]


def test_a_handler_finds_the_resources_that_it_is_given():
    with fake_job(resources={"http": "a client"}):
        assert current_job().resources == {"http": "a client"}
