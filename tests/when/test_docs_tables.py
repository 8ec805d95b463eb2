"""Runs the tables of docs/reference/times.md."""

import re
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from scheduler import Cron, InvalidSchedule, next_runs
from scheduler.when import Timetable, describe, parse_duration, parse_moment

PAGE = (Path(__file__).parents[2] / "docs/reference/times.md").read_text()
ZONE = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 1, 15, 10, tzinfo=ZONE)
READERS = {
    "duration": parse_duration,
    "moment": lambda text: parse_moment(text, now=NOW, timezone=ZONE.key),
    "schedule": lambda text: next_runs(text, ZONE.key, NOW),
}


def rows(heading):
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.M)
    assert tables
    return [
        (text, result)
        for texts, result in re.findall(r"\| (.*) \| (.*) \|", "".join(tables))
        for text in re.findall("`(.+?)`", texts)
    ]


def as_typed(text):
    return text, text.upper(), "\ufeff " + text.title().replace(" ", "\u00a0 ") + "\u202f\r\n"


def local(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZONE)


@pytest.mark.parametrize(("text", "seconds"), rows("Duration"))
def test_a_duration_is_as_long_as_the_page_says(text, seconds):
    for typed in as_typed(text):
        assert parse_duration(typed) == timedelta(seconds=float(seconds))


@pytest.mark.parametrize(("text", "result"), rows("Moment"))
def test_a_moment_is_when_the_page_says(text, result):
    for typed in as_typed(text):
        assert READERS["moment"](typed) == local(result)


@pytest.mark.parametrize(("text", "result"), rows("Schedule"))
def test_a_schedule_ticks_as_the_page_says(text, result):
    ticks = [local(tick) for tick in result.split(", ")]
    for typed in [Cron[text[5:]]] if text.startswith("Cron.") else as_typed(text):
        assert next_runs(typed, ZONE.key, NOW, len(ticks)) == ticks


@pytest.mark.parametrize(("text", "words"), rows("Written"))
def test_a_schedule_is_said_back_as_the_page_says(text, words):
    for typed in as_typed(text):
        assert describe(Timetable(typed, ZONE.key, NOW)) == f"{words} (Europe/Berlin)"


@pytest.mark.parametrize(
    ("kind", "text", "cause"), [(kind, *row) for kind in READERS for row in rows(f"Refused {kind}")]
)
def test_a_refusal_says_what_the_page_says(kind, text, cause):
    with pytest.raises(InvalidSchedule, match=re.escape(cause)):
        READERS[kind](text)


@pytest.mark.parametrize("name", [name for name in Cron.__members__ if re.search("[0-9]", name)])
def test_a_numbered_preset_has_the_gap_that_it_names(name):
    _, number, unit = name.lower().split("_")
    first, second, third = next_runs(Cron[name], after=NOW, count=3)
    assert third - second == second - first == timedelta(**{unit: int(number)})
