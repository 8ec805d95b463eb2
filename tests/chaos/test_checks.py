"""Each check fails on a history that breaks its promise."""

from dataclasses import replace

import pytest

from scheduler import Job, State, Step
from tests.chaos import checks
from tests.chaos.trace import Accepted, Call, Edited, Fault, History, Run, Sent

JOB = Job(id="job", name="on_loop", state=State.SUCCEEDED, result="second")
FIRST = Run("first", "job", "on_loop", pid=1, locked=10, start=10, end=11, how="returned")
SECOND = replace(FIRST, nonce="second", pid=2, locked=16, start=16, end=17, stored=17)
KILL = Fault("SIGKILL", 11, 11.1, pid=1)
BLOCK = Fault("write block", 10.5, 12)


def broken(first=FIRST, second=SECOND, job=JOB, fault=KILL, **more):
    history = History(
        [first, second], {job.id: job}, [Accepted(JOB.id, JOB.name, 10)], [fault], **more
    )
    return {getattr(checks, name) for name in checks.breaches(history)}


def test_a_second_run_after_its_workers_death_breaks_nothing():
    assert broken(exits={1: -9}) == set()


@pytest.mark.parametrize("job", [replace(JOB, state=State.RUNNING), replace(JOB, id="other")])
def test_an_unfinished_or_missing_job_is_found(job):
    assert checks.each_accepted_job_ended in broken(job=job)


@pytest.mark.parametrize(
    "change",
    [
        {"fault": replace(KILL, pid=3)},
        {"fault": replace(KILL, begin=8, end=9)},
        {"fault": replace(KILL, begin=18, end=19)},
        {"first": replace(FIRST, stored=11)},
        {"second": replace(SECOND, attempt=2)},
        {"fault": Fault("step-down", 10, 11), "second": replace(SECOND, locked=12, start=12)},
        {"fault": Fault("slow writes", 10, 16)},
    ],
    ids=["other worker", "before", "after", "stored", "attempt used", "lock not run out", "slow"],
)
def test_a_fault_that_did_not_cost_the_lock_explains_no_extra_run(change):
    assert checks.each_extra_run_traces_to_a_fault in broken(**change)


@pytest.mark.parametrize(
    ("data", "ran", "found"),
    [
        ({"version": 2, "note": "x"}, 2, False),
        ({"version": 2}, 2, True),
        ({"version": 1, "note": "x"}, 1, True),
        ({"version": 2, "note": "x"}, 1, True),
    ],
)
def test_an_edit_that_was_undone_or_had_no_run_is_found(data, ran, found):
    runs = [replace(run, data={"version": ran}) for run in (FIRST, SECOND)]
    breaches = broken(*runs, replace(JOB, data=data), edited=[Edited(JOB.id, 2, updated=True)])
    assert (checks.each_edit_won in breaches) == found


def probed(begin, end):
    """The probe's writes, to a server that takes them from `begin` to `end`."""
    return [(n / 5, n / 5 + 0.01) for n in range(begin * 5, end * 5)]


def test_a_returned_handler_may_run_again_only_if_its_outcome_could_not_be_stored():
    assert broken(fault=BLOCK, writes=probed(12, 20)) == {checks.no_returned_handler_ran_again}
    assert broken(fault=replace(BLOCK, end=15), writes=probed(0, 10) + probed(15, 20)) == set()
    assert broken(fault=KILL, writes=probed(0, 20)) == set()


def test_the_released_code_is_excused_only_for_outcomes_that_mongodb_refused():
    writes, found = probed(12, 20), {checks.no_returned_handler_ran_again}
    assert broken(fault=BLOCK, writes=writes, released={1}) == set()
    assert broken(fault=BLOCK, writes=writes, released={2}) == found
    assert broken(fault=replace(BLOCK, kind="step-down"), writes=writes, released={1}) == found


def test_only_the_released_code_may_drop_a_checkpoint():
    snoozes = replace(FIRST, how="snoozed"), replace(SECOND, how="snoozed", locked=12, start=12)
    assert broken(*snoozes, fault=BLOCK, released={1}) == set()
    assert broken(*snoozes, fault=BLOCK) == {checks.each_extra_run_traces_to_a_fault}


def stands_still(starts, faults=(), name="on_loop", stored_after=0):
    """For jobs that were all due at 0."""
    runs = [
        Run(f"{n}", f"{n}", name, 1, start, start, end=start, stored=start + stored_after)
        for n, start in enumerate(starts)
    ]
    accepted = [Accepted(run.job, name, 0) for run in runs]
    return bool(list(checks.work_never_stood_still(History(runs, {}, accepted, list(faults)))))


def test_work_may_be_slow_but_not_stand_still():
    assert not stands_still([8, 16, 24])
    assert stands_still([12])
    assert stands_still([1, 13], [Fault("slow writes", 1, 13)])
    assert stands_still([1], stored_after=12)


def test_work_may_wait_for_a_silent_server_a_dead_workers_locks_and_a_pause():
    outage = Fault("unplanned stall", 3, 12)
    assert not stands_still([13], [outage])
    assert stands_still([23], [outage])
    assert not stands_still([13], [Fault("SIGKILL", 6, 6.1, pid=2)])
    assert not stands_still([13], name="paused")


