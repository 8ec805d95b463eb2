"""The promises. Each check reads a `History` and yields its breaches. Add new ones to `CHECKS`."""

from itertools import combinations, pairwise

from scheduler.worker.service.service import LOCK_LOST
from tests.chaos.trace import LOCK_LIFETIME
from tests.chaos.workloads import LIMITS, MIX, RATE

_FREEZES = ("SIGSTOP", "unplanned stall")
_EXITS = {"SIGKILL": -9, "SIGTERM": 0}
_MAX_LOSSES = 5
# A holder that cannot renew stops at 80% of the lifetime, counted from just before its lock.
_EARLIEST_LOSS = 0.75 * LOCK_LIFETIME


def each_accepted_job_ended(history):
    for job_id in history.accepted:
        job = history.jobs.get(job_id)
        if job is None:
            yield f"{job_id} is gone"
        elif job.state != MIX[job.name].ends(job.data) and not _doomed(job):
            yield f"{job_id} ({job.name}) is {job.state}: {job.error}"


def no_runs_overlapped_unless_one_was_frozen(history):
    for first, second in overlaps(history):
        if not any(
            fault.kind in _FREEZES
            and fault.pid == first.pid
            and fault.during(first.locked, second.locked)
            for fault in history.faults
        ):
            yield f"{first} overlaps {second}"


def each_extra_run_traces_to_a_fault(history):
    for earlier, later, fault in extra_runs(history):
        if fault is None:
            yield f"no fault explains why {later} followed {earlier}"


def no_tick_ran_twice(history):
    """Once a tick's success is stored, or a later tick has begun, it never starts again."""
    for runs in history.by_job.values():
        for earlier, later in pairwise(runs):
            if later.tick and (
                later.tick < earlier.tick
                or (later.tick == earlier.tick and earlier.stored and earlier.how == "returned")
            ):
                yield f"{later} repeats a tick after {earlier}"


def each_schedule_outlived_the_faults(history):
    for job in history.jobs.values():
        runs = history.by_job.get(job.id, ())
        if job.every and not any(run.stored and run.start > history.calm for run in runs):
            yield f"{job.key} did not run after the last fault"


def the_last_lock_holders_outcome_is_stored(history):
    for (job_id, tick), (*earlier, last) in history.by_tick.items():
        job = history.jobs.get(job_id)
        for run in earlier:
            if run.stored and run.how == "returned":
                yield f"{run} was stored as a success, though the last holder is {last}"
        if job and not tick and job.state.ended and not _lost_too_often(job):
            outcome = job.result if job.state == "succeeded" else job.error
            if last.nonce not in str(outcome) or last.how == "stopped":
                yield f"{job_id} holds {outcome!r}, though the last holder is {last}"
    for job in history.jobs.values():
        if job.state == "succeeded" and job.id not in history.by_job:
            yield f"{job.id} succeeded with no run"


def workers_exited_only_when_told(history):
    told = {fault.pid: _EXITS[fault.kind] for fault in history.faults if fault.kind in _EXITS}
    for pid, code in history.exits.items():
        # A worker ends itself when a handler is too slow to stop for a lock that it cannot renew.
        cut_off = code == LOCK_LOST and any(
            fault.pid in (pid, None)
            and fault.during(history.last_seen[pid] - LOCK_LIFETIME, history.last_seen[pid])
            for fault in history.faults
        )
        if told.get(pid) != code and not cut_off:
            yield f"worker {pid} exited with {code}"


def limits_held_unless_a_run_was_frozen(history):
    for (name, _), runs in history.grouped(lambda run: (run.name, run.data.get("key"))).items():
        if name in LIMITS:
            active = []
            for run in sorted(runs, key=lambda run: run.start):
                active = [one for one in active if history.end_of(one) > run.start] + [run]
                if sum(not _frozen(history, one) for one in active) > LIMITS[name].n:
                    yield f"{run} started beside {active[:-1]}"


