import shlex
import subprocess

import pytest

from tests.support.waiting import drain


def fail(text):
    raise ValueError(text)


@pytest.mark.parametrize(
    "text", ["no 'user' {}", "it's $HOME `id` \\n {}", "one\n  'two' \\ {}\x1b"]
)
async def test_the_flag_that_errors_prints_selects_that_kind_in_a_shell(command, app, text):
    app.job("a")(fail)
    await app.push("a", [{"text": text.format(n)} for n in (1, 22)] + [{"text": "other"}])
    await drain(app)
    assert [group["count"] for group in command("errors --json").json] == [2, 1]
    ran = command("errors a --limit 1")
    title, flag, sample = ran.out.splitlines()
    assert (title.startswith("2 jobs of a"), "1 of 2 kinds" in ran.err) == (True, True)
    assert "raise ValueError(text)" in command(sample.split("scheduler ")[1]).out
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {flag}"], text=True)
    assert command(f"retry {shlex.join(words.split(chr(0))[:-1])}").out == "Retried 2 jobs.\n"


async def test_a_schedules_runs_are_listed_in_its_zone_and_its_failure_is_in_stats(command, app):
    outcomes = [lambda: {"rows": 7}, lambda: fail("disk full")]
    app.job("a")(lambda: outcomes.pop(0)())
    await app.every("day at 9am", "a", key="k", timezone="Asia/Tokyo")
    assert command("runs a").err == "No runs found.\n"
    for _ in range(2):
        await app.trigger(name="a")
        await drain(app)

    _, failed, succeeded = command("runs a").out.splitlines()
    assert (" JST " in failed, failed.endswith("key k, ValueError: disk full")) == (True, True)
    assert succeeded.endswith('key k, {"rows": 7}')
    more = command("runs a --limit 1").err.split("add ")[1]
    for flags in (more, "--key k --outcome succeeded --since '30 days'"):
        assert [run["result"] for run in command(f"runs a {flags} --json").json] == [{"rows": 7}]
    assert "No schedule has the name 'b'" in command("runs b").err
    stats = command("stats").out
    assert "a has 1 schedule whose last run failed." in stats
    assert stats.split("LATE P95\n")[1].splitlines()[0].count("s") == 4


async def test_history_counts_the_runs_of_one_name_or_of_all(command, app):
    app.job("a")(fail)
    app.job("b")(lambda: None)
    await app.now("a", {"text": "x"})
    await app.push("b", [{}] * 2)
    await drain(app)
    for words, counts in [("", [2, 1]), ("b --span 7d", [2, 0]), ("a --step 30m", [0, 1])]:
        steps = command(f"history {words} --json").json
        assert [sum(step[word] for step in steps) for word in ("succeeded", "failed")] == counts
    assert len(command("history").out.splitlines()) == 13
    assert command("history c") == (0, "", "No run of 'c' has ended in that time.\n")
