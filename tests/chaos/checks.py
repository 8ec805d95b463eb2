"""The promises. Each check reads a `History` and yields its breaches. Add new ones to `CHECKS`."""

import math
from itertools import combinations, pairwise, zip_longest

from scheduler.worker.service.service import LOCK_LOST
from tests.chaos import workflow_checks
from tests.chaos.trace import FREEZES, LOCK_LIFETIME, SLOWNESS, STALL, STANDSTILL
from tests.chaos.workloads import LIMITS, MIX, RATE, READY

# None is for a command that goes on, with a new process for its handlers.
_EXITS = {"SIGKILL": (-9, None), "SIGTERM": (0,)}
# The released code takes these errors for final ones.
_REFUSALS = ("write block", "failed operations", "overload")
_TRANSFERS = ("pay", "refund")
_MAX_LOSSES = 5
# A holder that cannot renew stops at 80% of the lifetime, counted from just before its lock.
_EARLIEST_LOSS = 0.75 * LOCK_LIFETIME
# The probe's writes that prove that a worker had time to write. They take a second or more.
_ENOUGH_WRITES = 5


def each_accepted_job_ended(history):
    for job_id, *_ in history.accepted:
        job = history.jobs.get(job_id)
        if job is None:
            yield f"{job_id} is gone"
        elif job.state != MIX[job.name].ends(job.data) and not _doomed(job):
            yield f"{job_id} ({job.name}) is {job.state}: {job.error}"


def no_runs_overlapped_unless_one_was_frozen(history):
    for first, second in overlaps(history):
        if not any(
            fault.kind in FREEZES
            and fault.pid == first.pid
            and fault.during(first.locked, second.locked)
            for fault in history.faults
        ):
            yield f"{first} overlaps {second}"


def each_extra_run_traces_to_a_fault(history):
    for earlier, later, fault in extra_runs(history):
        if fault is None:
            yield f"no fault explains why {later} followed {earlier}"


def no_returned_handler_ran_again(history):
    """If its worker lived, and MongoDB took writes before its lock expired."""
    for runs in history.by_tick.values():
        for earlier, later in pairwise(runs):
            if earlier.how == "returned" and not _dropped_by_released_code(history, earlier):
                lived = not any(
                    fault.pid == earlier.pid
                    and fault.kind != "hung thread"
                    and fault.during(earlier.locked, later.locked)
                    for fault in history.faults
                )
                expiry = _earliest_expiry(earlier)
                writes = sum(earlier.end < sent and done < expiry for sent, done in history.writes)
                if lived and writes >= _ENOUGH_WRITES:
                    yield f"{later} repeats {earlier}, whose outcome could have been stored"


def work_never_stood_still(history):
    """While the server answers, each name with a due job starts one, and outcomes are stored."""
    for name, begin, end in _waits(history):
        if (seconds := _longest_calm(history, begin, end)) > STANDSTILL:
            yield f"no {name} job started from {begin:.1f}, though one was due for {seconds:.1f} s"
    for run in history.runs:
        if run.stored and _longest_calm(history, run.end, run.stored) > STANDSTILL:
            yield f"the outcome of {run} waited for {run.stored - run.end:.1f} s"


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
            holds = last.nonce in str(outcome) or _dropped_by_released_code(history, last)
            if not holds or last.how == "stopped":
                yield f"{job_id} holds {outcome!r}, though the last holder is {last}"
    for job in history.jobs.values():
        if job.state == "succeeded" and job.id not in history.by_job:
            yield f"{job.id} succeeded with no run"


def workers_exited_only_when_told(history):
    # A hanging job that loses its lock hangs a second process, so look at the runs.
    told = {run.pid: (None,) for run in history.runs if _hung(run)}
    told |= {fault.pid: _EXITS[fault.kind] for fault in history.faults if fault.kind in _EXITS}
    for pid, code in history.exits.items():
        # A worker ends itself when a handler is too slow to stop for a lock that it cannot renew.
        cut_off = code in (LOCK_LOST, None) and any(
            fault.pid in (pid, None)
            and fault.kind in FREEZES
            and fault.during(history.last_seen[pid] - LOCK_LIFETIME, history.last_seen[pid])
            for fault in history.faults
        )
        # The released code gives up if MongoDB refuses a write while it starts.
        refused = code == 1 and pid in history.released and not _ran_anything(history, pid)
        if code not in told.get(pid, ()) and not cut_off and not refused:
            yield f"worker {pid} ended, and its command's exit code is {code}"


