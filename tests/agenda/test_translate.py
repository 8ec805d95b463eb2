from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from bson import ObjectId

from scheduler import InvalidArguments, InvalidSchedule
from scheduler.agenda.translate import Rules, translate
from scheduler.agenda.versions import read_version
from scheduler.store.documents import read_locked, read_repeat

MS = timedelta(milliseconds=1)


def translated(agenda, job, rules=None, **changes):
    rules = Rules(
        job, **{"server_zone": agenda.zone, "version": read_version(agenda.major)} | (rules or {})
    )
    return translate(agenda.named[job] | changes, rules, agenda.now)


def ticks(document, count):
    repeat, found = read_repeat(document), [document["tickAt"]]
    while len(found) < count and (tick := repeat.after(found[-1])):
        found.append(tick)
    return found


@pytest.mark.parametrize(
    ("name", "state", "error"),
    [
        ("due", "queued", None),
        ("succeeded", "succeeded", None),
        ("recovered", "succeeded", None),
        ("failed", "failed", "card declined"),
        ("failed-by-call", "failed", "gave up"),
        ("retrying", "queued", "card declined"),
        ("crashed", "queued", None),
        ("failing-schedule", "queued", "card declined"),
        ("over", "succeeded", None),
    ],
)
def test_the_state_is_read_from_agendas_times(any_version, name, state, error):
    agenda = any_version
    if (name, agenda.major) == ("over", "hokify"):  # It has no end dates.
        state = "queued"
    document, _ = translated(agenda, name)
    assert (document["state"], document.get("failReason")) == (state, error)
    assert document["_id"] == agenda.named[name]["_id"]
    assert read_locked(document).fault is None


@pytest.mark.parametrize(
    "name",
    ["later", "retrying", "interval", "cron", "cron-no-zone", "milliseconds", "month", "bounded"],
)
def test_the_next_run_stays_where_agenda_had_it(any_version, name):
    document, _ = translated(any_version, name)
    assert document["nextRunAt"] == any_version.named[name]["nextRunAt"]


def test_a_question_mark_does_not_make_agendas_weekday_ambiguous(agenda):
    document, _ = translated(agenda, "cron", repeatInterval="0 0 9 ? * 1", repeatTimezone="UTC")
    assert [tick.isoweekday() for tick in ticks(document, 3)[1:]] == [1, 1]


def test_a_schedule_gives_the_runs_that_agenda_computes_or_is_refused(any_version):
    agenda, refused = any_version, set()
    for reading in agenda.readings:
        interval = reading["interval"]
        runs = [agenda.readings_from + offset * MS for offset in reading["runs"]]
        changes = {"repeatInterval": interval, "nextRunAt": runs[0] if runs else None}
        try:
            document, _ = translated(agenda, "cron", **changes)
        except InvalidSchedule:
            refused.add(interval)
            continue
        if runs:
            assert (ticks(document, len(runs)), document.get("extra")) == (runs, None), interval
        else:
            assert document["disabled"], interval
    assert refused == {
        *(("0 9 * * 5-7", "0 9 * * 1/2", "0 9 2-31 * *") if agenda.major in (4, 5) else ()),
        *(() if agenda.major == 6 else ("5000",)),
        *("0 9 */2 * 1", "0 9 1-31 * 1", "0 9 1 * 0-7", "0 9 1 * */2", "0 9 13 * 5#1"),
        *("0 9 * *", "0 22-2 * * *", "@weekdays", "500 milliseconds", "an hour"),
        *("every 5 minutes", "1 hour 30", "one thousand seconds"),
    }


@pytest.mark.parametrize(
    "line",
    [
        *("0 9 15W * *", "0 9 LW * *", "0 9 1,L-3 * *", "0 9 * * FRI-MON", "0 9 1 11-2 *"),
        *("0 0 9 * * * *", "0 9 * * * UTC", "@every 5m"),
    ],
)
def test_a_cron_line_that_only_this_scheduler_reads_is_refused(agenda, line):
    with pytest.raises(InvalidSchedule, match=r"Agenda|cron line"):
        translated(agenda, "month", repeatInterval=line)


def test_a_month_stays_thirty_days_and_says_so(agenda):
    document, notes = translated(agenda, "month")
    assert document["repeatInterval"] == "720 hours"
    assert "every 720 hours" in notes[0]


@pytest.mark.parametrize("name", ["cron-no-zone", "at"])
def test_a_next_run_in_another_zone_refuses_a_guessed_zone(agenda, name):
    with pytest.raises(InvalidSchedule, match="--timezone"):
        translated(agenda, name, {"server_zone": None})
    _, notes = translated(agenda, name, {"server_zone": None, "default_zone": agenda.zone})
    assert "taken to be America/New_York" in notes[0]
    _, notes = translated(agenda, name, {"server_zone": "Asia/Tokyo"})
    assert "Check that this was the zone" in notes[0]


