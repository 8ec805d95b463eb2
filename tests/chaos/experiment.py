"""One chaos run, from an empty replica set to its history."""

import time
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random

from pymongo.errors import ConnectionFailure

from scheduler import Scheduler, Unavailable
from tests.chaos import checks, workflow_checks
from tests.chaos.cluster import cluster
from tests.chaos.editor import Editor
from tests.chaos.faults import KINDS, Saboteur, plan
from tests.chaos.fleet import fleet
from tests.chaos.producer import Producer
from tests.chaos.signaller import signalling
from tests.chaos.threads import repeating, wait_for
from tests.chaos.trace import DATABASE, SLOW_FLAG, SLOWNESS, History, Trace
from tests.chaos.workloads import ACCOUNTS, MIX, NOT_RELEASED, ORDERS, SCHEDULES

_SECONDS_PER_FAULT = 3
_STUCK_AFTER = 60


def run(
    folder, *, seed, jobs, faults, workers, released=0, kinds=tuple(KINDS), excuse=True, tell=print
):
    """Return the history, and the figures that describe it.

    `released` is how many of the workers run the released code. Without `excuse`, known faults
    count as breaches.
    """
    random, trace, began = Random(seed), Trace(folder), time.monotonic()
    # Only today's code frees a job whose thread hangs, and runs workflows.
    names = [name for name in MIX if name not in NOT_RELEASED or released < workers]
    kinds = [kind for kind in kinds if kind != "hung thread" or released < workers]
    kinds, inflicted = plan(random, faults, kinds), []
    with ExitStack() as stack:
        servers = stack.enter_context(cluster())
        processes = stack.enter_context(fleet(folder, servers.url, trace, workers, released))
        app = Scheduler(servers.url, database=DATABASE)
        stack.callback(app.sync.close)
        wait_for(lambda: _retried(lambda: _started(servers, processes)), "the workers to start")
        rate = jobs / (_SECONDS_PER_FAULT * max(faults, 1))
        producer = Producer(app, Random(random.random()), rate, names)
        accounts = servers.client[DATABASE].accounts
        accounts.insert_many({"_id": n, "cents": 0, "entries": []} for n in range(ACCOUNTS))
        signaller = stack.enter_context(signalling(app, folder))
        wait_for(lambda: _retried(lambda: producer.declare() or True), "the schedules")
        saboteur = Saboteur(servers, processes, producer, trace, random)
        editor = Editor(app, Random(random.random()))
        with repeating(producer.produce, 0.2), repeating(editor.edit_one_job, 0.2):
            for number, kind in enumerate(kinds, 1):
                producer.allow(jobs * number // faults)
                time.sleep(random.uniform(0.1, 0.6))
                if excuse and kind in SLOWNESS:
                    (folder / SLOW_FLAG).touch()
                inflicted.append(saboteur.inflict(kind))
                (folder / SLOW_FLAG).unlink(missing_ok=True)
                tell(f"{number}/{faults} {kind}: {len(producer.accepted):,} jobs accepted")
            producer.allow(jobs)
            calm = time.monotonic()
            wait_for(lambda: producer.produced == jobs, "the last jobs to be accepted", 600)
        wait_for(lambda: _retried(lambda: app.sync.resume("paused") or True), "the resuming")
        _settle(app, trace, calm)
        snapshots = wait_for(lambda: _retried(lambda: list(app.sync.jobs())), "the jobs")
        steps = {job.id: _steps(app, job) for job in snapshots if job.name in ORDERS}
        balances = wait_for(lambda: _retried(lambda: list(accounts.find())), "the accounts")
        trace.read()
        exits = processes.exits()
    trace.read()
    history = History(
        runs=list(trace.runs.values()),
        jobs={job.id: job for job in snapshots},
        accepted=producer.accepted,
        # Planned faults come first, so that a stall is blamed only where none of them fits.
        faults=inflicted + trace.stalls + servers.stalls,
        last_seen=trace.last_seen,
        exits=exits,
        released=processes.released() if excuse else set(),
        writes=servers.writes,
        calm=calm,
        edited=editor.edited,
        signals=signaller.sent,
        steps=steps,
        accounts=balances,
    )
    old = processes.released()
    blamed = Counter(fault.kind if fault else "nothing" for *_, fault in checks.extra_runs(history))
    return history, {
        "seconds": round(time.monotonic() - began),
        "faults": dict(Counter(kinds)),
        "replies lost": saboteur.lost_replies,
        "jobs accepted": len(producer.accepted),
        "scheduling calls that raised": dict(producer.errors),
        "jobs by state": dict(Counter(job.state.value for job in snapshots if not job.every)),
        "runs": len(history.runs),
        "ticks": sum(bool(history.jobs[job].every) for job, _ in history.by_tick),
        "jobs replaced": len(editor.edited),
        "jobs updated": sum(one.updated for one in editor.edited),
        "extra runs by cause": dict(blamed),
        "runs on the released code": sum(run.pid in old for run in history.runs),
        "outcomes or results that it dropped": len(checks.excused_runs(history)),
        "overlaps": len(list(checks.overlaps(history))),
        "workflows": len(steps),
        "unrecorded steps that ran again": workflow_checks.repeated_steps(history),
        "transfers": sum(len(account["entries"]) for account in balances) // 2,
        "signals, by their wait's start": dict(workflow_checks.signal_timings(history)),
        "signals sent again after an error": signaller.repeats,
    }


def _started(servers, processes):
    if processes.exits():
        raise RuntimeError("A worker could not start. Its log says why.")
    return servers.client[DATABASE].jobs_workers.count_documents({}) >= len(processes.commands)


def _steps(app, job):
    (steps,) = wait_for(lambda: _retried(lambda: [app.sync.steps(job)]), "the steps")
    return {step.name: step for step in steps if step.finished_at}


def _retried(call):
    with suppress(Unavailable, ConnectionFailure):
        return call()


def _settle(app, trace, calm):
    """Wait until only schedules are left and each ran again, or until nothing moves any more."""
    fewest, deadline = float("inf"), time.monotonic() + _STUCK_AFTER
    while time.monotonic() < deadline:
        time.sleep(0.5)
        trace.read()
        left = _retried(lambda: app.sync.count(state=("waiting", "queued", "running")))
        if left is not None and left < fewest:
            fewest, deadline = left, time.monotonic() + _STUCK_AFTER
        if left == len(SCHEDULES):
            runs = [run for run in trace.runs.values() if run.name != "edited"]
            if len({r.job for r in runs if r.tick and r.stored and r.start > calm}) == left:
                return
