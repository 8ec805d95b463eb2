"""Turns one of Agenda's documents into a job document, with no I/O.

It uses the same builders as `now` and `every`, so a copy looks like any other job.
"""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from bson import ObjectId

from scheduler.agenda.document import FIELDS, AgendaJob, repeats
from scheduler.agenda.schedules import read_recurrence
from scheduler.agenda.versions import Version
from scheduler.errors import InvalidArguments, InvalidSchedule
from scheduler.model.arguments import Payload, encode_data
from scheduler.model.checks import check_key, check_name, check_priority
from scheduler.model.codec import MAX_RESULT, encode
from scheduler.model.job import State
from scheduler.model.options import Options
from scheduler.model.recurring import Declaration
from scheduler.store.change import end_fields, present
from scheduler.store.enqueue import template
from scheduler.store.mongo.driver import Document
from scheduler.store.recurring_rules import new_schedule, no_run_left, repeat_fields

_MAX_REASON = 2000
_RUNS_AGAIN = "Agenda had started a run and not finished it, so that run happens again."


@dataclass(frozen=True, slots=True)
class Rules:
    """What the translation of a job needs to know besides its document."""

    name: str
    keep: timedelta | None = None
    default_zone: str = "UTC"
    server_zone: str | None = None
    version: Version | None = None
    """The version of Agenda that ran the job, if the user has named it."""
    wrap: str | None = None
    """The argument that takes data which is not an object."""
    key_field: str | None = None
    """The field of a repeating job's data that is its key."""
    keyless: bool = False
    """Whether a repeating job with no data is the one schedule of its name, which code declares."""


class Translated(NamedTuple):
    document: Document
    notes: list[str]


def translate(source: Document, rules: Rules, now: datetime) -> Translated:
    """The job document for one of Agenda's, and notes on how the two differ.

    Raises InvalidArguments or InvalidSchedule, with the reason, if the job cannot be copied.
    """
    if "v" in source and "state" in source:
        raise InvalidArguments("It is one of this scheduler's own documents, not Agenda's.")
    if not isinstance(job_id := source["_id"], ObjectId):
        raise InvalidArguments("Its _id is not an ObjectId.")
    job, name = AgendaJob.read(source), check_name(rules.name)
    notes: list[str] = []
    options = Options(priority=_priority(source.get("priority"), notes))
    data = _data(source.get("data"), rules.wrap)
    if repeats(source):
        try:
            document = _schedule(job, data, options, rules, now, notes)
        except OverflowError:
            raise InvalidSchedule("One of its dates is outside the years 1 to 9999.") from None
    else:
        document = template(name, options, None, now, now) | {"data": data}
        document |= _one_off(job, notes)
    document = {"_id": job_id} | _history(job, notes) | document
    document |= {"createdAt": job_id.generation_time, "importedAt": now}
    if (state := State(document["state"])).ended:
        # `keep` counts from the import, so that the history does not expire at once.
        ended = end_fields(document, state, now, rules.keep)
        document |= ended | {"lastFinishedAt": job.finished or job.failed_at or job.started}
    elif source.get("disabled") is True:
        document["disabled"] = True
    if unknown := source.keys() - FIELDS:
        notes.append(f"Left out fields that are not Agenda's: {', '.join(sorted(unknown)):.200}.")
    return Translated(present(document), notes)


def _one_off(job: AgendaJob, notes: list[str]) -> Document:
    due, started = job.due, job.started
    if job.interrupted and job.locked:  # Agenda would take it again once the lock expired.
        notes.append(_RUNS_AGAIN)
        return {"nextRunAt": started}
    if due and started and due <= started and not job.interrupted:
        notes.append("Its nextRunAt is not after its last run, so it counts as finished.")
    elif due:
        if job.document.get("debounceStartedAt"):
            notes.append("Agenda stores no debounce key, so later calls do not merge with it.")
        return {"nextRunAt": due, "attempts": _failures(job) if job.failed else None}
    ran = started or job.finished or job.failed_at
    if ran is None:
        raise InvalidSchedule("It has never run and has no nextRunAt, so Agenda would not run it.")
    if job.interrupted:  # Agenda's stop() unlocks a running job, and nothing runs it again.
        reason = "Agenda stopped during the run, which may or may not have done its work."
        notes.append(f"{reason} It is failed, so that you can retry it.")
        return {"nextRunAt": ran, "state": "failed", "attempts": 1, "failReason": reason}
    if job.failed:
        return {"nextRunAt": ran, "state": "failed", "attempts": _failures(job) or 1}
    return {"nextRunAt": ran, "state": "succeeded", "attempts": 1}


