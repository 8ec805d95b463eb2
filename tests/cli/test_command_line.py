import pymongo.common
import pytest
import typer

from scheduler.cli import cli


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, command in typer.main.get_command(cli).commands.items()
        if any("--app" in option.opts for option in command.params)
    ],
)
def test_no_command_takes_two_apps(command, name):
    ran = command(f"{name} --app one:app --app=two:app")
    assert ran.code == 2
    assert "given 2 times" in ran.err


@pytest.mark.parametrize(
    "line",
    [
        "next daily -n 1 --count 2",
        "now hello --retry 2 --attempts 3",
        "remove --key a --key b --yes",
        "dev --reload --no-reload --app missing",
    ],
)
def test_an_option_with_one_value_is_refused_twice_in_any_spelling(command, line):
    ran = command(line)
    assert ran.code == 2
    assert "given 2 times" in ran.err


def test_lists_and_switches_may_be_repeated(command):
    assert command("list --state failed --state queued --json --json").json == []


@pytest.mark.parametrize("line", ["list", "check", "import-agenda"])
def test_a_short_command_does_not_wait_for_the_drivers_threads_at_exit(command, monkeypatch, line):
    monkeypatch.setattr(pymongo.common, "SERVER_MONITORING_MODE", "auto")
    command(line)
    assert pymongo.common.SERVER_MONITORING_MODE == "poll"