def limits_held_unless_a_run_was_frozen(history):
    for (name, _), runs in history.grouped(lambda run: (run.name, run.data.get("key"))).items():
        if name in LIMITS:
            active = []
            for run in sorted(runs, key=lambda run: run.start):
                active = [one for one in active if history.end_of(one) > run.start] + [run]
                if sum(not history.frozen(one) for one in active) > LIMITS[name].n:
                    yield f"{run} started beside {active[:-1]}"


def each_key_ran_in_order(history):
    for runs in history.grouped(lambda run: (run.name, run.data.get("key"))).values():
        # From its second lost lock on, a job is put off, and so loses its place.
        kept = [run for run in runs if run.name == "keyed" and _losses(history.jobs[run.job]) < 2]
        kept = sorted((run for run in kept if not history.frozen(run)), key=lambda r: r.start)
        for earlier, later in pairwise(kept):
            if _place(history, later) < _place(history, earlier):
                yield f"{earlier} went ahead of {later}"


def the_rate_held(history):
    rated = (run for run in history.runs if run.name == "rated")
    starts = sorted(run.start for run in rated if not history.frozen(run))
    for first, last in zip(starts, starts[RATE.n :], strict=False):
        if last - first <= RATE.period.total_seconds():
            yield f"{RATE.n + 1} starts within {last - first:.3f} s from {first}"


def children_ran_after_their_parents(history):
    for run in history.runs:
        for parent in history.jobs[run.job].parents if run.job in history.jobs else ():
            ends = (one.end for one in history.by_job.get(parent, ()) if one.how == "returned")
            if not any(end < run.start for end in ends):
                yield f"{run} did not wait for {parent}"


def each_edit_won(history):
    """A replacement has its run, and no outcome undoes it or an update."""
    for job_id, version, updated in history.edited:
        job, runs = history.jobs[job_id], history.by_job.get(job_id, ())
        ran = [run.data["version"] for run in runs if run.how == "returned"]
        if job.data["version"] < version or (updated and "note" not in job.data):
            yield f"{job_id} holds {job.data}, after version {version} and {updated=}"
        if job.data["version"] not in ran[-1:] and not _doomed(job):
            yield f"{job_id} holds {job.data}, and ran with the versions {ran}"


def nothing_ran_while_paused(history):
    yield from (
        str(run) for run in history.runs if run.name == "paused" and run.start < history.calm
    )


CHECKS = [
    each_accepted_job_ended,
    no_runs_overlapped_unless_one_was_frozen,
    each_extra_run_traces_to_a_fault,
    no_returned_handler_ran_again,
    work_never_stood_still,
    no_tick_ran_twice,
    each_schedule_outlived_the_faults,
    the_last_lock_holders_outcome_is_stored,
    workers_exited_only_when_told,
    limits_held_unless_a_run_was_frozen,
    each_key_ran_in_order,
    the_rate_held,
    children_ran_after_their_parents,
    each_edit_won,
    nothing_ran_while_paused,
    *workflow_checks.CHECKS,
]


def breaches(history):
    return {check.__name__: found for check in CHECKS if (found := list(check(history)))}


def overlaps(history):
    for runs in history.by_job.values():
        for first, second in combinations(runs, 2):
            if second.start < history.end_of(first) and first.start < history.end_of(second):
                yield first, second


def extra_runs(history):
    """Each run that no retry, snooze or wait asked for, the run before, and the fault to blame."""
    for runs in history.by_tick.values():
        for earlier, later in pairwise(runs):
            # After a snooze whose checkpoint was lost, the next run snoozes again.
            woke = earlier.how == "snoozed" and (
                later.how != "snoozed" or _dropped_by_released_code(history, earlier)
            )
            if wait := earlier.wait:
                # A run that stops at the same wait was not needed, unless it tried a transfer.
                woke = not later.wait or later.wait.name != wait.name or wait.name in _TRANSFERS
            failed = earlier.how == "raised" or _hung(earlier)
            retried = failed and later.attempt == earlier.attempt + 1
            if not retried and not (woke and later.attempt == earlier.attempt):
                causes = [one for one in history.faults if _explains(history, one, earlier, later)]
                # A fault of the run's own process is the likeliest cause, and slowness the least.
                causes.sort(key=lambda one: (one.pid is None, one.kind in SLOWNESS))
                yield earlier, later, next(iter(causes), None)