def _schedule(
    job: AgendaJob,
    data: dict[str, Any],
    options: Options,
    rules: Rules,
    now: datetime,
    notes: list[str],
) -> Document:
    recurrence = read_recurrence(
        job, rules.version, rules.server_zone, rules.default_zone, now, notes
    )
    timing, due, origin = recurrence.timing, recurrence.due, recurrence.origin
    schedule = Declaration(rules.name, _key(job, data, rules), Payload(data), options, timing)
    # Build it without its end, because a schedule that has ended is also copied.
    document = new_schedule(replace(schedule, timing=replace(timing, end=None)), None, origin)
    if document is None:
        raise no_run_left(schedule)
    repeat = timing.repeat(origin)
    tick = repeat.after(origin)
    document |= repeat_fields(schedule, repeat) | {"nextRunAt": tick or now, "tickAt": tick}
    if job.failed:
        document["failedTickAt"] = job.started
    if due and due != tick:
        notes.append("Its next run is off its ticks, as after schedule() or a retry, and is kept.")
        return document | _extra_run(due) | {"tickAt": repeat.after(max(due, now))}
    if job.interrupted and job.locked and job.started and (tick is None or tick > now):
        notes.append(_RUNS_AGAIN)
        return document | _extra_run(job.started)
    if tick is None:
        over: Document = {"state": "succeeded"}
        if str(job.document.get("failReason")).startswith("failed to calculate nextRunAt"):
            # That is how Agenda 4 and 5 mark the end.
            over |= dict.fromkeys(("failReason", "failedAt", "failCount", "failedTickAt"))
        return document | over
    if due is None:
        notes.append("Agenda had no next run for it, so it is disabled. Enable it to start it.")
        document["disabled"] = True
    return document


def _extra_run(at: datetime) -> Document:
    return {"nextRunAt": at, "scheduledAt": at, "extra": True}


def _key(job: AgendaJob, data: dict[str, Any], rules: Rules) -> str:
    """A schedule's key. For each name, Agenda has one `single` job and any number of others."""
    if rules.key_field:
        return check_key(data.get(rules.key_field), f"The key, data.{rules.key_field},")
    if job.document.get("type") == "single" or (rules.keyless and not data):
        return ""
    return str(job.document["_id"])


def _history(job: AgendaJob, notes: list[str]) -> Document:
    fields: Document = {"lastRunAt": job.started, "lastFinishedAt": job.finished}
    fields |= {"failedAt": job.failed_at, "failCount": _failures(job)}
    if job.failed:
        fields["failReason"] = str(job.document.get("failReason") or "Failed.")[:_MAX_REASON]
    elif (result := job.document.get("result")) is not None:
        try:
            fields["result"] = encode(result, "result", MAX_RESULT)
        except InvalidArguments as error:
            fields["noResult"] = str(error)
            notes.append(f"Left out its result. {error}")
    return fields


def _failures(job: AgendaJob) -> int | None:
    count = job.document.get("failCount")
    return int(count) if isinstance(count, int | float) and 1 <= count < 2**31 else None


def _priority(value: object, notes: list[str]) -> int:
    if not isinstance(value, int | float) or math.isnan(value):
        return 0 if value is None else check_priority(value)
    priority = round(max(-100, min(value, 100)))
    if priority != value:
        notes.append(f"Its priority is now {priority}: they are whole numbers from -100 to 100.")
    return priority


def _data(value: object, wrap: str | None) -> dict[str, Any]:
    if value is None or isinstance(value, dict):
        return encode_data(value)
    if wrap is None:
        raise InvalidArguments(
            f"Its data is a {type(value).__name__}, and a handler takes arguments by name. "
            "Name the argument that gets it with --wrap."
        )
    return encode_data({wrap: value})
