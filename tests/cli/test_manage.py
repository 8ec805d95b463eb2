import asyncio
import threading
from datetime import UTC, datetime

import pytest

from scheduler.cli import progress
from scheduler.store import edit
from tests.support.waiting import drain, reaches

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
        "a --error ''",
        "a --error-contains ''",
        "a --meta {{}}",
        "'a '",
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
    assert f"3 jobs from {app.settings.database_name}.jobs for good. Add --yes" in refused.err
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


def test_a_name_that_changes_nothing_is_explained(command, app):
    app.sync.now("send-mail")
    assert command("trigger send-mail") == (
        0,
        "Triggered 0 jobs.\n",
        "Left send-mail as it is (queued): trigger is for live schedules.\n",
    )
    pattern = command("cancel --name send-*")
    assert (pattern.code, states(app)) == (0, ["queued"])
    assert pattern.err.startswith("No job has the name 'send-*'.")


def test_an_error_masks_the_password_of_a_url_that_was_typed(command):
    ran = command("cancel mongodb://ada:s3cret@db/shop")
    assert ran.err == "Error: There is no job 'mongodb://ada:***@db/shop'.\n"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (
            """{id} --data '{{"n": 2}}'""",
            "Left {id} as it is (cancelled): it does not match --data.",
        ),
        ("{id} --name b --state failed", "it does not match --name or --state."),
        ("""a --data '{{"n": 2}}'""", "No job of a matches --data."),
        ("--error-contains x --disabled", "No job matches --error-contains and --disabled."),
    ],
)
def test_the_flag_that_does_not_match_is_named(command, app, flags, said):
    job = app.sync.now("a", {"n": 1})
    app.sync.cancel(id=job)
    ran = command(f"retry {flags.format(id=job.id)}")
    assert (ran.code, ran.out) == (0, "Retried 0 jobs.\n")
    assert ran.err.endswith(said.format(id=job.id) + "\n")


def test_a_job_that_matches_is_not_blamed_on_the_flags(command, app):
    job = app.sync.now("a", {"n": 1})
    assert "(queued): retry is for failed" in command(f"""retry {job.id} --data '{{"n": 1}}'""").err


def test_run_now_says_the_true_reason_and_never_delays_a_job(command, app):
    overdue, later = app.sync.schedule("2020-01-01", "a"), app.sync.schedule("1 day", "a")
    child, schedule = app.sync.now("a", after=later), app.sync.every("1 day", "s")
    app.sync.disable(id=schedule)
    ran = command(f"run-now {overdue.id} {later.id} {child.id} {schedule.id}")
    assert ran.out == "Made 1 job due now.\n"
    first, second, third = ran.err.splitlines()
    assert (overdue.id in first, "due already" in first) == (True, True)
    assert (child.id in second, "waits for its parents" in second) == (True, True)
    assert (schedule.id in third, "It is disabled." in third) == (True, True)
    assert "It is disabled." in command("run-now s").err
    assert app.sync.get(overdue).next_run_at == overdue.next_run_at
    assert app.sync.get(later).next_run_at <= app.clock.now()


@pytest.mark.parametrize("words", ["s", "{id}", "--recurring"])
def test_triggering_a_disabled_schedule_says_that_it_will_not_start(command, app, words):
    schedule = app.sync.every("1 day", "s")
    app.sync.disable(id=schedule)
    assert "disabled" in command(f"trigger {words.format(id=schedule.id)}").err


@pytest.mark.parametrize("verb", ["cancel", "remove"])
def test_ending_a_parent_says_what_its_children_suffer(command, app, verb):
    parent = app.sync.now("a")
    child = app.sync.now("b", after=parent)
    assert "Those that need it to succeed fail." in command(f"{verb} {parent.id}").err
    assert app.sync.get(child).state == "failed"


