from datetime import UTC, datetime, timedelta

import pytest
from bson import ObjectId

from scheduler import Abort, InvalidArguments, Retry, Snooze, State
from scheduler.model.locked_job import LockedJob
from scheduler.model.outcome import Failed, Interrupted, Lost, Snoozed, Stop, Succeeded
from scheduler.model.retry import judge, judge_loss
from scheduler.model.transitions import Delete, End, NextRun, Requeue, settle

DUE = datetime(2027, 1, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
NOW = DUE + MINUTE


def locked(**fields):
    return LockedJob(ObjectId(), "job", ObjectId(), DUE, DUE, **fields)


@pytest.mark.parametrize(
    ("fields", "outcome", "transition"),
    [
        ({}, Succeeded(), End(State.SUCCEEDED)),
        ({}, Failed("no"), End(State.FAILED)),
        ({"attempt": 2}, Failed("no", retry_in=MINUTE), Requeue(NOW + MINUTE, 2, 0)),
        ({"attempt": 2}, Snoozed(MINUTE), Requeue(NOW + MINUTE, 1, 0)),
        ({}, Interrupted(Stop.SHUTDOWN), Requeue(DUE, 0, 0)),
        ({}, Lost("died", timedelta(0)), Requeue(DUE, 0, 1)),
        ({"losses": 4}, Lost("died"), End(State.FAILED)),
        ({"ending": "cancel"}, Succeeded(), End(State.CANCELLED)),
        ({"ending": "remove"}, Failed("no", retry_in=MINUTE), Delete()),
        ({"moved_to": NOW}, Succeeded(), NextRun(NOW)),
        ({"moved_to": DUE}, Failed("no", retry_in=MINUTE), Requeue(DUE, 1, 0)),
    ],
)
def test_an_outcome_settles_its_job(fields, outcome, transition):
    assert settle(locked(**fields), outcome, NOW) == transition


@pytest.mark.parametrize(
    ("backoff", "seconds"),
    [
        ("exponential", [5, 10, 20, 30]),
        ("linear", [5, 10, 15, 20]),
        ("constant", [5, 5, 5, 5]),
        (lambda attempt, error: f"{attempt * error.args[0]} seconds", [7, 14, 21, 28]),
    ],
)
def test_each_backoff_grows_as_named_up_to_its_cap(backoff, seconds):
    retry = Retry(5, backoff, max_delay=30, jitter=0)
    delays = [judge(ValueError(7), attempt, retry).retry_in for attempt in range(1, 6)]
    assert delays == [*(timedelta(seconds=n) for n in seconds), None]


def test_jitter_spreads_delays_and_never_passes_the_cap():
    delays = {Retry(10**6).delay_after(5000, ValueError()).total_seconds() for _ in range(200)}
    assert len(delays) > 20
    assert 3240 <= min(delays) <= max(delays) <= 3600


def test_only_the_errors_in_on_are_retried_and_never_an_abort():
    retry = Retry(3, on=(OSError, Abort))
    retried = [
        judge(e, 1, retry).retry_in is not None for e in (TimeoutError(), KeyError(), Abort())
    ]
    assert retried == [True, False, False]
    assert judge(Snooze("1 minute"), 1, None) == Snoozed(MINUTE)


def test_a_backoff_function_that_returns_none_ends_the_retries():
    retry = Retry(5, lambda attempt, error: 0 if attempt == 1 else None)
    first, second = (judge(ValueError("x"), attempt, retry) for attempt in (1, 2))
    assert (first.retry_in, second.retry_in, second.error) == (timedelta(0), None, "ValueError: x")


def test_a_backoff_function_that_fails_costs_no_retry():
    failed = judge(ValueError("x"), 1, Retry(2, lambda attempt, error: "soonish"))
    assert failed.retry_in == timedelta(seconds=5)
    assert "backoff function failed" in failed.error


def test_losses_requeue_at_once_then_later_then_fail():
    delays = [judge_loss(n, MINUTE).retry_in for n in range(5)]
    assert (delays[0], delays[4]) == (timedelta(0), None)
    assert all(timedelta(0) < delay <= MINUTE for delay in delays[1:4])


@pytest.mark.parametrize(
    "wrong", [{"attempts": 0}, {"backoff": "fast"}, {"jitter": 2}, {"on": ("KeyError",)}]
)
def test_a_wrong_retry_is_refused(wrong):
    with pytest.raises(InvalidArguments, match=next(iter(wrong))):
        Retry(**{"attempts": 2} | wrong)