def _explains(history, fault, earlier, later):
    """Whether this fault hit the earlier run while it held the lock with its outcome unwritten."""
    if earlier.stored or later.attempt != earlier.attempt:
        return False
    gave_up = earlier.how in ("stopped", "halted")
    let_go = earlier.end if gave_up else later.locked
    if _waited_for_accounts(earlier) and fault.kind in (*FREEZES, *_EXITS):
        # The open transaction of another worker blocked them.
        return fault.during(earlier.calls[-1].at - 2 * LOCK_LIFETIME, let_go)
    if not fault.during(earlier.locked, min(let_go, later.locked)):
        return False
    if fault.pid is not None:
        # A process with a hung thread finishes its healthy runs.
        return fault.pid == earlier.pid and fault.kind != "hung thread"
    # A job's lock cannot be renewed while its own transaction holds it.
    if fault.kind in SLOWNESS and not (earlier.pid in history.released or _transferred(earlier)):
        return False
    # The database can cost a lock only by keeping it from being renewed until it ran out.
    return let_go - earlier.locked >= _EARLIEST_LOSS and fault.during(
        let_go - LOCK_LIFETIME if gave_up else earlier.locked,
        (earlier.end or let_go) + LOCK_LIFETIME,
    )


def _transferred(run):
    return run.how == "stopped" and any(call.name in _TRANSFERS for call in run.calls)


def _waited_for_accounts(run):
    """A transaction that meets conflicts for a whole lock lifetime gives its job back."""
    reached = [call for call in run.calls if call.event == "reached"]
    in_transfer = run.how == "halted" and reached and reached[-1].name in _TRANSFERS
    return in_transfer and run.end - reached[-1].at >= LOCK_LIFETIME


def excused_runs(history):
    """The runs of the released code whose outcome or result it dropped."""
    return [
        run
        for run in history.runs
        if run.how == "returned" and _dropped_by_released_code(history, run)
    ]


def _earliest_expiry(run):
    """Renewals are not traced. But a run is stopped once its lock has a fifth of its life left."""
    return max(run.locked + LOCK_LIFETIME, run.end + LOCK_LIFETIME / 5)


def _dropped_by_released_code(history, run):
    """That code drops an outcome, or its result and checkpoint, if MongoDB refuses it once."""
    if run.pid not in history.released or run.end is None or run.stored:
        return False
    refusals = (fault for fault in history.faults if fault.kind in _REFUSALS)
    return any(fault.during(run.end, run.end + STALL) for fault in refusals)


def _hung(run):
    return run.name == "hanging" and run.end is None


def _ran_anything(history, pid):
    return any(run.pid == pid for run in history.runs)


def _waits(history):
    """The spans in which a name started nothing, though a job was new or its wait was over."""
    runs_of = history.by_job
    due = {runs_of[job.id][0].nonce: job.due for job in history.accepted if job.id in runs_of}
    due |= {run.nonce: at for run, at in workflow_checks.resumptions(history)}
    for name, runs in history.grouped(lambda run: run.name).items():
        if name in READY:
            # Go back in time, and keep the earliest due time of the jobs that are yet to start.
            runs, earliest = sorted(runs, key=lambda run: -run.start), math.inf
            for run, before in zip_longest(runs, runs[1:]):
                earliest = min(earliest, due.get(run.nonce, math.inf))
                yield name, max(earliest, before.start) if before else earliest, run.start


def _longest_calm(history, begin, end):
    """The longest part of a span with no silent server, and no signal that left locks to expire."""
    if end - begin <= STANDSTILL:
        return 0
    longest = 0
    for fault in sorted(history.faults, key=lambda fault: fault.begin):
        if fault.kind in (*FREEZES, "SIGKILL") and fault.during(begin, end):
            longest, begin = max(longest, fault.begin - begin), max(begin, fault.end)
    return max(longest, end - begin)


def _lost_too_often(job):
    return job.state == "failed" and _losses(job) >= _MAX_LOSSES


def _doomed(job):
    """By its own lost locks or an ancestor's."""
    return job.state == "failed" and f"lost its lock {_MAX_LOSSES} times" in job.error


def _losses(job):
    return sum(run.outcome == "lost" for run in job.runs)


def _place(history, run):
    return history.jobs[run.job].created_at, run.job
