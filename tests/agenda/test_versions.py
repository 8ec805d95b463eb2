from datetime import UTC, datetime, timedelta

import pytest

from scheduler import InvalidArguments, InvalidSchedule
from scheduler.agenda import import_agenda
from scheduler.agenda.versions import read_version
from tests.agenda.conftest import load
from tests.agenda.test_translate import MS, ticks, translated

UNNAMED = {"version": None}
NEED_THE_VERSION = {"agenda4.4": {"bounded", "dated"}, "agenda5": {"bounded", "dated"}}


def outcome(agenda, name, rules=None, **changes):
    """The times of the job's copy, or the reason why it has none."""
    try:
        document, _ = translated(agenda, name, rules, **changes)
    except (InvalidArguments, InvalidSchedule) as error:
        return "ask" if "--agenda-version" in str(error) else "refused"
    later = ticks(document, 15) if document.get("tickAt") else None
    return document["state"], document["nextRunAt"], later


def test_with_no_version_named_a_job_gets_the_right_times_or_asks_for_it(any_version):
    agenda = any_version
    asked = {name for name in agenda.named if outcome(agenda, name, UNNAMED) == "ask"}
    assert asked == NEED_THE_VERSION.get(agenda.file, set())
    for name in agenda.named.keys() - asked:
        assert outcome(agenda, name, UNNAMED) == outcome(agenda, name), name
    for reading in agenda.readings:
        due = agenda.readings_from + reading["runs"][0] * MS if reading["runs"] else None
        changes = {"repeatInterval": reading["interval"], "nextRunAt": due}
        right = outcome(agenda, "cron", **changes)
        assert outcome(agenda, "cron", UNNAMED, **changes) in (right, "ask"), reading["interval"]


@pytest.mark.parametrize("field", ["startDate", "endDate"])
@pytest.mark.parametrize(("day", "asks"), [(15, False), (1, True)])
def test_the_version_is_asked_for_only_if_it_changes_a_run(five, field, day, asks):
    changes = {"repeatInterval": "0 9 1 * *", "nextRunAt": datetime(2030, 1, 1, 8, tzinfo=UTC)}
    changes[field] = datetime(2030, 3, day, 18, tzinfo=UTC)
    as_four = outcome(five, "cron", {"version": read_version(4)}, **changes)
    assert (as_four != outcome(five, "cron", **changes)) == asks
    assert outcome(five, "cron", UNNAMED, **changes) == ("ask" if asks else as_four)


def test_an_interval_of_agenda_4_2_that_hokify_may_have_run_since_does_not_end_unasked():
    agenda, ran_in_hokify = load("agenda4.2"), {"failCount": None, "progress": None}
    assert outcome(agenda, "past-its-end", UNNAMED, **ran_in_hokify) == "ask"


@pytest.mark.parametrize("name", ["alias", "alias-ran"])
def test_monthly_gets_no_extra_run(any_version, name):
    document, _ = translated(any_version, name, UNNAMED)
    assert document["nextRunAt"] == document["tickAt"] == any_version.named[name]["nextRunAt"]
    assert document["repeatInterval"] == (
        "720 hours" if any_version.major in (6, "hokify") else "@monthly"
    )


def test_an_interval_past_its_end_date_is_live_if_it_was_live_in_agenda(any_version):
    due = any_version.named["past-its-end"]["nextRunAt"]
    document, _ = translated(any_version, "past-its-end", UNNAMED)
    assert (due is None) == (any_version.major == 6)
    assert document["state"] == ("queued" if due else "succeeded")
    if due:
        assert ticks(document, 3) == [due + timedelta(hours=n) for n in range(3)]


@pytest.mark.parametrize("file", ["agenda4.1", "agenda4.2", "agenda4.4", "agenda5", "pulse"])
def test_a_cron_line_runs_between_its_dates_as_that_version_reads_them(file):
    agenda = load(file)
    runs = [agenda.readings_from + offset * MS for offset in agenda.dated_runs]
    assert ticks(translated(agenda, "dated").document, 99) == runs


def test_a_one_off_job_keeps_the_time_to_which_agenda_moved_it_for_skip_days(six):
    assert translated(six, "skipping-once").document["nextRunAt"].isoweekday() == 1


def test_a_failure_with_no_finish_after_a_success_is_not_an_interrupted_run():
    pulse = load("pulse")
    earlier = pulse.named["failed"]["lastRunAt"] - timedelta(hours=1)
    document, _ = translated(pulse, "failed", lastFinishedAt=earlier)
    assert document["failReason"] == "card declined"


def test_no_version_has_fields_that_are_unknown(any_version):
    for name in ("succeeded", "failed", "interval"):
        assert not any("Left out" in note for note in translated(any_version, name).notes)


async def test_a_repeated_import_with_the_version_copies_the_jobs_that_needed_it(five, app, db):
    db.agendaJobs.insert_many([five.named["dated"], five.named["cron"]])
    report = await import_agenda(app, timezone=five.zone)
    assert (report.imported, report.refused) == (1, 1)
    assert "--agenda-version 5 or 4" in report.refusals[0].reason
    report = await import_agenda(app, timezone=five.zone, agenda_version=5)
    assert (report.imported, report.unchanged, report.refused) == (1, 1, 0)


@pytest.mark.parametrize(
    ("given", "word"),
    [
        (4, "4"),
        (4.2, "4"),
        ("^4.2.1", "4"),
        ("v5", "5"),
        ("6.x", "6"),
        (" Pulse", "pulse"),
        ("@hokify/agenda", "hokify"),
    ],
)
def test_a_version_is_read_as_people_write_it(given, word):
    assert read_version(given).word == word


@pytest.mark.parametrize("given", [3, "", "7.0", True, "4.x or 5"])
def test_an_unknown_version_is_refused(given):
    with pytest.raises(InvalidArguments, match="one of 4, 5, 6, hokify, pulse"):
        read_version(given)
