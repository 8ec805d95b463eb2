from datetime import datetime, timedelta

import pytest

from scheduler import Retry
from scheduler.cli import json_input
from tests.support.waiting import drain


@pytest.mark.parametrize("form", ["""'{"n": "é"}'""", """--data '{"n": "é"}'""", "@d", "d", "-d -"])
def test_data_comes_as_an_argument_a_flag_a_file_or_standard_input(command, app, tmp_path, form):
    (tmp_path / "d").write_text('{"n": "é"}\r\n', "utf-16")
    job = command(f"now greet {form} --json", stdin='{"n": "é"}'.encode("utf-8-sig")).json
    assert app.sync.get(job["id"]).data == {"n": "é"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("now a '{n: 1}'", "line 1, column 2"),
        ("now a [1]", "by name"),
        ("now a @missing", "'missing': No such file"),
        ("now a ''", "It is empty"),
        ("""now a '{"n": 1,}'""", "no comma before"),
        ("""now a '{"n": 1, "n": 2}'""", "'n' is given twice"),
        ("""now a '{"n": 1}' --data '{"n": 2}'""", "'n' is given twice"),
        ("""now a '{"n": 1e999}'""", "not a finite number"),
        pytest.param("now a " + "[" * 100_000, "nested", id="deep"),
        ("now a --priority urgent", "priority must be"),
        ("now a --retry 0", "attempts must be"),
        ("now a --unique ''", "unique must be"),
        ("now a --unique k --key k", "exclude each other"),
        ("now a --backoff linear", "--backoff needs --retry"),
        ("now a --debounce k", "--debounce-wait"),
        ("schedule whenever a", '"whenever"'),
        ("every 5m a --times 0", "times must be"),
        ("every 5m a --timezone Mars", "Mars"),
    ],
)
def test_a_mistake_is_named_and_adds_nothing(command, app, line, cause):
    ran = command(line)
    assert ran.code != 0
    assert cause in ran.err
    assert (ran.out, app.sync.count()) == ("", 0)


def test_input_past_the_limit_is_refused(command, monkeypatch):
    monkeypatch.setattr(json_input, "MAX_BYTES", 10)
    assert "over 10 bytes" in command("now a -", stdin=b'{"n": "0123456789"}').err


async def test_arguments_are_checked_against_the_definition_and_take_its_types(command, app):
    @app.job
    def remind(at: datetime):
        return at.year

    assert command("""now remind '{"when": 1}'""").code == 1
    command("""now remind '{"at": "2030-01-01T00:00:00Z"}'""")
    await drain(app)
    assert [job.result for job in app.sync.jobs()] == [2030]


def stored(db, job_name):
    own = ("_id", "name", "createdAt", "nextRunAt", "rev")
    return {k: v for k, v in db.jobs.find_one({"name": job_name}).items() if k not in own}


def test_job_flags_store_what_the_keywords_do(command, app, db):
    parent = app.sync.now("parent")
    command(
        "now flags --priority -5 --retry 4 --backoff linear --retry-delay 2s --max-delay 1m "
        f"""--timeout 90 --meta '{{"t": 1}}' --unique k --after {parent.id}"""
    )
    retry = Retry(4, "linear", 2, 60)
    app.sync.now(
        "call", priority=-5, retry=retry, timeout=90, meta={"t": 1}, unique="k", after=parent
    )
    assert stored(db, "flags") == stored(db, "call")


@pytest.mark.parametrize("flag", ["--unique", "--key"])
def test_a_key_in_use_adds_nothing_unless_the_job_is_replaced(command, app, flag):
    job = command(f"""now a '{{"n": 1}}' {flag} k --json""").json
    again = command(f"""now a '{{"n": 2}}' {flag} k""")
    assert again.out.startswith(f"Added nothing: the key 'k' is in use by a {job['id']}, due")
    assert ("--replace" in again.err, app.sync.get(job["id"]).data) == (True, {"n": 1})
    replaced = command(f"""schedule 1h a '{{"n": 2}}' {flag} k --replace""")
    assert replaced.out.startswith(f"Replaced a {job['id']}, due")
    assert [one.data for one in app.sync.jobs()] == [{"n": 2}]
    assert [line["changed"] for line in command.audit] == [1, 0, 1]


