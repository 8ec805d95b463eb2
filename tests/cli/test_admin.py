import json

from tests.support.waiting import until


def test_stats_count_each_name_by_state(command, app):
    app.sync.cancel(id=app.sync.push("a", [{}] * 3)[0])
    app.sync.pause("a")
    counts = command("stats --json").json["a"]
    assert (counts["queued"], counts["cancelled"], counts["paused"]) == (2, 1, True)
    row = command("stats").out.splitlines()[1]
    assert " ".join(row.split()).startswith("a (paused) 2 0 0 0 1")


async def test_workers_are_listed_with_their_names(command, app):
    app.job("a")(lambda: None)
    assert command("workers --json").json == []
    async with app.worker():
        (worker,) = await until(app.workers)
        assert command("workers --json").json[0]["names"] == ["a"]
        assert command("workers").out.splitlines()[1].split()[:2] == [worker.id, "0/100"]


def test_check_fails_on_errors_and_only_if_strict_on_warnings(command, app, monkeypatch):
    assert (command("check").code, command("check --strict").code) == (0, 1)
    app.sync.now("orphan")
    ran = command("check")
    assert ran.code == 1
    assert '"orphan" has due jobs' in ran.out

    monkeypatch.setenv("SCHEDULER_KEEP", "a while")
    ran = command("check --json")
    assert (ran.code, [one["topic"] for one in json.loads(ran.out)]) == (1, ["settings"])
