import getpass
import json

import pytest

LOGGING = """
import logging, logging.config, sys
from scheduler import Scheduler
logging.config.dictConfig({"version": 1})
logging.root.handlers = [logging.StreamHandler(sys.__stdout__), logging.FileHandler("kept")]
app = Scheduler()
"""


@pytest.mark.parametrize(
    ("line", "selection", "changed"),
    [
        ("cancel a b", {"name": ["a", "b"]}, 2),
        ("retry --state failed --restart", {"state": ["failed"], "restart": True}, 0),
        ("remove a --yes", {"name": ["a"]}, 2),
        ("reschedule 1h a", {"name": ["a"], "when": "1h"}, 2),
        ("""signal go a --payload '"s3cret"'""", {"name": ["a"], "signal": "go"}, 2),
        (
            """update a --data '{"n": 1}' --set-data '{"n": "s3cret"}' --priority 3 --yes""",
            {"name": ["a"], "data": ["n"], "changes": {"priority": 3, "data": ["n"]}},
            1,
        ),
        ("pause a", {"name": "a"}, 1),
        ("override a --concurrency 2", {"name": "a", "concurrency": 2}, 1),
        ("clear-override a", {"name": "a"}, 0),
    ],
)
def test_a_change_is_logged_once_with_its_selection_and_count(
    command, app, line, selection, changed
):
    app.job("a")(lambda n: None)
    app.sync.push("a", [{"n": 1}, {"n": 2}])
    command(line)
    (logged,) = command.audit
    assert (logged["action"], logged["selection"]) == (line.split()[0], selection)
    assert (logged["changed"], logged["by"].split("@")[0]) == (changed, getpass.getuser())
    assert "s3cret" not in json.dumps(logged)


def test_a_refused_change_is_logged_with_the_class_of_its_error(command, app):
    app.sync.now("a")
    assert command("reschedule whenever a").code == 1
    assert [(one["changed"], one["error"]) for one in command.audit] == [(0, "InvalidSchedule")]


def test_reading_and_a_question_that_is_not_answered_log_nothing(command, app):
    app.sync.now("a")
    for line in ("list", "errors", "overrides", "remove a"):
        command(line)
    assert command.audit == []


def test_the_line_reaches_the_apps_log_file_and_stays_out_of_the_json(launch, tmp_path):
    (tmp_path / "jobs.py").write_text(LOGGING)
    out, err = launch("""now a '{"n": "s3cret"}' --json""").communicate()
    assert json.loads(err)["selection"] == {"name": "a", "data": ["n"], "id": json.loads(out)["id"]}
    assert (tmp_path / "kept").read_text().startswith("now by ")