def test_every_says_and_logs_whether_it_changed_the_schedule(command):
    said = [command(f"every {when} a").out.split()[0] for when in ("1h", "1h", "2h")]
    assert said == ["Added", "Kept", "Replaced"]
    assert [line["changed"] for line in command.audit] == [1, 0, 1]


@pytest.mark.parametrize("verb", ["now", "schedule 1h", "every 1h"])
def test_spaces_around_a_new_jobs_name_are_dropped(command, verb):
    assert command(f"{verb} ' mail ' --json").json["name"] == "mail"


async def test_a_schedule_of_the_code_is_marked_and_its_change_is_refused(command, app):
    app.job("nightly", every="day at 9am", timezone="Europe/Berlin")(lambda: None)
    await drain(app)
    before = await app.get(name="nightly")
    for line in ("every 5m nightly", "every 5m 'nightly '", "update nightly --every 5m --yes"):
        ran = command(line)
        assert (ran.code, "code" in ran.err, ran.out) == (1, True, "")
    assert await app.get(name="nightly") == before
    for line in ("show nightly", "list"):
        assert "day at 9am (Europe/Berlin), declared in the code" in command(line).out
    assert " 09:00:00 CE" in command("show nightly").out
    assert "Meaning   At 09:00 " in command("show nightly").out
    assert command("every 5m nightly --key other").code == 0


def test_debounced_calls_become_one_job(command, app):
    for n in (1, 2):
        command(f"""now a '{{"n": {n}}}' --debounce k --debounce-wait 1h --max-wait 10m""")
    (job,) = app.sync.jobs()
    assert job.data == {"n": 2}
    assert timedelta(minutes=9) < job.next_run_at - job.created_at < timedelta(minutes=11)


def test_a_moment_is_read_in_the_zone(command):
    job = command("schedule '2090-01-01 09:00' a --timezone Asia/Tokyo --json").json
    assert job["next_run_at"] == "2090-01-01T00:00:00+00:00"


def test_repeat_flags_declare_the_schedule_that_the_keywords_do(command, app, db):
    command(
        "every 'day at 9am' a --key k --tz Asia/Tokyo --start 2090-01-01 --end 2091-01-01 "
        "--times 3 --skip-days sat,sun --missed all --spread 1h --run-now"
    )
    before = db.jobs.find_one()
    app.sync.every(
        "day at 9am",
        "a",
        key="k",
        timezone="Asia/Tokyo",
        start="2090-01-01",
        end="2091-01-01",
        times=3,
        skip_days=["sat", "sun"],
        missed="all",
        spread="1h",
    )
    assert list(db.jobs.find()) == [before]
    assert command("every 1h b --run-now --json").json["next_run_at"] <= app.clock.now().isoformat()


@pytest.mark.parametrize("verb", ["now", "schedule now"])
def test_run_if_lets_a_job_follow_a_parent_that_did_not_succeed(app, command, verb):
    parent = app.sync.now("parent")
    child = command(f"{verb} child --after {parent.id} --run-if ended --json").json
    app.sync.cancel(id=parent.id)
    assert app.sync.get(child["id"]).state == "queued"
    assert "run_if needs after" in command(f"{verb} child --run-if ended").err


async def test_a_job_added_with_expires_shows_that_it_expired(command, app):
    app.job("late")(lambda: None)
    job = command("now late --expires '1 minute' --json").json
    assert job["options"] == {"expires": 60}
    app.clock.advance(timedelta(minutes=2))
    await drain(app)
    for verb in ("show", "explain"):
        assert "It expired" in command(f"{verb} {job['id']}").out


def test_a_one_off_job_moves_past_its_skipped_days(command, app):
    job = command("schedule 2100-01-01T09:00 a --skip-days 2100-01-01,sat --skip-days sun --json")
    assert app.sync.get(job.json["id"]).next_run_at.day == 4