async def test_a_cancelled_thread_that_goes_on_shows_as_stopping(command, app):
    started, release = threading.Event(), threading.Event()
    app.job("a")(lambda: started.set() or release.wait(30))
    job = await app.now("a")
    async with app.worker():
        await asyncio.to_thread(started.wait, 30)
        assert "were asked to stop" in command("cancel a").err
        shown = [command(line).out for line in ("list", "running", f"show {job.id}")]
        release.set()
        await reaches(app, job, "cancelled")
    assert all("stopping" in text for text in shown)
    assert "\nStarted " in shown[2]


def test_update_changes_what_is_named_and_keeps_the_rest(command, app):
    job = app.sync.now("a", {"n": 1, "m": 1}, meta={"t": 1}, timeout=5)
    other = app.sync.now("a", {"n": 1}, meta={"t": 2})
    ran = command(
        """update a --meta '{"t": 1}' --set-data '{"n": 2}' --set-meta '{"u": 1}' """
        "--priority -5 --retry 3 --clear timeout --yes --json"
    )
    assert ran.json == {"changed": 1}
    job = app.sync.get(job)
    assert (job.data, job.meta, job.priority) == ({"n": 2, "m": 1}, {"t": 1, "u": 1}, -5)
    assert (list(job.options), job.options["retry"]["attempts"]) == (["retry"], 3)
    assert app.sync.get(other) == other


def test_update_changes_a_schedules_timing_and_keeps_its_data(command, app):
    job = app.sync.every("1 hour", "a", {"n": 1}, times=9, end="2090-01-01")
    command(f"update {job.id} --every 'day at 9am' --tz Asia/Tokyo --skip-days sat,sun --clear end")
    job = app.sync.get(job)
    assert (job.every, job.timezone, job.data) == ("day at 9am", "Asia/Tokyo", {"n": 1})
    assert (job.next_run_at.hour, sorted(job.options)) == (0, ["skip_days", "times"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("""--set-data '{"n": "x"}'""", "n"),
        ("""--data '{"n": 1}'""", "--data only selects"),
        ("--priority 1 --clear priority", "both set and cleared"),
        ("--clear timout", "timeout"),
        ("--every 5m", "schedule"),
    ],
)
def test_a_wrong_update_is_refused_whole(command, app, flags, cause):
    @app.job
    def typed(n: int): ...

    jobs = [app.sync.now("untyped", {"n": 1}), app.sync.now("typed", {"n": 1})]
    ran = command(f"update {jobs[0].id} {jobs[1].id} {flags}")
    assert (ran.code != 0, cause in ran.err, ran.out) == (True, True, "")
    assert list(app.sync.jobs()) == jobs


async def test_rerun_and_update_count_only_the_jobs_that_they_apply_to(command, app):
    app.job("a")(lambda: None)
    done = await app.now("a")
    await drain(app)
    queued = await app.push("a", [{}] * 2)
    assert "would run 1 job in" in command("rerun a").err
    assert "would update 2 jobs in" in command("update a --priority 1").err
    ran = command(f"update {done.id} {queued[0]} {NOBODY} --priority 1")
    assert (ran.code, ran.out) == (1, "Updated 1 job.\n")
    assert f"Left {done.id} as it is (succeeded): update is for" in ran.err
    assert command("rerun a --yes").out == "Queued 1 job to run again.\n"
    assert states(app) == ["queued"] * 3


def test_a_long_change_prints_its_progress_beside_the_json(command, app, monkeypatch):
    printed, write = threading.Event(), edit.edit_documents

    def note(line, real=progress.note):
        real(line)
        printed.set()

    async def slow_second_page(store, page, *others):
        assert len(page) == 1000 or printed.wait(30)
        return await write(store, page, *others)

    monkeypatch.setattr(progress, "LINE_PERIOD", 0.01)
    monkeypatch.setattr(progress, "note", note)
    monkeypatch.setattr(edit, "edit_documents", slow_second_page)
    app.sync.push("a", [{}] * 1001)
    ran = command("cancel a --json")
    assert ran.json == {"changed": 1001}
    assert ran.err.startswith("Cancel: 1,000 jobs so far\n")
