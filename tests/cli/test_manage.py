from datetime import UTC, datetime

import pytest

NOBODY = "0" * 24


def states(app):
    return [job.state for job in app.sync.jobs()]


@pytest.mark.parametrize("form", ["{} {}", "{},{}", "--id {} --id {}", "{} --id {}", "'{}\n{}'"])
def test_several_ids_are_taken_in_any_form(command, app, form):
    added = app.sync.push("a", [{}] * 3)
    assert command(f"cancel {form.format(*added)} --json").json == {"changed": 2}
    assert states(app) == ["cancelled", "cancelled", "queued"]


def test_flags_narrow_each_name(command, app):
    for name in "abc":
        app.sync.push(name, [{"n": 1}, {"n": 2}])
    assert command("""cancel a b --data '{"n": 1}'""").out == "Cancelled 2 jobs.\n"
    assert command("retry --name b --state failed,cancelled").out == "Retried 1 job.\n"
    assert states(app) == ["cancelled"] + ["queued"] * 5


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "''",
        "--name ''",
        "a --key ''",
        "a --id ''",
        "a --state ''",
        "a --state done",
        "a --data {{}}",
        """a --data '{{"n": {{"$gt": 0}}, "$where": "1"}}'""",
        "{id} --id 123",
        "{id} a123",
    ],
)
def test_a_missing_or_wrong_selector_removes_nothing(command, app, flags):
    job = app.sync.now("a", {"n": 1})
    assert command(f"remove --yes {flags.format(id=job.id)}").code != 0
    assert states(app) == ["queued"]


def test_an_unknown_job_is_an_error_and_one_left_alone_is_explained(command, app):
    job = app.sync.now("a")
    ran = command(f"cancel {NOBODY} {job.id}")
    assert ran == (1, "Cancelled 1 job.\n", f"Error: There is no job '{NOBODY}'.\n")
    again = command(f"cancel {job.id}")
    assert again.code == 0
    assert "(cancelled): cancel is for unfinished jobs" in again.err
    assert command(f"cancel {job.id[:-1]}").code == 1
    assert command("cancel --name other --json").json == {"changed": 0}


def test_a_bulk_removal_needs_yes_where_there_is_no_terminal(command, app):
    added = app.sync.push("a", [{}] * 3)
    refused = command("remove a", stdin=b"y\n")
    assert (refused.code, app.sync.count()) == (1, 3)
    assert "3 jobs for good. Add --yes" in refused.err
    assert command(f"remove {added[0]}").out == "Removed 1 job.\n"
    assert command("remove --state failed").out == "Removed 0 jobs.\n"
    assert command("remove --state queued --yes").out == "Removed 2 jobs.\n"
    assert app.sync.count() == 0


def test_a_schedule_is_held_freed_and_triggered_by_name(command, app):
    job = app.sync.every("1 day", "a")
    command("disable a")
    assert app.sync.get(job.id).disabled
    command("enable --recurring")
    assert not app.sync.get(job.id).disabled
    command("trigger a")
    assert app.sync.get(job.id).next_run_at <= app.clock.now()


@pytest.mark.parametrize("form", ["{when} {id}", "{id} {when}", "{when} --name a --yes"])
def test_reschedule_takes_the_time_before_or_after_the_id(command, app, form):
    job = app.sync.now("a")
    command(f"reschedule {form.format(id=job.id, when='2090-01-01T09:00')} --tz Asia/Tokyo")
    assert app.sync.get(job.id).next_run_at == datetime(2090, 1, 1, tzinfo=UTC)


def test_names_are_paused_and_resumed_and_an_unknown_one_is_pointed_out(command, app):
    app.sync.now("a")
    ran = command("pause a tpyo")
    assert app.sync.paused() == ["a", "tpyo"]
    assert ran.err.startswith('No job or live worker has the name "tpyo". Check its spelling')
    assert command("resume --name a --name b --json").json == {"changed": 1}
    assert app.sync.paused() == ["tpyo"]


def test_a_name_that_changes_nothing_is_explained(command, app):
    app.sync.now("send-mail")
    assert command("trigger send-mail") == (
        0,
        "Triggered 0 jobs.\n",
        "Left send-mail as it is: trigger is for live schedules.\n",
    )
    pattern = command("cancel --name send-*")
    assert (pattern.code, states(app)) == (0, ["queued"])
    assert pattern.err.startswith("No job has the name 'send-*'.")


def test_an_error_masks_the_password_of_a_url_that_was_typed(command):
    ran = command("cancel mongodb://ada:s3cret@db/shop")
    assert ran.err == "Error: There is no job 'mongodb://ada:***@db/shop'.\n"
