"""Changes the arguments and options of jobs, and the timing of schedules.

A run that is under way goes on with what it has read. Its release never writes these fields, so the
change stays for the next run. A workflow's records must fit its data, so a run whose data has
changed may not begin to record: see `steps.begin_pass`.
"""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from scheduler.errors import InvalidArguments, Refused
from scheduler.model.arguments import Payload
from scheduler.model.changes import Update
from scheduler.model.codec import MAX_DATA, MAX_META, check_size
from scheduler.model.encryption import unmask
from scheduler.model.job import UNFINISHED, State
from scheduler.model.selector import Selector
from scheduler.store.change import Change, differing, new_pass_fields
from scheduler.store.documents import new_pass_at, newer_format, passes_of, validated, wait_of
from scheduler.store.edit import LIGHT, edit
from scheduler.store.enqueue import option_fields, run_again_fields
from scheduler.store.mongo.driver import Document
from scheduler.store.recurring_rules import retime
from scheduler.store.store import Store

Pack = Callable[[str, Mapping[str, Any]], tuple[Payload, list[str]]]
"""For a job name, checks and encodes some arguments. It also names the arguments to remove."""

_STATES = (*UNFINISHED, State.FAILED)
_FIELDS_OF = {
    "priority": ["priority", "priorityPending"],
    "retry": ["retry"],
    "timeout": ["timeout"],
    "expires": ["expires"],
}


async def update(store: Store, selector: Selector, change: Update, pack: Pack) -> int:
    """Change the selected jobs, or none of them if the change is wrong for one."""
    packed: dict[str, tuple[Payload, list[str]]] = {}

    def pack_for(job: Document) -> tuple[Payload, list[str]]:
        name, data = job.get("name", ""), unmask(change.data, job.get("data"))
        if data is not change.data:  # It keeps a secret of this job.
            return pack(name, data)
        if name not in packed:
            packed[name] = pack(name, data)
        return packed[name]

    def decide(stored: Document) -> Change | None:
        job, now = validated(stored)[0], store.clock.now()
        if job.get("removing"):
            return None
        _check_owner(job)
        fields = _option_fields(job, change)
        if change.data:
            fields |= _data_fields(job, *pack_for(job))
        fields = differing(fields, stored)
        if change.timing:
            fields |= retime(job, change.timing, now)
        if "data" in fields and job["state"] == State.RUNNING:
            fields["outdatedRun"] = job.get("lockToken")
        if _needs_new_pass(job, "data" in fields, change.restart):
            _check_restart(job, change)
            if job.get("ending"):  # It gets no new pass, and a retry would continue the old one.
                return None
            fields |= _restart_fields(job, now)
        return Change(fields) if fields else None

    # Pages of whole jobs are bounded in bytes.
    fields = None if change.data or change.options.meta or change.restart else LIGHT
    return await edit(store, selector, _STATES, decide, fields=fields, all_or_none=True)


def _check_owner(job: Document) -> None:
    if version := newer_format(job):
        raise Refused(
            f"Job {job['_id']} is stored in format {version}, so only a newer version of the "
            "scheduler can change it."
        )
    if "inCode" in job:
        raise Refused(
            f'The code declares the schedule of "{job.get("name")}", so the next worker that '
            "starts would undo a change. Change every= in its definition."
        )


def _option_fields(job: Document, change: Update) -> Document:
    values = option_fields(change.options, None)
    fields = {one: values[one] for word in change.named for one in _FIELDS_OF.get(word, ())}
    if change.options.meta:
        fields["meta"] = job.get("meta", {}) | change.options.meta
        check_size(fields["meta"], f"the meta of job {job['_id']}", MAX_META)
    return fields


def _data_fields(job: Document, payload: Payload, removed: list[str]) -> Document:
    data = {key: value for key, value in job.get("data", {}).items() if key not in removed}
    shapes = {
        key: shape
        for key, shape in job.get("shapes", {}).items()
        if key in data and key not in payload.data
    }
    data, shapes = data | payload.data, shapes | (payload.shapes or {})
    check_size([data, shapes], f"the data of job {job['_id']}", MAX_DATA)
    return {"data": data, "shapes": shapes or None, "v": max(job.get("v", 1), payload.format)}


def _needs_new_pass(job: Document, new_data: bool, restart: bool) -> bool:
    if job.get("scheduledAt") in passes_of(job):  # Its next run would replay records.
        return new_data or restart
    return restart and "checkpoint" in job and job.get("type") == "normal"


def _check_restart(job: Document, change: Update) -> None:
    if job.get("type") == "single":
        raise InvalidArguments(
            f"The schedule {job['_id']} has recorded steps of its current tick with its present "
            "data. Try again once that tick has ended."
        )
    if not change.restart:
        raise InvalidArguments(
            f"Job {job['_id']} has recorded steps with its present data. To drop the records and "
            "begin again with the new data, restart it as well."
        )


def _restart_fields(job: Document, now: datetime) -> Document:
    if job["state"] == State.FAILED:  # It stays failed until `retry`, which keeps this time.
        return new_pass_fields(job) | {"scheduledAt": new_pass_at(job, now)}
    at = now if job["state"] == State.RUNNING or wait_of(job) else job.get("nextRunAt", now)
    return run_again_fields(job, max(at, now))  # `expires` counts afresh for the new pass.
