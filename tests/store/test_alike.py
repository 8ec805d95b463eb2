from datetime import timedelta

import pytest
from bson import ObjectId
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from scheduler.model.clock import EPOCH
from scheduler.model.outcome import Failed, Report, Succeeded
from scheduler.store.alike import COARSENESS, find_alike
from scheduler.store.documents import read_locked
from scheduler.store.release import Completion

TOKEN = ObjectId()
MS = timedelta(milliseconds=1)


def run(start=0, length=0, outcome=None, notes=None, **fields):
    document = {"_id": ObjectId(), "lockToken": TOKEN, "createdAt": EPOCH, "nextRunAt": EPOCH}
    times = EPOCH + start * MS, EPOCH + (start + length) * MS
    report = Report(outcome or Succeeded(), *times, notes or {})
    return Completion(read_locked(document | fields), report, None)


@seed(1)
@settings(database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 120), st.integers(0, 70)), max_size=30))
def test_the_shared_times_contain_each_run_and_are_at_most_50_ms_off(times):
    runs = [run(*one) for one in times]
    groups, others = find_alike(runs)
    assert len(others) + sum(len(group.runs) for group in groups) == len(runs)
    for group in groups:
        for report in (one.report for one in group.runs):
            assert timedelta(0) <= report.started_at - group.started_at <= COARSENESS
            assert timedelta(0) <= group.finished_at - report.finished_at <= COARSENESS


@pytest.mark.parametrize(
    "difference",
    [
        {"outcome": Succeeded(0)},
        {"outcome": Succeeded(no_result="why")},
        {"outcome": Failed("no")},
        {"notes": {"logs": ["line"]}},
        {"lockToken": ObjectId()},
        {"nextRunAt": EPOCH + MS},
        {"awaited": True},
        {"key": "k"},
        {"runs": []},
        {"rev": ObjectId()},
    ],
)
def test_a_run_that_differs_in_more_than_its_times_is_written_by_itself(difference):
    plain, other = [run(), run(1, 2)], run(**difference)
    (group,), others = find_alike([plain[0], other, plain[1]])
    assert (group.runs, others) == (plain, [other])