def test_a_hung_thread_ends_its_process_but_not_its_command_or_a_healthy_run():
    hang = Fault("hung thread", 10, 15, pid=1)
    hung = replace(FIRST, name="hanging", end=None, how=None)
    retry = replace(SECOND, attempt=2)
    assert broken(hung, retry, fault=hang, exits={1: None}, last_seen={1: 15}) == set()
    assert broken(hung, retry, fault=hang, exits={1: 0}, last_seen={1: 15}) == {
        checks.workers_exited_only_when_told
    }
    assert broken(hung, retry, fault=hang, last_seen={1: 20}) == {
        checks.no_runs_overlapped_unless_one_was_frozen
    }
    assert broken(fault=hang) == {checks.each_extra_run_traces_to_a_fault}


def test_only_a_freeze_of_the_earlier_run_excuses_an_overlap():
    late, freeze = replace(FIRST, end=18), Fault("SIGSTOP", 10.5, 18, pid=1)
    assert broken(late, fault=freeze) == set()
    for fault in (replace(freeze, kind="SIGTERM"), replace(freeze, pid=2)):
        assert checks.no_runs_overlapped_unless_one_was_frozen in broken(late, fault=fault)


@pytest.mark.parametrize("first", [{"tick": "1", "stored": 11}, {"tick": "2"}])
def test_a_tick_that_comes_back_is_found(first):
    assert checks.no_tick_ran_twice in broken(replace(FIRST, **first), replace(SECOND, tick="1"))


def test_a_lock_that_arrives_after_a_whole_other_run_repeats_no_tick():
    first, late = replace(FIRST, tick="1", stored=11), replace(SECOND, tick="2", locked=9)
    assert checks.no_tick_ran_twice not in broken(first, late)


def test_a_schedule_that_stopped_is_found():
    assert broken(job=replace(JOB, every="1s"), calm=20) == {
        checks.each_schedule_outlived_the_faults
    }


def test_a_stale_holders_result_is_found():
    assert broken(job=replace(JOB, result="first")) == {
        checks.the_last_lock_holders_outcome_is_stored
    }


@pytest.mark.parametrize("code", [1, None], ids=["with its command", "replaced by its command"])
def test_a_crashed_worker_is_found(code):
    assert broken(exits={2: code}, last_seen={2: 17}) == {checks.workers_exited_only_when_told}


def test_only_the_released_code_may_fail_as_it_starts():
    assert broken(exits={3: 1}, released={3}) == set()
    for change in ({"exits": {3: 1}}, {"exits": {2: 1}, "released": {2}}):
        assert broken(**change) == {checks.workers_exited_only_when_told}


def breaches_of(name, spans, faults=(), **fields):
    """Of jobs that were added in the order given, and each ran once in its span."""
    runs = [
        Run(f"{n:03}", f"{n:03}", name, pid=n, locked=start, start=start, end=end, how="returned")
        for n, (start, end) in enumerate(spans)
    ]
    job = replace(JOB, name=name, created_at=0)
    jobs = {run.job: replace(job, id=run.job, result=run.nonce) for run in runs}
    jobs["001"] = replace(jobs["001"], **fields)
    history = History(runs, jobs, faults=list(faults), calm=5)
    return {getattr(checks, name) for name in checks.breaches(history)}


def test_breaches_of_limits_order_rates_parents_and_pauses_are_found():
    beside, freeze = [(1, 3), (2, 4)], Fault("SIGSTOP", 1.5, 3, pid=0)
    assert breaches_of("keyed", beside) == {checks.limits_held_unless_a_run_was_frozen}
    assert breaches_of("keyed", beside, [freeze]) == breaches_of("capped", beside) == set()
    assert breaches_of("keyed", [(3, 4), (1, 2)]) == {checks.each_key_ran_in_order}
    assert breaches_of("rated", [(n / 40, 9) for n in range(31)]) == {checks.the_rate_held}
    assert breaches_of("rated", [(n / 29, 9) for n in range(31)]) == set()
    early = {checks.children_ran_after_their_parents}
    assert breaches_of("child", beside, parents=("000",)) == early
    assert breaches_of("paused", beside) == {checks.nothing_ran_while_paused}


ORDER = replace(JOB, name="order_on_loop", data={"payer": 0, "payee": 1, "cents": 5})
RECORD = Step("step", "step", None, None, None, None)


