"""Documents that were written or edited by hand."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice

import pytest
from bson import Int64, ObjectId

from scheduler import Debounce, Retry
from scheduler.model.arguments import Payload
from scheduler.model.codec import as_bytes
from scheduler.model.outcome import Lost, Report, Succeeded
from scheduler.model.recurring import read_declaration
from scheduler.store import recurring_rules
from scheduler.store.documents import read_job, read_locked
from scheduler.store.recurring import later_runs
from scheduler.store.release import Completion, plan_for
from tests.support.waiting import drain, reaches

NOW = datetime(2026, 1, 5, 12, tzinfo=UTC)
INFINITY = float("inf")
# The driver gives these for every date outside Python's range.
FIRST, LAST = datetime.min.replace(tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, 999000, UTC)
ODD_VALUES = [
    *(INFINITY, -INFINITY, float("nan"), 1e300, Int64(2**63 - 1), -1, 0, True, None),
    *(Decimal("Infinity"), Decimal("NaN"), "", "text", "9" * 90, b"bytes", FIRST, LAST),
    *([], [[1]], [1, "a"], [1e300], [1, 2, 3, 4, 5, 6, 7], {}, {"a": {"b": INFINITY}}),
]
DATES = ("At", "start", "end", "anchor")
OPTIONAL_FIELDS = (
    *("lockedAt", "scheduledAt", "tickDueAt", "lastTickAt", "failedTickAt", "triggeredAt"),
    *("lastFinishedAt", "movedTo", "attempts", "losses", "runCount", "extra", "retired", "ending"),
)


def declaration(when, zone, **changed):
    options = {
        "times": 9,
        "skip_days": "weekend",
        "spread": "1 hour",
        "start": NOW,
        "end": "2090-01-01",
    }
    options |= {"retry": Retry(3), "timeout": 5}
    return read_declaration(when, "job", Payload({}), options | changed, zone)


def damaged_documents(schedule):
    """Each odd value in each field, and then extreme dates in several fields at once."""
    valid = recurring_rules.new_schedule(schedule, 0, NOW)
    paths = [(field,) for field in (*valid, *OPTIONAL_FIELDS)]
    paths += [(field, inner) for field in ("repeat", "retry") for inner in valid[field]]
    edits = [(path, value) for path in paths for value in ODD_VALUES]
    dates = [(path, date) for path in paths if path[-1].endswith(DATES) for date in (FIRST, LAST)]
    rng = random.Random(1)
    for some in [[edit] for edit in edits] + [rng.sample(dates, 4) for _ in range(300)]:
        document = valid | {
            "_id": ObjectId(),
            "repeat": dict(valid["repeat"]),
            "retry": dict(valid["retry"]),
        }
        for (field, *inner), value in some:
            (document[field] if inner else document)[inner[0] if inner else field] = value
        yield document


@pytest.mark.parametrize(
    ("when", "zone"), [("1 day", "Pacific/Kiritimati"), ("0 23 * * *", "America/Adak")]
)
def test_no_value_in_a_schedules_document_makes_a_reader_raise(when, zone):
    schedule = declaration(when, zone)
    again = [declaration(when, zone, times=5), declaration("2 hours", zone)]
    for document in damaged_documents(schedule):
        assert read_job(document).id == str(document["_id"])
        job = read_locked(document)
        for outcome in (Succeeded(), Lost("Its worker died.")):
            plan = plan_for(Completion(job, Report(outcome, NOW, NOW), None), NOW)
            assert plan.change.fields["state"] != "running"
        assert all(run >= NOW for run in islice(later_runs(document, NOW), 2))
        for other in again:
            if change := recurring_rules.redeclare(document, other, 0, NOW, in_code=True):
                assert as_bytes(change.fields)


@pytest.mark.parametrize("value", [INFINITY, float("nan"), Decimal("Infinity"), {}])
async def test_a_schedule_with_an_unreadable_count_is_rescued_and_fails_with_the_cause(
    app, db, value
):
    app.job("work")(lambda: None)
    broken, other = await app.every("1 hour", "work", times=3), await app.now("work")
    past = app.clock.now() - timedelta(hours=1)
    lock = {"state": "running", "lockToken": ObjectId(), "lockedAt": past, "lockExpiresAt": past}
    db.jobs.update_many({}, {"$set": lock | {"nextRunAt": past}})
    db.jobs.update_one({"type": "single"}, {"$set": {"repeat.times": value}})
    async with app.worker():
        await reaches(app, other, "succeeded")
        await reaches(app, broken, "failed")
    assert "schedule cannot be read" in (await app.get(broken.id)).error


@pytest.mark.parametrize("field", ["inCode", "state", "lastTickAt"])
async def test_a_damaged_schedule_does_not_keep_a_worker_from_starting(make_app, db, field):
    old, new = make_app(), make_app()
    old.job("report", every="1 hour")(lambda: None)
    new.job("report", every="1 hour", times=3)(lambda: None)
    await drain(old)
    db.jobs.update_one({}, {"$set": {field: {"by": "hand"}}})
    await drain(new)
    assert db.jobs.find_one()["repeat"]["times"] == 3


@pytest.mark.parametrize("field", ["calledAt", "burstAt", "nextRunAt"])
async def test_a_debounced_call_repairs_a_time_of_the_wrong_type(app, db, field):
    debounce = Debounce("key", 60, max_wait=600, leading=True)
    first = await app.now("work", debounce=debounce)
    db.jobs.update_one({}, {"$set": {field: "today"}})
    assert (await app.now("work", debounce=debounce)).id == first.id
    assert isinstance(db.jobs.find_one()[field], datetime)
