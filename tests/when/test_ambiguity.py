from datetime import UTC, datetime, timedelta

import pytest

from scheduler import InvalidSchedule, next_runs
from scheduler.when import Timetable, parse_duration
from tests.support.waiting import drain

FRIDAY = datetime(2027, 1, 15, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "tick"),
    [
        ("6M", "2027-01-15 10:06"),
        ("1y6m", "2028-01-15 10:06"),
        ("0900", "2027-01-15 10:15"),
        ("0 15 10 ? * 6L", "2027-01-30 10:15"),
    ],
)
async def test_a_stored_schedule_keeps_its_ticks_though_a_new_one_is_refused(app, db, text, tick):
    assert Timetable(text, "UTC", FRIDAY).after(FRIDAY) == datetime.fromisoformat(f"{tick}Z")
    app.job("tick")(lambda: None)
    with pytest.raises(InvalidSchedule):
        await app.every(text, "tick")
    job = await app.every("1 hour", "tick", run_now=True)
    db.jobs.update_one({}, {"$set": {"repeatInterval": text}})
    await drain(app)
    job = await app.get(job.id)
    assert (job.state, [run.outcome for run in job.runs]) == ("queued", ["succeeded"])


@pytest.mark.parametrize(
    ("text", "seconds"), [("6m", 360), ("5M30S", 330), ("1D 6M", 86760), ("6 MIN", 360)]
)
def test_an_m_that_can_only_be_minutes_is_read(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("when", ["900", "3600", "1800s", 1800, "1790"])
def test_a_number_that_is_no_time_of_day_is_seconds(when):
    assert next_runs(when, after=FRIDAY, count=1) == [FRIDAY + parse_duration(when)]


def test_an_interval_of_part_of_a_year_follows_the_calendar():
    assert next_runs("1.5 years", after=FRIDAY, count=1) == [FRIDAY.replace(2028, 7)]
