"""An error in logging, in a gate or in a listener costs no job, slot, lock or background loop."""

import asyncio
import logging
import time
from contextlib import contextmanager
from itertools import pairwise

import pytest

from scheduler import Unavailable
from scheduler.worker.fetch.sources import Sources
from scheduler.worker.loops import Loops
from scheduler.worker.telemetry.events import EventPublisher
from tests.support.waiting import reaches, until


@contextmanager
def broken_log_filter(error=RuntimeError):
    def broken(record):
        raise error("The filter is broken.")

    logger = logging.getLogger("scheduler")
    logger.addFilter(broken)
    try:
        yield
    finally:
        logger.removeFilter(broken)


def broken_listener(*_):
    raise RuntimeError("The listener is broken.")


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
async def test_a_log_filter_that_raises_costs_no_slot_and_no_event(app, capsys, error):
    failed = []
    app.on("failed")(failed.append)
    work = app.job("work", concurrency=2)(lambda: 1 / 0)
    async with app.worker() as worker:
        with broken_log_filter(error):
            await work.push([{}] * 10)
            await until(lambda: len(failed) == 10 and not worker.held)
            await worker.drain()
    assert "The filter is broken." in capsys.readouterr().err


async def test_a_lost_lock_is_reported_though_the_log_and_a_listener_raise(app, db):
    lost = []

    @app.job
    async def work():
        db.jobs.delete_many({})

    worker = app.worker()
    worker.on_lost += [broken_listener, lost.append]
    async with worker:
        with broken_log_filter():
            job = await work.now()
            await until(lambda: lost and not worker.held)
    assert [str(one.id) for one in lost] == [job.id]


async def test_listeners_of_starts_and_releases_that_raise_are_reported_and_skip_no_other(
    app, monkeypatch
):
    released, errors = [], []
    app.on("error")(errors.append)
    monkeypatch.setattr(EventPublisher, "started", broken_listener)
    await app.job("work")(lambda: None).push([{}] * 10)
    worker = app.worker()
    worker.on_released += [broken_listener, released.append]
    async with worker:
        await until(lambda: len(released) == 10 and not worker.held)
    assert await app.count(state="succeeded") == 10
    assert [str(event.exception) for event in errors] == ["The listener is broken."] * 20


@pytest.mark.parametrize("error", [RuntimeError, asyncio.CancelledError])
async def test_a_job_whose_gate_raises_is_given_back_after_a_pause_with_no_attempt_used(
    app, monkeypatch, caplog, error
):
    calls = []

    async def gate(self, execution):
        calls.append(time.monotonic())
        if len(calls) < 3:
            raise error("The gate is broken.")

    monkeypatch.setattr(Sources, "gate", gate)
    job = await app.job("work")(lambda: None).now()
    async with app.worker() as worker:
        job = await reaches(app, job, "succeeded")
        await worker.drain()
    assert [(run.outcome, run.attempt) for run in job.runs] == [("succeeded", 1)]
    assert all(after - before > 0.4 for before, after in pairwise(calls))
    assert "The gate is broken." in caplog.text


@pytest.mark.parametrize("error", [ValueError, Unavailable])
async def test_a_background_loop_goes_on_when_its_error_cannot_be_logged(error):
    calls, reported = [], []

    async def fail():
        calls.append(1)
        raise error("no")

    loops = Loops(reported.append)
    with broken_log_filter():
        loops.start("failing", fail, 0.001)
        await until(lambda: len(calls) >= 3)
        await loops.stop()
    assert isinstance(reported[0], error)
