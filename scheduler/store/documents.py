"""Reads job documents and makes their ids. docs/internals/storage.md describes the fields.

Anyone can write to a collection, so `read_job` and `read_locked` accept any value. The first leaves
out a field of the wrong type. The second describes the problem in `fault`, which fails the job.
"""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import compress, repeat
from operator import not_
from typing import Any, cast

from bson import ObjectId

from scheduler.model.arguments import FORMAT
from scheduler.model.clock import EPOCH, Clock
from scheduler.model.job import Job, Run, State, Wait
from scheduler.model.locked_job import LockedJob
from scheduler.model.options import check_span
from scheduler.model.recurring import Repeat
from scheduler.model.retry import Retry
from scheduler.store.mongo.driver import Document
from scheduler.when import SkipDays, Timetable, parse_duration

LOWEST_ID = ObjectId(bytes(12))


KNOWN_FORMAT = {"v": {"$not": {"$gt": FORMAT}}}
"""Selects the jobs that this version can run. A job of a newer format waits for a newer worker."""
STEPS_FORMAT = 3
SKIP_DATES_FORMAT = 4
STOPPING = "stoppingAt"
"""The field in which a worker notes that a run goes on after it was asked to stop."""

_NUMBER = (int, float)
_FIELD_TYPES: dict[str, type | tuple[type, ...]] = {
    "v": int,
    "name": str,
    "state": str,
    "key": str,
    "data": dict,
    "shapes": dict,
    "meta": dict,
    "priority": _NUMBER,
    "createdAt": datetime,
    "nextRunAt": datetime,
    "scheduledAt": datetime,
    "tickAt": datetime,
    "tickDueAt": datetime,
    "lastTickAt": datetime,
    "failedTickAt": datetime,
    "calledAt": datetime,
    "burstAt": datetime,
    "lockedAt": datetime,
    "lockedBy": str,
    "lastRunAt": datetime,
    STOPPING: datetime,
    "lastFinishedAt": datetime,
    "attempts": int,
    "losses": int,
    "failCount": int,
    "failReason": str,
    "cancelReason": str,
    "noResult": str,
    "progress": _NUMBER,
    "progressMessage": str,
    "logs": list,
    "runs": list,
    "repeatInterval": str,
    "repeatTimezone": str,
    "repeat": dict,
    "runCount": int,
    "triggeredAt": datetime,
    "ending": str,
    "retry": dict,
    "timeout": _NUMBER,
    "expires": _NUMBER,
    "movedTo": datetime,
    "parents": list,
    "after": list,
    "passes": list,
    "wait": dict,
    "signals": list,
    "signalsSeen": list,
}
LISTED = (
    _FIELD_TYPES.keys()
    | {"disabled", "stop", "awaits", "awaited", "hasChildren", "inCode", "retired"}
) - {
    "after",
    "signals",
    "signalsSeen",
    "shapes",
    "meta",
    "logs",
    "runs",
    "parents",
}
"""The fields that are small enough for a list of jobs."""
_OWN_OPTIONS = ("retry", "timeout", "expires")
_COUNTS = ("attempts", "losses", "failCount", "runCount")
_WEEKDAYS = frozenset(range(1, 8))
_STATES = {state.value: state for state in State}


def validated(document: Document) -> tuple[Document, list[str]]:
    """The document without the fields that have a wrong type, and the names of those fields."""
    # This runs for every job. `map` and `compress` are faster than a loop in Python.
    right = map(isinstance, document.values(), map(_FIELD_TYPES.get, document, repeat(object)))
    wrong = list(compress(document, map(not_, right)))
    for key in _COUNTS:
        if key in document and key not in wrong and not 0 <= document[key] < 2**62:
            wrong.append(key)
    if not wrong:
        return document, wrong
    kept = {key: value for key, value in document.items() if key not in wrong}
    return kept, [key for key in wrong if document[key] is not None]


def has_been_tried(document: Document) -> bool:
    """Whether the job's current run was started before, as when it waits for a retry.

    Such a run keeps the time that it stands for, in `scheduledAt`. A schedule's extra run gets that
    time when it is requested, so it also counts as tried.
    """
    return "scheduledAt" in document


def passes_of(document: Document) -> list[datetime]:
    """The job's passes that have records, oldest first. Each is the time that it stands for."""
    passes = document.get("passes")
    return [one for one in passes if isinstance(one, datetime)] if type(passes) is list else []


def new_pass_at(document: Document, at: datetime) -> datetime:
    """The time that a new pass stands for. It must differ from those of the earlier passes."""
    passes = passes_of(document)
    while at in passes:
        at += timedelta(milliseconds=1)
    return at


def wait_of(document: Document) -> Wait | None:
    """What the job's workflow waits for now."""
    suspended = "wait" in document and "awaits" in document and document.get("state") == "waiting"
    return _last_wait(document) if suspended else None


