import asyncio
import io
import json
import logging
import sys
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from rich.logging import RichHandler

from scheduler.logs import configure_logging
from scheduler.model.context import active
from scheduler.settings import load_settings
from tests.support.processes import exit_code
from tests.support.waiting import until

URL = "mongodb://ada:hunter2@db/shop"
log = logging.getLogger("shop.mail")


@pytest.fixture
def start(monkeypatch):
    """Configures logging, and returns a function that gives the lines written."""
    root, driver = logging.getLogger(), logging.getLogger("pymongo")
    levels = root.level, driver.level

    def start(log_format="auto", terminal=False, log_level="INFO"):
        stream = io.StringIO()
        stream.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(root, "handlers", [])
        configure_logging(load_settings(log_format=log_format, log_level=log_level))
        return lambda: stream.getvalue().splitlines()

    yield start
    configure_logging(load_settings(log_format="none"))
    logging.getLogger("scheduler").setLevel(logging.NOTSET)
    root.setLevel(levels[0])
    driver.setLevel(levels[1])
    logging.captureWarnings(False)


@pytest.mark.parametrize(
    ("log_format", "terminal", "is_json"),
    [("auto", True, False), ("auto", False, True), ("text", False, False), ("json", True, True)],
)
def test_a_terminal_gets_text_and_anything_else_json(start, log_format, terminal, is_json):
    lines = start(log_format, terminal)
    log.info("Hello")
    [line] = lines()
    assert line.startswith("{") is is_json


def test_a_json_line_holds_the_record_its_extras_and_its_traceback(start):
    lines = start()
    extra = {"job": "send", "job_id": "j1", "sizes": {"a": [1, 2.5]}, "level": "forged"}
    log.error("Sent %d", 3, extra=extra, exc_info=ValueError("no route"))
    [entry] = map(json.loads, lines())
    assert datetime.fromisoformat(entry.pop("time")).utcoffset() == timedelta(0)
    assert entry == extra | {
        "level": "ERROR",
        "logger": "shop.mail",
        "message": "Sent 3",
        "traceback": "ValueError: no route",
    }


async def test_each_line_inside_a_run_names_that_run(start):
    lines = start()

    async def run(name):
        active.set(SimpleNamespace(name=name, id=f"{name}-id"))
        await asyncio.to_thread(log.info, name)
        log.info(name)

    await asyncio.gather(run("a"), run("b"))
    log.info("outside")
    seen = [(e["message"], e.get("job"), e.get("job_id")) for e in map(json.loads, lines())]
    assert sorted(seen) == [("a", "a", "a-id")] * 2 + [("b", "b", "b-id")] * 2 + [
        ("outside", None, None)
    ]


def test_a_text_line_names_its_job_or_else_its_logger(start):
    lines = start("text")
    log.warning("Grüße", extra={"job": "send", "job_id": "j1"})
    log.info("Idle")
    assert [line[20:] for line in lines()] == [
        "WARNING [send j1] Grüße",
        "INFO    [shop.mail] Idle",
    ]


@pytest.mark.parametrize(
    "make",
    [logging.StreamHandler, RichHandler, lambda: logging.FileHandler("/dev/stdout", delay=True)],
)
def test_no_line_is_written_twice(start, make):
    lines = start()
    log.addHandler(make())
    configure_logging(load_settings(log_level="WARNING"))
    log.warning("Once")
    assert (len(lines()), log.handlers) == (1, [])


def test_debug_leaves_out_the_drivers_commands(start):
    lines = start(log_level="DEBUG")
    logging.getLogger("pymongo.command").debug("Command started")
    log.debug("Mine")
    assert [json.loads(line)["message"] for line in lines()] == ["Mine"]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_users_text_forges_no_line_and_reaches_no_terminal_control(start, log_format):
    lines = start(log_format)
    text = "a\nERROR b\r\x1b[2J\x9b\x85\u2028\u202e\udc80"
    log.error(text, extra={"job": text}, exc_info=ValueError(text))
    first, *traceback = lines()
    assert r"a\nERROR b\r" in first
    assert all(line.startswith("    | ") for line in traceback)
    assert all(line.isprintable() for line in lines())


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_part_of_a_record_shows_a_password(start, log_format):
    lines = start(log_format)
    error = RuntimeError("failed")
    error.__cause__ = OSError(URL)
    log.error("Cannot reach %s", URL, extra={"to": [{URL: URL.encode()}]}, exc_info=error)
    log.error("A wrong placeholder: %d", URL)
    output = "\n".join(lines())
    assert "hunter2" not in output
    assert "Cannot reach mongodb://ada:***@db/shop" in output
    assert "OSError: mongodb://ada:***@db/shop" in output
    assert "A wrong placeholder" in output


