from datetime import timedelta

import pytest
from bson import ObjectId

from scheduler.blocking import run_blocking
from scheduler.model.clock import EPOCH
from scheduler.store import reservations
from scheduler.store.fetch import Candidate

JOBS = [Candidate(0, EPOCH, ObjectId(f"{n:024}"), name) for n, name in enumerate("aaaabbbb")]


@pytest.fixture
def reserve(store, monkeypatch):
    """Gives the places in `JOBS` that others have."""
    monkeypatch.setattr(reservations, "LIFETIME", 60)

    def reserve(worker, count, entry="", jobs=JOBS, **rooms):
        rooms = {"a": 9, "b": 9} | rooms
        taken = run_blocking(reservations.reserve(store, worker, entry, jobs, rooms, count)).theirs
        return [place for place, job in enumerate(JOBS) if job.id in taken]

    return reserve


def test_each_worker_reserves_the_first_jobs_that_are_left(reserve):
    assert reserve("$one", 3) == []
    assert reserve("two", 2) == [0, 1, 2]
    assert reserve("three", 9) == [0, 1, 2, 3, 4]
    assert reserve("four", 1) == list(range(8))


def test_a_name_gets_no_more_than_its_room(reserve):
    reserve("one", 3, a=1)
    assert reserve("two", 1) == [0, 4, 5]


def test_priority_decides_first_and_then_the_time_due(reserve):
    earlier = JOBS[6]._replace(due_at=EPOCH - timedelta(milliseconds=1))
    jobs = [*JOBS[:5], JOBS[5]._replace(rank=100), earlier, JOBS[7]._replace(rank=-100)]
    reserve("one", 1, jobs=jobs)
    assert reserve("two", 2, jobs=jobs) == [7]
    assert reserve("three", 1, jobs=jobs) == [0, 6, 7]


def test_a_workers_own_entries_do_not_hinder_it_and_one_of_the_same_name_is_replaced(reserve):
    reserve("one", 3, "x")
    assert reserve("one", 1, "y") == reserve("one", 1, "x", JOBS[7:]) == []
    assert reserve("two", 1) == [0, 7]


def test_a_reservation_lapses(reserve, monkeypatch):
    monkeypatch.setattr(reservations, "LIFETIME", -60)
    reserve("one", 3)
    assert reserve("two", 1) == []
