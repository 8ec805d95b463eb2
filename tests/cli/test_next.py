import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **variables):
        command = [sys.executable, "-m", "scheduler", "next", *arguments]
        environment = {**os.environ, "TZ": "Pacific/Auckland", **variables}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, text=True, capture_output=True
        )

    return run


def test_it_prints_what_the_page_shows_whatever_the_zone_of_the_host(run):
    page = (Path(__file__).parents[2] / "docs/reference/times.md").read_text()
    arguments, output = re.search(r"\$ scheduler next (.*?)\n(.*?)```", page, re.S).groups()
    assert run(*shlex.split(arguments)).stdout == output


def test_the_zone_defaults_to_the_setting_and_json_gives_both_times(run):
    result = run(
        "9am", "--after=2027-01-01", "--count=1", "--json", SCHEDULER_TIMEZONE="Asia/Tokyo"
    )
    assert json.loads(result.stdout) == [
        {"local": "2027-01-01T09:00:00+09:00", "utc": "2027-01-01T00:00:00+00:00"}
    ]


def test_a_wrong_schedule_is_one_line_of_error(run):
    result = run("evry day")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r'Error: Cannot read the schedule "evry day"\. Try .*\n', result.stderr)


def test_it_takes_the_short_flags_of_the_other_commands(command):
    ran = command("next 9am --after 2027-01-01 --tz Asia/Tokyo -n 1 --json")
    assert [run["local"] for run in ran.json] == ["2027-01-01T09:00:00+09:00"]


def test_it_takes_skipped_days_and_the_zone_in_the_text(command):
    line = "next 'first business day of the month at 9am in Asia/Tokyo' --after 2099-12-15 -n 1"
    ran = command(f"{line} --skip-days mon,2100-01-01 --json")
    assert [run["local"] for run in ran.json] == ["2100-01-05T09:00:00+09:00"]
    assert command(f"{line} --tz UTC").code == 1


def test_a_zone_in_the_text_replaces_the_setting_but_not_the_flag(command):
    ran = command("next '9am in Asia/Tokyo' --after 2027-01-01 -n 1 --json")
    assert [run["local"] for run in ran.json] == ["2027-01-01T09:00:00+09:00"]
    assert "but timezone is UTC" in command("next '9am in Asia/Tokyo' --tz UTC").err


def test_it_says_when_no_run_is_left(command):
    assert "no run left" in command("next 'every other friday' --skip-days fri").err
