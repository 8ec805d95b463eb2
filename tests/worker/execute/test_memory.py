"""A run that ends badly frees its local variables without help from the garbage collector."""

import asyncio
import gc
import logging
import threading
import time
import traceback
import weakref

import pytest

from scheduler import Snooze, current_job
from tests.support.waiting import drain, reaches, until

alive = weakref.WeakSet()


class Large:
    def __init__(self):
        alive.add(self)


@pytest.fixture(autouse=True)
def _no_collector():
    alive.clear()
    gc.disable()
    yield
    gc.enable()


def work(how: str):
    large = Large()
    if how == "snooze":
        raise Snooze("1 hour")
    try:
        raise OSError(type(large).__name__)
    except OSError as error:
        kept = error  # A reference cycle, as in a loop that retries.
    if how == "group":
        raise ExceptionGroup("several", [kept])
    raise ValueError("no") from kept


async def async_work(how: str):
    work(how)


def count_then_fail():
    gc.disable()
    current_job().log(len(alive))
    work("raise")


@pytest.mark.parametrize("handler", [work, async_work])
async def test_locals_are_freed_though_logs_listeners_and_streams_keep_the_exception(
    app, caplog, handler
):
    heard = []
    app.on("failed")(lambda event: heard.append(event.exception))
    await app.job(handler).push([{"how": how} for how in ("raise", "group", "snooze")])
    async with app.worker() as worker:
        events = worker.events()
        await worker.drain()
        await until(lambda: len(heard) == 2 and not alive)
    assert {event.exception async for event in events} == {None, *heard}
    assert {record.exc_info[1] for record in caplog.records if record.exc_info} == set(heard)
    assert all("in work" in "".join(traceback.format_exception(error)) for error in heard)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("caught", [False, True])
async def test_an_exception_that_nobody_keeps_is_freed(app, caplog, plain, caught):
    # pytest keeps records. The logger cannot be disabled once `configure_logging` has been called.
    caplog.set_level(logging.CRITICAL, "scheduler")

    def on_thread():
        raise ValueError(Large())

    async def on_loop():
        on_thread()

    @app.middleware
    async def forgive(job, call_next):
        try:
            await call_next()
        except ValueError:
            if not caught:
                raise

    job = await app.job("work", timeout=60)(on_thread if plain else on_loop).now()
    async with app.worker():
        await reaches(app, job, "succeeded" if caught else "failed")
        await until(lambda: not alive)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("end", ["timeout", "cancel", "lost lock"])
async def test_a_run_that_is_stopped_frees_its_locals(app, db, plain, end):
    started = threading.Event()

    def on_thread():
        started.set()
        while not current_job().cancelled:
            time.sleep(0.001)
        work("raise")

    async def on_loop():
        _large = Large()
        started.set()
        await asyncio.Event().wait()

    timeout = 0.05 if end == "timeout" else None
    job = await app.job("work", timeout=timeout)(on_thread if plain else on_loop).now()
    async with app.worker() as worker:
        await until(started.is_set)
        if end == "cancel":
            await app.cancel(id=job)
        elif end == "lost lock":
            db.jobs.delete_many({})
        await until(lambda: not worker.held and not alive)


async def test_error_trackers_see_the_locals_and_a_listener_that_hangs_does_not_keep_them(app):
    seen = []

    def track(error):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        seen.append("large" in frame.f_locals)

    class Tracker(logging.Handler):
        def emit(self, record):
            track(record.exc_info[1])

    @app.on("failed")
    async def hang(event):
        track(event.exception)
        await asyncio.Event().wait()

    await app.job(work).now("raise")
    logging.root.addHandler(tracker := Tracker(logging.ERROR))
    try:
        async with app.worker():
            await until(lambda: len(seen) == 2 and not alive)
    finally:
        logging.root.removeHandler(tracker)
    assert seen == [True, True]


async def test_a_coroutine_that_passed_its_exception_to_a_handler_keeps_running(app):
    requests = asyncio.Queue()

    async def connection():
        while reply := await requests.get():
            try:
                raise OSError("refused")
            except OSError as error:
                reply.set_exception(error)
        return "closed"

    @app.job
    async def ask():
        requests.put_nowait(reply := asyncio.Future())
        await reply

    serving = asyncio.create_task(connection())
    await ask.now()
    await drain(app)
    requests.put_nowait(None)
    assert await serving == "closed"


async def test_a_child_process_frees_the_locals_of_each_failed_run(app):
    await app.job(run_in="process", concurrency=1)(count_then_fail).push([{}] * 3)
    await drain(app)
    assert [list(job.runs[0].logs) async for job in app.jobs(state="failed")] == [["0"]] * 3


@pytest.mark.parametrize("kind", ["plain", "async", "lambda"])
async def test_a_task_list_frees_the_locals_and_data_of_failed_tasks(app, kind):
    def plain(task):
        task.data["large"] = Large()
        work("raise")

    async def coroutine(task):
        plain(task)

    function = {"plain": plain, "async": coroutine, "lambda": lambda task: coroutine(task)}[kind]
    pages = app.tasks("pages", attempts=1)
    await pages.add_many(range(3))
    await pages.run(function)
    assert (await pages.counts()).failed == 3
    await until(lambda: not alive)
