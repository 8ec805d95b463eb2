"""Drives the store's transitions in any order, and compares each job with its model."""

from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.store.machines.base import EDITS, OUTCOMES, StillClock
from tests.store.machines.debounce import DebounceMachine
from tests.store.machines.dependencies import DependencyMachine
from tests.store.machines.limits import LimitMachine
from tests.store.machines.replace import ReplaceMachine
from tests.store.machines.schedules import ScheduleMachine

MAX_SEEDS = 12


@pytest.fixture
def app(make_app):
    return make_app(clock=StillClock())


@pytest.fixture
def search(app, store, db):
    """Runs a machine. A search is worth only what it reaches, so it must reach `transitions`.

    A seed does not fix the search: Hypothesis also draws constants from the modules that happen to
    be loaded. So it goes on with further seeds until it has reached them all.
    """

    def run(machine, examples, transitions):
        seen = Counter()
        how = settings(
            max_examples=examples,
            stateful_step_count=30,
            database=None,
            deadline=None,
            phases=[Phase.generate],  # Shrinking against a real server takes many minutes.
            suppress_health_check=list(HealthCheck),
        )
        for number in range(MAX_SEEDS):
            factory = seed(number)(lambda: machine(app, store, db.jobs, seen))
            run_state_machine_as_test(factory, settings=how)
            if not (missed := [one for one in transitions if not seen[one]]):
                break
        assert missed == []

    return run


def test_any_order_of_single_and_batched_writes_leaves_what_the_model_says(search):
    transitions = [
        *OUTCOMES,
        *EDITS,
        *(f"update of a {state} job" for state in ("queued", "running", "failed")),
        "last loss",
        "late rescue",
        "edited during its run",
        "repeated write",
        "stale write to a queued job",
        "stale write to a running job",
        "lock of some jobs of a batch",
        *(f"shared update: {outcome}" for outcome in OUTCOMES),
        "plain write",
        "plain write: some locks are lost",
        "plain write: edited job",
        "shared update: edited job",
        "shared update: repeated write",
        "shared update: stale write to a queued job",
        "shared update: stale write to a running job",
    ]
    search(ScheduleMachine, 40, transitions)


def test_a_place_has_one_job_and_a_blocked_job_is_never_forgotten(search):
    transitions = [
        "ticket for a taken place",
        "ticket for a blocked job",
        "ticket for a job that is not due",
        "ticket from before an edit",
        "too late to block",
        "unblocked by a deploy",
        "still blocked after a deploy",
        *(f"{edit} of a blocked job" for edit in ("cancel", "remove", "disable", "reschedule")),
        *(f"place freed: {outcome}" for outcome in (*OUTCOMES, "lost")),
        "place freed: job is cancelled",
        "place freed: job is gone",
        "shared update: freed a place",
    ]
    search(LimitMachine, 20, transitions)


def test_children_follow_their_parents_however_late_they_are_resolved(search):
    transitions = [
        *(f"new child is {state}" for state in ("waiting", "queued", "failed")),
        "child of a removed job refused",
        "child queued by the shortcut",
        "child waiting -> queued: parent is succeeded",
        "child waiting -> queued: parent is gone",
        "child waiting -> failed: parent is failed",
        "child waiting -> failed: parent is cancelled",
        "child waiting -> failed: parent is gone",
        "child waiting -> failed: by a grandparent",
        "child waiting -> queued: parent is failed",
        "child waiting -> queued: run_if ended",
        "child waiting -> queued: run_if failed",
        "child waiting -> cancelled: run_if failed",
        "child failed -> waiting: parent is queued",
        "child failed -> waiting: by a grandparent",
    ]
    search(DependencyMachine, 30, transitions)


def test_a_debounced_call_is_served_by_one_job_whatever_its_state(search):
    transitions = [
        "call for a queued job",
        "call for a running job",
        "call between attempts",
        "call replaces a cancel or removal",
        "call cut short by max_wait",
        "call for an overdue job",
        *(f"call after a {state} job" for state in ("succeeded", "failed", "cancelled", "gone")),
        "leading call runs",
        "leading call waits",
        "one more run after a call",
        "retry refused: key is taken",
    ]
    search(DebounceMachine, 20, transitions)


def test_a_replacing_call_gets_its_run_whatever_the_state_of_its_job(search):
    states = ("queued", "running", "succeeded", "failed", "cancelled")
    transitions = [
        *(f"replaced a {state} job" for state in states),
        *(f"one more run after: {outcome}" for outcome in OUTCOMES),
        "replaced a cancel or removal",
        "update of a running job",
    ]
    search(ReplaceMachine, 10, transitions)