def _last_wait(document: Document) -> Wait | None:
    try:
        stored = document["wait"]
        until = stored["until"].astimezone(UTC) if "until" in stored else None
        jobs = tuple(map(str, stored.get("jobs", ())))
        kind = {one: one for one in ("sleep", "signal", "join", "retry")}[stored["kind"]]
        return Wait(cast(Any, kind), stored["name"], until, jobs, stored["key"])
    except (LookupError, TypeError, AttributeError):
        return None


def signals_of(document: Document) -> list[Document]:
    """The job's signals in the order sent, with those that are used and not yet removed."""
    signals = document.get("signals")
    listed = signals if type(signals) is list else ()
    return [one for one in listed if isinstance(one, dict) and {"id", "name", "at"} <= one.keys()]


def unused_signals(document: Document) -> list[str]:
    return [one["name"] for one in signals_of(document) if "usedBy" not in one]


def newer_format(document: Document) -> float | None:
    """The job's format, if this version cannot run it."""
    version = document.get("v")
    return version if isinstance(version, _NUMBER) and version > FORMAT else None


def read_job(document: Document, *, created: bool = False) -> Job:
    """The public snapshot of a job."""
    valid = validated(document)[0]
    get = valid.get
    state = _STATES.get(get("state", ""))
    error = get("failReason") or get("noResult")
    if state is State.CANCELLED:
        error = get("cancelReason", error)
    elif state is None:
        state, error = State.FAILED, "The document has no valid state, so it never runs."
    runs = tuple([read_run(run, get("createdAt")) for run in get("runs", ()) if type(run) is dict])
    running = state is State.RUNNING
    return Job(
        id=str(document["_id"]),
        name=get("name", ""),
        state=state,
        key=get("key") or None,
        data=get("data", {}),
        meta=get("meta", {}),
        priority=get("priority", 0),
        disabled=get("disabled") is not None,
        created_at=get("createdAt"),
        next_run_at=None if state.ended else get("nextRunAt"),
        started_at=get("lockedAt") if running else _last_start(valid, runs),
        finished_at=get("lastFinishedAt"),
        every=get("repeatInterval"),
        timezone=get("repeatTimezone"),
        parents=tuple(map(str, valid["after"] if "after" in valid else get("parents", ()))),
        in_code="inCode" in valid and not valid.get("retired"),
        options=_read_options(valid),
        awaits=str(valid["awaits"]) if "awaits" in valid and "wait" not in valid else None,
        # Version 0.1.0 sets only `awaited`, which a workflow has for its records too.
        has_children="hasChildren" in valid or ("awaited" in valid and "passes" not in valid),
        wait=wait_of(valid),
        attempt=get("attempts", 0) + running,
        worker=get("lockedBy"),
        stopping=running and _is_stopping(valid),
        progress=get("progress"),
        progress_message=get("progressMessage"),
        logs=tuple(get("logs", ())),
        result=get("result"),
        error=error,
        runs=runs,
        created=created,
        every_in_words=_read_words(valid) if "repeatInterval" in valid else None,
    )


def _read_options(document: Document) -> dict[str, Any]:
    options: Document = {one: document[one] for one in _OWN_OPTIONS if one in document}
    if "repeatInterval" in document:
        with suppress(Exception):  # A worker fails such a job, and says what is wrong with it.
            options |= read_repeat(document).options(document["name"], document["key"])
    return options


def _read_words(document: Document) -> str | None:
    with suppress(Exception):  # A worker fails such a job, and says what is wrong with it.
        return read_repeat(document).in_words()
    return None


def _last_start(document: Document, runs: tuple[Run, ...]) -> datetime | None:
    if runs:
        return runs[-1].started_at
    # A list of jobs has no runs. `lastRunAt` is the last lock, which may have been given back.
    locked_at: datetime | None = document.get("lastRunAt")
    return locked_at if locked_at and locked_at <= document.get("lastFinishedAt", EPOCH) else None


def _is_stopping(document: Document) -> bool:
    if document.get("stop") or document.get("ending") in ("cancel", "remove"):
        return True
    # A worker of 0.1.0 that rescues the job leaves the note of that earlier run.
    return STOPPING in document and document[STOPPING] >= document.get("lockedAt", EPOCH)


def read_run(run: Document, created_at: datetime | None = None) -> Run:
    """A run that shared its write may lack `scheduledAt`. It then stood for its job's creation."""
    return Run(
        outcome=run.get("outcome", ""),
        attempt=run.get("attempt", 0),
        worker=run.get("worker"),
        scheduled_at=run.get("scheduledAt", created_at),
        started_at=at if isinstance(at := run.get("startedAt"), datetime) else None,
        finished_at=at if isinstance(at := run.get("finishedAt"), datetime) else None,
        error=run.get("error"),
        traceback=run.get("traceback"),
        logs=tuple(logs) if isinstance(logs := run.get("logs"), list) else (),
        error_class=run.get("errorClass"),
        result=run.get("result"),
        key=run.get("key") or None,
    )