def test_extras_that_json_cannot_hold_become_text(start):
    class Mute:
        def __str__(self):
            raise RuntimeError

    lines = start()
    loop = []
    loop.append(loop)
    log.info("Odd", extra={"nan": float("nan"), "mute": Mute(), "keys": {(1, 2): 3}, "loop": loop})
    [entry] = map(json.loads, lines())
    assert (entry["nan"], entry["mute"]) == ("nan", "<unprintable Mute>")
    assert entry["keys"] == {"(1, 2)": 3}


def console_config(logger, **more):
    config = {"handlers": ["console", "file"], "level": "INFO", **more}
    return {
        "version": 1,
        "formatters": {"mine": {"format": "MINE %(message)s"}},
        "handlers": {
            "console": {"class": "logging.StreamHandler", "formatter": "mine"},
            "file": {"class": "logging.FileHandler", "filename": "app.log"},
        },
        "loggers": {logger: config},
    }


SET_UPS = {
    "root": f"logging.config.dictConfig({console_config('')})",
    "ours": f"logging.config.dictConfig({console_config('scheduler')})",
    "ours alone": f"logging.config.dictConfig({console_config('scheduler', propagate=False)})",
    "stdout": "logging.root.addHandler(logging.StreamHandler(sys.stdout))",
}


async def output_of_failures(app, deployment, *arguments, at_import="", in_job="", **settings):
    """What a worker prints for a job that fails in a thread, and one in a child process."""
    deployment.define(f"""
        import logging.config
        {at_import}

        def fail():
            current_job().log("about to " + "fail")
            raise KeyError

        @app.job
        def in_thread():
            {in_job}
            fail()

        @app.job(run_in="process")
        def in_child():
            fail()
    """)
    await app.now("in_thread")
    await app.now("in_child")
    worker = deployment.worker("--drain", *arguments, **settings)
    assert await exit_code(worker) == 0
    return worker.output()


@pytest.mark.parametrize(
    ("when", "set_up"),
    [*(("at_import", name) for name in SET_UPS), ("in_job", "root"), ("in_job", "stdout")],
)
async def test_each_failure_is_logged_once_beside_the_apps_logging(app, deployment, when, set_up):
    output = await output_of_failures(app, deployment, **{when: SET_UPS[set_up]})
    messages = [json.loads(line)["message"] for line in output.splitlines()]
    assert messages.count("Attempt 1 failed: KeyError") == messages.count("about to fail") == 2
    assert sum('log_format = "none"' in message for message in messages) == 1
    if when == "at_import" and set_up != "stdout":
        assert (deployment.folder / "app.log").read_text().count("Attempt 1 failed") == 2


@pytest.mark.parametrize("arguments", [(), ("--processes", "2")])
async def test_with_the_format_none_the_apps_handlers_get_each_line(app, deployment, arguments):
    output = await output_of_failures(
        app, deployment, *arguments, at_import=SET_UPS["root"], log_format="none"
    )
    assert output.count("Attempt 1 failed") == output.count("MINE Attempt 1 failed") == 2
    assert output.count("about to fail") == output.count("MINE about to fail") == 2
    assert '"level"' not in output


async def test_with_the_format_none_a_jobs_fork_logs_to_the_apps_handlers(app, deployment):
    deployment.define(f"""
        import logging.config
        {SET_UPS["root"]}

        @app.job(run_in="process")
        def forks():
            if os.fork() == 0:
                logging.getLogger("shop").info("from the fork")
                os._exit(0)
            os.wait()
    """)
    await app.now("forks")
    worker = deployment.worker("--drain", log_format="none")
    assert await exit_code(worker) == 0
    assert worker.output().count("MINE from the fork") == 1


async def test_with_the_format_none_a_hard_exit_still_logs_the_failure(app, deployment):
    deployment.define(f"""
        import logging.config
        {SET_UPS["root"]}

        @app.job(timeout=0.05)
        def hangs():
            while not current_job().cancelled:
                time.sleep(0.01)
            mark("late")
            threading.Event().wait()
    """)
    job = await app.now("hangs")
    worker = deployment.worker(log_format="none", shutdown_timeout=0)
    await until(lambda: deployment.marks("late"))
    worker.terminate()
    assert await exit_code(worker) == 0
    [line] = [line for line in worker.output().splitlines() if "Attempt 1 failed" in line]
    assert f"[hangs {job.id}]" in line


def test_with_the_format_none_log_level_is_for_the_schedulers_loggers(start):
    before = logging.root.level
    start("none", log_level="DEBUG")
    assert (logging.root.level, logging.root.handlers) == (before, [])
    assert logging.getLogger("scheduler.job").isEnabledFor(logging.DEBUG)
