import asyncio
import io
import json
import logging
import sys
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from scheduler.context import active
from scheduler.logs import configure_logging
from scheduler.redact import redact
from scheduler.settings import load_settings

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


def test_no_line_is_written_twice(start):
    lines = start()
    logging.getLogger().addHandler(logging.StreamHandler())
    configure_logging(load_settings())
    log.warning("Once")
    assert len(lines()) == 1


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


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("at mongodb+srv://ada:pw@db/shop.", "at mongodb+srv://ada:***@db/shop."),
        ("mongodb://ada:p@s/s:w?d@a:1,b:2", "mongodb://ada:***@a:1,b:2"),
        ("mongodb://ada:123/x@db", "mongodb://ada:***@db"),
        ("redis://:pw@cache", "redis://:***@cache"),
        ("smtp://ada@example.com:pw@mail", "smtp://ada@example.com:***@mail"),
        ("['a://u:p@h','https://v:q@i']", "['a://u:***@h','https://v:***@i']"),
        ("a://h:1/?keyFilePassword=p@w&w=1", "a://h:1/?keyFilePassword=***&w=1"),
        ("a://h/?props=AWS_SESSION_TOKEN:abc", "a://h/?props=AWS_SESSION_TOKEN:***"),
    ],
)
def test_the_password_of_any_url_is_masked(text, masked):
    assert redact(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "mongodb://db:27017/shop, said ada@example.com",
        "ssh://git@example.com:22/repo",
        "https://example.com:8443/users/@ada",
        "https://example.com/a:b@c",
    ],
)
def test_text_with_no_password_is_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize("piece", ["a", "://a:", ":", "@", "?pass", "&"])
def test_a_megabyte_of_near_misses_is_read_in_one_pass(piece):
    text = "x://" + piece * (1_000_000 // len(piece))
    assert redact(text) == text