def each_key_ran_in_order(history):
    for runs in history.grouped(lambda run: (run.name, run.data.get("key"))).values():
        # From its second lost lock on, a job is put off, and so loses its place.
        kept = [run for run in runs if run.name == "keyed" and _losses(history.jobs[run.job]) < 2]
        kept = sorted((run for run in kept if not _frozen(history, run)), key=lambda r: r.start)
        for earlier, later in pairwise(kept):
            if _place(history, later) < _place(history, earlier):
                yield f"{earlier} went ahead of {later}"


def the_rate_held(history):
    rated = (run for run in history.runs if run.name == "rated")
    starts = sorted(run.start for run in rated if not _frozen(history, run))
    for first, last in zip(starts, starts[RATE.n :], strict=False):
        if last - first <= RATE.period.total_seconds():
            yield f"{RATE.n + 1} starts within {last - first:.3f} s from {first}"


def children_ran_after_their_parents(history):
    for run in history.runs:
        for parent in history.jobs[run.job].parents if run.job in history.jobs else ():
            ends = (one.end for one in history.by_job.get(parent, ()) if one.how == "returned")
            if not any(end < run.start for end in ends):
                yield f"{run} did not wait for {parent}"


def nothing_ran_while_paused(history):
    yield from (
        str(run) for run in history.runs if run.name == "paused" and run.start < history.calm
    )


CHECKS = [
    each_accepted_job_ended,
    no_runs_overlapped_unless_one_was_frozen,
    each_extra_run_traces_to_a_fault,
    no_tick_ran_twice,
    each_schedule_outlived_the_faults,
    the_last_lock_holders_outcome_is_stored,
    workers_exited_only_when_told,
    limits_held_unless_a_run_was_frozen,
    each_key_ran_in_order,
    the_rate_held,
    children_ran_after_their_parents,
    nothing_ran_while_paused,
]


def breaches(history):
    return {check.__name__: found for check in CHECKS if (found := list(check(history)))}


def overlaps(history):
    for runs in history.by_job.values():
        for first, second in combinations(runs, 2):
            if second.start < history.end_of(first) and first.start < history.end_of(second):
                yield first, second


def extra_runs(history):
    """Each run that no retry or snooze asked for, the run before it, and the fault to blame."""
    for runs in history.by_tick.values():
        for earlier, later in pairwise(runs):
            # After a snooze whose write was lost, the next run snoozes again.
            woke = earlier.how == "snoozed" and later.how != "snoozed"
            retried = earlier.how == "raised" and later.attempt == earlier.attempt + 1
            if not retried and not (woke and later.attempt == earlier.attempt):
                causes = (fault for fault in history.faults if _explains(fault, earlier, later))
                yield earlier, later, next(causes, None)


def _explains(fault, earlier, later):
    """Whether this fault hit the earlier run while it held the lock with its outcome unwritten."""
    if earlier.stored or later.attempt != earlier.attempt:
        return False
    let_go = earlier.end if earlier.how == "stopped" else later.locked
    if not fault.during(earlier.locked, min(let_go, later.locked)):
        return False
    if fault.pid is not None:
        return fault.pid == earlier.pid
    # The database can cost a lock only by keeping it from being renewed until it ran out.
    return let_go - earlier.locked >= _EARLIEST_LOSS and fault.during(
        let_go - LOCK_LIFETIME if earlier.how == "stopped" else earlier.locked,
        (earlier.end or let_go) + LOCK_LIFETIME,
    )


def _lost_too_often(job):
    return job.state == "failed" and _losses(job) >= _MAX_LOSSES


def _doomed(job):
    """By its own lost locks or an ancestor's."""
    return job.state == "failed" and f"lost its lock {_MAX_LOSSES} times" in job.error


def _losses(job):
    return sum(run.outcome == "lost" for run in job.runs)


def _frozen(history, run):
    return any(
        fault.kind in _FREEZES
        and fault.pid == run.pid
        and fault.during(run.locked, history.end_of(run))
        for fault in history.faults
    )


def _place(history, run):
    return history.jobs[run.job].created_at, run.job
