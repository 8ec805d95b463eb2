from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from scheduler import Debounce, InvalidArguments, InvalidSchedule, Retry
from tests.support.waiting import drain

SATURDAY = datetime(2100, 1, 2, 9, tzinfo=UTC)
DAY = timedelta(days=1)


def go_to(app, moment):
    app.clock.advance(moment - app.clock.now())


async def test_a_job_moves_to_the_same_local_time_across_a_clock_change(app):
    options = {"timezone": "Europe/Berlin", "skip_days": ["weekend", date(2100, 3, 29)]}
    moved = await app.schedule("2100-03-27T00:30", "mail", **options)
    kept = await app.schedule("2100-03-26T23:30", "mail", **options)
    assert moved.next_run_at == datetime(2100, 3, 29, 22, 30, tzinfo=UTC)
    assert kept.next_run_at == datetime(2100, 3, 26, 22, 30, tzinfo=UTC)


async def test_the_days_of_a_time_that_names_a_place_are_those_of_that_place(app):
    monday = datetime(2100, 1, 4, 8, tzinfo=ZoneInfo("Asia/Tokyo"))  # A Sunday in UTC.
    saturday = ("2100-01-02 8am in Asia/Tokyo", "2100-01-02T08:00+09:00[Asia/Tokyo]")
    for when in (monday, monday - 2 * DAY, "2100-01-04 08:00 Asia/Tokyo", *saturday):
        assert (await app.schedule(when, "mail", skip_days="weekend")).next_run_at == monday
    for when, zone in ((monday, "UTC"), (monday.isoformat(), None)):
        job = await app.schedule(when, "mail", skip_days="weekend", timezone=zone)
        assert job.next_run_at == monday + DAY


async def test_no_call_runs_its_job_on_a_skipped_day(app):
    ran = []
    mail = app.job("mail")(lambda: ran.append(app.clock.now().date())).options(skip_days="weekend")
    go_to(app, SATURDAY)
    await mail.now()
    await mail.push([{}, {}])
    await mail.schedule(SATURDAY - 2 * DAY)
    await app.now("mail", unique="k")
    await app.now("mail", unique="k", replace=True, skip_days="weekend")
    await drain(app)
    assert ran == []
    go_to(app, SATURDAY + 2.1 * DAY)
    await drain(app)
    assert ran == [date(2100, 1, 4)] * 5


async def test_a_retry_and_reschedule_ignore_the_skipped_days(app):
    app.job("mail", retry=Retry(2, delay="1 day", max_delay="1 day", jitter=0))(lambda: 1 / 0)
    go_to(app, SATURDAY - DAY)
    job = await app.now("mail", skip_days="weekend")
    await drain(app)
    assert (await app.get(job)).next_run_at.date() == SATURDAY.date()
    await app.reschedule(SATURDAY + DAY, id=job)
    assert (await app.get(job)).next_run_at == SATURDAY + DAY


async def test_skipped_days_that_cannot_hold_are_refused(app):
    with pytest.raises(InvalidSchedule, match="every day of the week"):
        await app.now("mail", skip_days="mon-sun")
    with pytest.raises(InvalidSchedule, match="9999"):
        await app.schedule("9999-12-31T09:00", "mail", skip_days="9999-12-31")
    for option in ({"debounce": Debounce("k", "1 day")}, {"after": "0" * 24}):
        with pytest.raises(InvalidArguments, match="exclude each other"):
            await app.now("mail", skip_days="weekend", **option)
    assert await app.count() == 0