def workflow_breaches(first=(), second=(), *, parcels=(0, 1), steps=None, ledger=None, **more):
    """Of an order with these calls in its two runs. The first is killed, unless it is suspended."""
    first, second = ([Call(*call) for call in calls] for calls in (first, second))
    runs = [
        replace(run, name=ORDER.name, calls=calls)
        for run, calls in ((FIRST, first), (SECOND, second))
    ]
    runs[0].how = "halted"
    for run in runs:
        if run.calls and run.calls[-1].event == "suspended":
            run.how = "suspended"
    jobs = {"job": more.pop("order", ORDER)}
    for n, key in enumerate(parcels):
        runs.append(Run(f"{n}", f"{n}", "parcel", 2, locked=12, start=12, end=13, how="returned"))
        data = {"order": "job", "key": key}
        jobs[f"{n}"] = replace(JOB, id=f"{n}", name="parcel", data=data, result=f"{n}")
    cents, entries = ledger or (5, ["job pay"])
    history = History(
        runs,
        jobs,
        steps={"job": dict.fromkeys(("pay", "book", "parcels"), RECORD) | (steps or {})},
        accounts=[
            {"_id": n, "cents": c, "entries": entries} for n, c in enumerate((-cents, cents))
        ],
        **{"faults": [KILL], **more},
    )
    return set(checks.breaches(history))


def test_a_step_may_run_again_only_if_it_was_not_recorded():
    began, again = ("began", "charge", 10.1), ("began", "charge", 16.1)
    got, found = ("got", "charge", 10.2, "a"), {"no_recorded_step_ran_again"}
    assert workflow_breaches([began], [again, ("got", "charge", 16.2, "b")]) == set()
    assert workflow_breaches([began, got], [("got", "charge", 16.2, "a")]) == set()
    assert workflow_breaches([began, got], [again]) == found
    assert workflow_breaches([began, got], [("got", "charge", 16.2, "b")]) == found


@pytest.mark.parametrize(
    "call",
    [("got", "signal 1", 16, 0), ("got", "signal 1", 16, 2), ("got", "spare signal", 16, 2)],
    ids=["used twice", "skipped", "stored twice"],
)
def test_a_wait_that_got_the_wrong_signal_is_found(call):
    assert workflow_breaches(second=[("got", "signal 1", 16, 1)]) == set()
    assert workflow_breaches(second=[call]) == {"each_signal_ended_one_wait"}


def test_a_wait_that_missed_a_stored_signal_is_found():
    waits = [("suspended", "signal 1", 11)]
    assert workflow_breaches(waits, signals=[Sent("job", 1, 9, 10.5)]) == set()
    assert workflow_breaches(waits, signals=[Sent("job", 1, 9, 9.5)]) == {
        "each_signal_ended_one_wait"
    }


def test_a_job_that_waits_for_ever_is_found():
    stranded = replace(ORDER, state=State.WAITING)
    assert workflow_breaches(order=stranded) == {"no_waiting_job_was_stranded"}


@pytest.mark.parametrize(("sent", "late"), [(12, True), (25, False)])
def test_a_job_that_goes_on_long_after_its_wait_is_found(sent, late):
    waits = replace(FIRST, how="suspended", calls=[Call("suspended", "signal 0", 11)])
    woken = replace(SECOND, locked=30, start=30, end=31, stored=31)
    found = broken(waits, woken, signals=[Sent("job", 0, sent, sent)])
    assert found == ({checks.work_never_stood_still} if late else set())


def test_a_run_that_stops_at_the_same_wait_again_needs_a_fault():
    sleeps, extra = [("suspended", "sleep", 11, 15)], "each_extra_run_traces_to_a_fault"
    assert extra not in workflow_breaches(sleeps, [("suspended", "signal 0", 17)], faults=[])
    assert extra not in workflow_breaches(sleeps, sleeps)
    assert extra in workflow_breaches(sleeps, sleeps, faults=[])


def test_another_workers_death_explains_only_a_transaction_that_waited_a_lock_lifetime():
    faults = [replace(KILL, begin=5, end=5.1, pid=3)]
    assert workflow_breaches([("reached", "pay", 5.5)], faults=faults) == set()
    for call in (("reached", "pay", 10), ("reached", "charge", 5.5)):
        assert workflow_breaches([call], faults=faults) == {"each_extra_run_traces_to_a_fault"}


def test_a_sleep_or_a_join_that_ended_early_is_found():
    woke, found = [("got", "sleep", 16), ("got", "join", 16)], {"no_wait_ended_early"}
    assert workflow_breaches([("suspended", "sleep", 11, 15)], woke) == set()
    assert workflow_breaches([("suspended", "sleep", 11, 20)], woke) == found
    assert workflow_breaches([("got", "join", 10.5)]) == found


@pytest.mark.parametrize("parcels", [(), (0,), (0, 1, 0, 1)])
def test_missing_and_doubled_jobs_of_a_step_are_found(parcels):
    assert workflow_breaches(parcels=parcels) == {"jobs_added_in_a_step_exist_once"}


def test_a_transfer_that_is_lost_doubled_or_wrong_by_a_cent_is_found():
    found, declined = {"each_transfer_was_applied_once"}, {"book": replace(RECORD, error="No")}
    for ledger in ((0, []), (10, ["job pay"] * 2), (4, ["job pay"]), (5, ["job pay", "other pay"])):
        assert workflow_breaches(ledger=ledger) == found
    refund, refunded = {"refund": RECORD}, (0, ["job pay", "job refund"])
    assert workflow_breaches(steps=declined | refund, ledger=refunded) == set()
    assert workflow_breaches(steps=refund, ledger=refunded) == found
    assert workflow_breaches(steps=declined) == found
