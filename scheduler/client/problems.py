"""What `check` and `explain` say about workers that make no progress, or are held back.

A worker reports its own problems in its entry. If the entry has expired, the worker cannot tell
why, so a test write shows whether MongoDB is the cause.
"""

from collections.abc import Iterator, Mapping, Sequence

from scheduler.errors import Refused, Unavailable
from scheduler.model.job import Job
from scheduler.model.overrides import Override
from scheduler.model.stats import Finding, Problem
from scheduler.store import workers
from scheduler.store.store import Store
from scheduler.store.workers import Entry


async def of_running_job(store: Store, job: Job) -> list[str]:
    """Why a run does not end, if anything is known to be wrong with it."""
    holder = next((one for one in await workers.entries(store) if one.info.id == job.worker), None)
    own, general = [], []
    if holder and holder.live:
        own = [one.message for one in holder.problems if one.job == job.id]
        general = [_stuck(holder, one) for one in holder.problems if one.name is None]
    elif holder:
        general = [_silent(holder), *await _refused_writes(store, [holder])]
    if job.stopping and not own:
        own = ["It was asked to stop, and its handler has not stopped yet."]
    return own + general


async def of_name(store: Store, name: str) -> tuple[list[str], bool]:
    """Why workers start no job of this name, and whether any worker is left that can."""
    runners = [one for one in await workers.entries(store) if name in one.info.names]
    if not (live := [one for one in runners if one.live]):
        reasons = [f'No live worker runs "{name}".', *map(_silent, runners)]
        return reasons + await _refused_writes(store, runners), False
    by_worker = [
        [_stuck(one, p) for p in one.problems if not p.job and p.name in (None, name)]
        + ([_paused(one)] if one.info.paused else [])
        for one in live
    ]
    return [reason for reasons in by_worker for reason in reasons], not all(by_worker)


async def findings(store: Store, entries: Sequence[Entry], unserved: set[str]) -> list[Finding]:
    """`unserved` are the names that have due jobs and no live worker."""
    silent = [one for one in entries if not one.live]
    found = [
        Finding("warning", "jobs", f'Job {problem.job} of "{problem.name}": {problem.message}')
        if problem.job
        else Finding("error", "workers", _stuck(one, problem))
        for one in entries
        if one.live
        for problem in one.problems
    ]
    paused = [one for one in entries if one.live and one.info.paused]
    found += [Finding("warning", "workers", _paused(one)) for one in paused]
    # A worker that has died is no problem while others do its work.
    missed = [one for one in silent if unserved.intersection(one.info.names)]
    found += [Finding("warning", "workers", _silent(one)) for one in missed]
    if silent or unserved:
        found += [
            Finding("error", "connection", one) for one in await _refused_writes(store, silent)
        ]
    return found


def of_overrides(overrides: Mapping[str, Override], entries: Sequence[Entry]) -> Iterator[Finding]:
    """Each override, since it is easily forgotten, and each worker that cannot follow it."""
    for name, override in overrides.items():
        yield Finding("warning", "jobs", f'"{name}" has an override: {override}.')
        for worker in (one for one in entries if one.live and name in one.info.names):
            who, most = f"Worker {worker.info.id}", worker.info.max_concurrency
            if not worker.knows_overrides:
                message = f'{who} runs an older version, and ignores the override of "{name}".'
                yield Finding("warning", "workers", message)
            elif (override.concurrency or 0) > most:
                message = f'{who} has a max_concurrency of {most}, below the override of "{name}".'
                yield Finding("warning", "workers", message)


def _paused(worker: Entry) -> str:
    return f"Worker {worker.info.id} is paused."


def _stuck(worker: Entry, problem: Problem) -> str:
    return f"Worker {worker.info.id} is stuck. {problem.message}"


def _silent(worker: Entry) -> str:
    return (
        f"Worker {worker.info.id} has not reported since {worker.info.seen_at:%Y-%m-%d %H:%M:%S} "
        "UTC. It has died, is frozen, has a blocked event loop, or cannot write to MongoDB."
    )


async def _refused_writes(store: Store, silent: Sequence[Entry]) -> list[str]:
    try:
        await workers.touch(store, [one.info.id for one in silent])
    except Unavailable as error:
        return [f"MongoDB answers reads, but takes no writes. {error}"]
    except Refused:  # This user may only read, which says nothing about the workers.
        pass
    return []
