"""The promises of workflows, as checks like those of `checks.py`."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos.workloads import ORDERS, PARCELS, SIGNALS

# The workers' clocks follow the server's, to within a slow round trip.
_CLOCK_ERROR = 0.2


def no_recorded_step_ran_again(history):
    """Once a run has got a step's value, the step never begins again, and all runs get it."""
    for job, name, calls in _calls(history):
        got = [call for _, call in calls if call.event == "got"]
        if any(call.value != got[0].value for call in got):
            yield f"the runs of {job} got {[call.value for call in got]} from {name!r}"
        for run, call in calls:
            # A run may be frozen between its look at the lock and the step's first line.
            if got and call.event == "began" and call.at > got[0].at and not history.frozen(run):
                yield f"{name!r} began again in {run}"


def each_signal_ended_one_wait(history):
    """Each wait got the next signal that was sent, and none was left for the spare wait."""
    wanted = {f"signal {number}": number for number in range(SIGNALS)} | {"spare signal": None}
    for job, name, calls in _calls(history):
        values = {call.value for _, call in calls if name in wanted and call.event == "got"}
        if values - {wanted.get(name)}:
            yield f"{name!r} of {job} got {values}"
    for sent in history.signals:
        runs = history.by_job.get(sent.job, ())
        for run in runs:
            waits = run.wait and run.wait.name == f"signal {sent.number}"
            if waits and run.locked > sent.end:
                yield f"{run} did not find {sent}"


def no_waiting_job_was_stranded(history):
    """That a job goes on in good time is part of `work_never_stood_still`."""
    for job in history.jobs.values():
        if job.name in ORDERS and job.state == "waiting":
            yield f"{job.id} still waits for {job.wait}"


def no_wait_ended_early(history):
    for job, name, calls in _calls(history):
        got = min((call.at for _, call in calls if call.event == "got"), default=math.inf)
        if name == "join":
            ends = [history.ended(parcel.id) or 0 for parcel in history.parcels[job]]
        else:
            waits = (call for _, call in calls if call.event == "suspended" and call.value)
            ends = [call.value - _CLOCK_ERROR for call in waits]
        if got < max(ends, default=0):
            yield f"{name!r} of {job} ended at {got:.2f}, before {max(ends):.2f}"


def jobs_added_in_a_step_exist_once(history):
    for order in _orders(history):
        keys = sorted(parcel.data["key"] for parcel in history.parcels[order.id])
        if keys != list(range(PARCELS)) and (keys or "parcels" in history.steps[order.id]):
            yield f"{order.id} has the parcels {keys}"


def each_transfer_was_applied_once(history):
    """The accounts hold the recorded transactions, and nothing else."""
    cents, entries = Counter(), defaultdict(Counter)
    for order in _orders(history):
        steps, data = history.steps[order.id], order.data
        made = [name for name in ("pay", "refund") if name in steps]
        if (
            order.state == "succeeded"
            and made != ["pay", "refund"][: 1 + bool(steps["book"].error)]
        ):
            yield f"{order.id} made {made}, though it has {steps['book']}"
        for name in made:
            for account, sign in ((data["payer"], -1), (data["payee"], 1)):
                cents[account] += data["cents"] * (sign if name == "pay" else -sign)
                entries[account][f"{order.id} {name}"] += 1
    for account in history.accounts:
        wanted, found = entries[account["_id"]], Counter(account["entries"])
        if account["cents"] != cents[account["_id"]] or found != wanted:
            yield (
                f"account {account['_id']} holds {account['cents']} cents for "
                f"{cents[account['_id']]}: too many of {list(found - wanted)}, "
                f"too few of {list(wanted - found)}"
            )


CHECKS = [
    no_recorded_step_ran_again,
    each_signal_ended_one_wait,
    no_waiting_job_was_stranded,
    no_wait_ended_early,
    jobs_added_in_a_step_exist_once,
    each_transfer_was_applied_once,
]


def resumptions(history):
    """Each run that follows a wait, and the time from which that wait could end."""
    sent = {(one.job, f"signal {one.number}"): one.end for one in history.signals}
    for job, runs in history.by_job.items():
        for earlier, later in pairwise(runs):
            if wait := earlier.wait:
                parcels = (history.ended(parcel.id) or 0 for parcel in history.parcels[job])
                over = max(parcels, default=0) if wait.name == "join" else wait.value
                yield later, max(earlier.end, over or sent.get((job, wait.name), later.start))


def signal_timings(history):
    """How many signals were stored before their wait began, as it began, and after that."""
    timings = Counter()
    for sent in history.signals:
        runs, name = history.by_job[sent.job], f"signal {sent.number}"
        calls = [(run, call) for run in runs for call in run.calls if call.name == name]
        if not calls or sent.end < calls[0][1].at:
            timings["before"] += 1
        else:
            timings["after" if sent.begin > history.end_of(calls[0][0]) else "during"] += 1
    return timings


def repeated_steps(history):
    """How often a step began in a further run, because the one before had not recorded it."""
    count = 0
    for _, name, calls in _calls(history):
        began = {run.nonce: run for run, call in calls if call.event == "began"}
        # A run that waits for the step's next attempt has not failed to record it.
        count += len([run for run in began.values() if not run.wait or run.wait.name != name][1:])
    return count


def _orders(history):
    return [job for job in history.jobs.values() if job.name in ORDERS]


def _calls(history):
    """Each step or wait of each job, with its events in all runs in the order of time."""
    for job, runs in history.by_job.items():
        by_name = defaultdict(list)
        for run in runs:
            for call in run.calls:
                by_name[call.name].append((run, call))
        for name, calls in by_name.items():
            yield job, name, sorted(calls, key=lambda one: one[1].at)