def read_locked(stored: Document) -> LockedJob:
    """What a worker needs to run the job, and to decide what follows the run."""
    document, wrong = validated(stored)
    get = document.get
    due_at = get("nextRunAt", EPOCH)
    job = LockedJob(
        id=document["_id"],
        name=get("name", ""),
        token=stored.get("lockToken"),  # type: ignore[arg-type]
        due_at=due_at,
        scheduled_at=get("scheduledAt") or due_at,
        tried=has_been_tried(document),
        locked_at=get("lockedAt"),
        locked_by=get("lockedBy"),
        key=get("key", ""),
        attempt=get("attempts", 0) + 1,
        losses=get("losses", 0),
        data=get("data", {}),
        shapes=get("shapes", {}),
        format=get("v", 1),
        meta=get("meta", {}),
        checkpoint=get("checkpoint"),
        ending=get("ending"),
        renewed=bool(get("renewed")),
        moved_to=get("movedTo"),
        stop_requested=bool(get("stop")),
        disabled=get("disabled") is not None,
        document=stored,
    )
    if wrong:
        job.fault = f"The job's document has the wrong type in {', '.join(wrong)}."
    else:
        try:
            job.retry = Retry(**document["retry"]) if "retry" in document else None
            job.timeout = parse_duration(document["timeout"]) if "timeout" in document else None
            if "expires" in document:
                job.expires = check_span(document["expires"], "expires")
            if "repeatInterval" in document:
                _read_schedule(document, job)
        except Exception as error:  # One bad document must not stop the batch that it is in.
            job.repeat, job.fault = None, f"The job's options or schedule cannot be read: {error}"
    if "passes" in document or "signals" in document:
        _read_workflow(document, job)
    return job


def _read_workflow(document: Document, job: LockedJob) -> None:
    if not has_been_tried(document):
        job.scheduled_at = new_pass_at(document, job.scheduled_at)
    job.has_records = job.scheduled_at in passes_of(document)
    job.wait = _last_wait(document)
    job.signals = unused_signals(document)


def _read_schedule(document: Document, job: LockedJob) -> None:
    job.repeat = read_repeat(document)
    job.tick = document.get("tickAt")
    job.extra = bool(document.get("extra"))
    job.tick_due_at = document.get("tickDueAt")
    job.run_count = document.get("runCount", 0)
    job.triggered_at = document.get("triggeredAt")
    if not has_been_tried(document):
        locked_at = document.get("lockedAt", job.due_at)
        job.scheduled_at = job.repeat.tick_to_run(job.tick or job.due_at, locked_at)
        job.skipped = job.repeat.is_too_late(job.scheduled_at, job.due_at, locked_at)


def read_repeat(document: Document) -> Repeat:
    """The stored schedule. Raises if one of its values is wrong."""
    stored: dict[str, Any] = document["repeat"]
    if not (weekdays := frozenset(stored.get("skipDays", ()))) <= _WEEKDAYS:
        raise ValueError("repeat.skipDays must hold only the numbers 1 to 7.")
    days = SkipDays(weekdays, _read_dates(stored.get("skipDates", "")))
    return Repeat(
        Timetable(document["repeatInterval"], document["repeatTimezone"], stored["anchor"], days),
        start=stored["start"].astimezone(UTC) if "start" in stored else None,
        end=stored["end"].astimezone(UTC) if "end" in stored else None,
        times=int(stored["times"]) if "times" in stored else None,
        missed=stored.get("missed", "once"),
        offset=parse_duration(stored.get("offset", 0)),
    )


@lru_cache(maxsize=64)
def _read_dates(text: str) -> frozenset[date]:
    """Cached, because many schedules share one list of holidays."""
    return frozenset(map(date.fromisoformat, text.split()))


class _IdSequence:
    """What keeps this process's ids in order, and different from other processes' ids."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.process = secrets.randbits(44)
        self.last = 0


_sequence = _IdSequence()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_sequence.reset)


def new_ids(clock: Clock, count: int) -> Iterator[ObjectId]:
    """Job ids that sort in the order in which the jobs were added.

    The driver's own ObjectIds do not: their counter wraps around, and within one second they sort
    by process. These ids hold the database's time in seconds (32 bits) and microseconds (20 bits),
    and a random number for the process (44 bits).
    """
    with _sequence.lock:
        first = max(int(clock.seconds() * 1_000_000), _sequence.last + 1)
        _sequence.last = first + count - 1
    for moment in range(first, first + count):
        seconds, micros = divmod(moment, 1_000_000)
        yield ObjectId((seconds << 64 | micros << 44 | _sequence.process).to_bytes(12))


def same_process(one: ObjectId, other: ObjectId) -> bool:
    """Whether one process made both ids."""
    return not (int.from_bytes(one.binary) ^ int.from_bytes(other.binary)) % 2**44