def test_repeat_at_is_a_time_of_day_on_the_servers_clock(agenda):
    document, notes = translated(agenda, "at", repeatTimezone="Asia/Tokyo")
    local = [tick.astimezone(ZoneInfo(agenda.zone)) for tick in ticks(document, 200)]
    assert {f"{tick:%H:%M:%S.%f}" for tick in local} == {"15:30:00.000000"}
    assert (local[-1].date() - local[0].date(), notes) == (timedelta(199), [])
    assert document["nextRunAt"] == document["tickAt"]


@pytest.mark.parametrize("text", ["in 5 minutes", "3:30:15pm", "3.30pm", "9", 930])
def test_a_repeat_at_that_agenda_reads_otherwise_is_refused(agenda, text):
    with pytest.raises(InvalidSchedule, match="not a time of day"):
        translated(agenda, "at", repeatAt=text)


def test_a_next_run_off_the_ticks_is_kept_beside_them(agenda):
    moved = datetime(2031, 5, 5, 12, 0, 0, 123000, UTC)
    document, _ = translated(agenda, "cron", nextRunAt=moved)
    assert (document["nextRunAt"], document["extra"]) == (moved, True)
    assert document["tickAt"] == datetime(2031, 5, 6, 1, tzinfo=UTC)


def test_a_crashed_tick_runs_again_and_the_next_stays(agenda):
    source = agenda.named["crashed-schedule"]
    document, _ = translated(agenda, "crashed-schedule")
    assert (document["nextRunAt"], document["tickAt"]) == (source["lastRunAt"], source["nextRunAt"])


def test_a_run_that_agenda_unlocked_and_dropped_is_failed(agenda):
    document, _ = translated(agenda, "crashed", lockedAt=None)
    assert document["state"] == "failed"
    assert "stopped during the run" in document["failReason"]


def test_a_finished_job_with_a_stale_lock_or_time_stays_finished(agenda):
    ran = agenda.named["succeeded"]["lastRunAt"]
    for stale in ({"lockedAt": ran}, {"nextRunAt": ran - MS}):
        assert translated(agenda, "succeeded", **stale).document["state"] == "succeeded"


def test_a_schedule_stays_between_its_dates(agenda):
    source = agenda.named["bounded"]
    found = ticks(translated(agenda, "bounded").document, 99)
    assert len(found) == 10
    assert source["startDate"] < found[0] < found[-1] < source["endDate"]


def test_agenda_5_reads_its_dates_in_the_jobs_zone_and_only_for_cron(five):
    document, _ = translated(five, "bounded", endDate="2040-06-01 12:00")
    assert document["repeat"]["end"] == datetime(2040, 6, 1, 10, tzinfo=UTC)
    document, notes = translated(five, "interval", endDate="2020-06-01")
    assert "end" not in document["repeat"]
    assert "endDate" in notes[0]


def test_skip_days_carries_over_only_where_moving_a_run_is_dropping_it(five, six):
    document, _ = translated(six, "skipping")
    assert {tick.isoweekday() for tick in ticks(document, 20)} == {1, 2, 3, 4, 5}
    assert translated(six, "interval", skipDays=[0]).document["repeat"]["skipDays"] == [7]
    for changes in ({}, {"repeatInterval": "0 8 1 * *"}, {"repeatInterval": "2 days"}):
        with pytest.raises(InvalidSchedule, match="next allowed day"):
            translated(six, "moved-by-skip", **changes)
    with pytest.raises(InvalidSchedule, match="adds a delay"):
        translated(five, "skipping")


def test_priorities_are_kept_within_the_range(agenda):
    assert translated(agenda, "later").document["priority"] == 10
    document, notes = translated(agenda, "urgent")
    assert (document["priority"], document["data"], len(notes)) == (100, {}, 1)


def test_data_that_is_no_object_needs_an_argument(agenda):
    with pytest.raises(InvalidArguments, match="--wrap"):
        translated(agenda, "text-data")
    assert translated(agenda, "text-data", {"wrap": "text"}).document["data"] == {"text": "hello"}


@pytest.mark.parametrize("job", ["later", "failed", "cron", "at", "interval"])
def test_no_value_in_any_field_gives_a_crash_or_a_faulty_document(agenda, job):
    ends = [datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC, microsecond=0)]
    odd = [None, "", "x", True, -1, 2**62, float("nan"), float("inf"), [[]], {"a": 1}, *ends]
    fields = {field for source in agenda.jobs for field in source} - {"_id", "name"}
    carried = 0
    for field in fields:
        for value in [*odd, ObjectId()]:
            try:
                document, _ = translated(agenda, job, **{field: value})
            except (InvalidArguments, InvalidSchedule):
                continue
            carried += 1
            assert read_locked(document).fault is None, (field, value)
    assert carried
