"""Signals: messages that wait in their job's own document until one of its waits takes them.

Sending is an edit, so the holder of the job's lock always notices it. If the run is just being
suspended, its release reads the job again, sees the signal, and queues the job instead.

A wait first reserves a signal, by noting its record's id in `usedBy`, and then stores the record.
A run that dies between the two finds the reservation again. Used signals are removed by the next
wait that takes one.
"""

import hashlib
from collections.abc import Callable
from datetime import datetime

from bson import ObjectId

from scheduler.errors import InvalidArguments
from scheduler.model.codec import as_bytes
from scheduler.model.job import UNFINISHED, State
from scheduler.model.locked_job import LockedJob
from scheduler.model.selector import Selector
from scheduler.model.workflow.records import Key, Signal
from scheduler.store.change import Change, wake_fields
from scheduler.store.documents import signals_of, wait_of
from scheduler.store.edit import LIGHT, edit
from scheduler.store.mongo.driver import Document
from scheduler.store.steps import edit_own, prefix_of
from scheduler.store.store import Store

MAX_PAYLOAD = 1_000_000
MAX_UNUSED = 1000
MAX_UNUSED_BYTES = 2_000_000
"""With a job's other fields at their limits, its document then still fits in MongoDB's 16 MB."""
MAX_REMEMBERED = 10_000
"""How many values of `once` a job remembers."""

_FIELDS = {field: 0 for field in LIGHT if field not in ("signals", "signalsSeen")}


async def send(
    store: Store,
    selector: Selector,
    name: str,
    payload: object,
    once: str | None,
    wake: Callable[[str, datetime], None],
) -> int:
    """Give a signal to the selected jobs that may still run. Return how many got it."""
    now, woken = store.clock.now(), set[str]()
    signal = {"id": ObjectId(), "name": name, "at": now, "payload": payload}
    digest = once and hashlib.blake2b(f"{name}\0{once}".encode(), digest_size=12).digest()

    def decide(job: Document) -> Change | None:
        signals, seen = signals_of(job), job.get("signalsSeen", [])
        if job.get("removing") or digest in seen or any(s["id"] == signal["id"] for s in signals):
            return None
        _check_room(job, [one for one in signals if "usedBy" not in one] + [signal])
        fields: Document = {"signals": [*signals, signal]}
        if digest:
            fields["signalsSeen"] = [*seen[1 - MAX_REMEMBERED :], digest]
        if (wait := wait_of(job)) and (wait.kind, wait.name) == ("signal", name):
            woken.add(job["name"])
            fields |= wake_fields(job, now)
        return Change(fields)

    states, not_a_task = (*UNFINISHED, State.FAILED), {"type": {"$ne": "task"}}
    try:
        return await edit(store, selector, states, decide, not_a_task, fields=_FIELDS)
    finally:
        for job_name in woken:
            wake(job_name, now)


def _check_room(job: Document, unused: list[Document]) -> None:
    if len(unused) > MAX_UNUSED or len(as_bytes(unused)) > MAX_UNUSED_BYTES:
        raise InvalidArguments(
            f"Job {job['_id']} has too many signals that no wait has taken. The limits are "
            f"{MAX_UNUSED:,} signals and {MAX_UNUSED_BYTES // 10**6} MB."
        )


async def take(
    store: Store, job: LockedJob, key: Key, before: datetime | None, used: Callable[[str], object]
) -> tuple[bool, Signal | None]:
    """Reserve a signal for a wait. Return whether the lock still holds, and the signal.

    `used` gives the signal of this pass's record with a key. It gives None if that record is not
    finished, and False if it was finished without a signal.
    """
    prefix, taken = prefix_of(job.id, job.scheduled_at), list[Document]()

    def decide(document: Document) -> Change | None:
        kept = []
        for one in signals_of(document):
            if (user := one.get("usedBy")) is None:
                kept.append(one)
            elif not user.startswith(prefix):
                continue  # An earlier pass has used it.
            elif (recorded := used(user.removeprefix(prefix))) is None:
                kept.append(one)
            elif recorded != one["id"]:  # A former holder of the lock ended that wait otherwise.
                kept.append({field: one[field] for field in one if field != "usedBy"})
        mine = f"{prefix}{key}"
        free = (one for one in kept if "usedBy" not in one and one["name"] == key.name)
        taken[:] = [one for one in kept if one.get("usedBy") == mine] or [
            one for one in free if before is None or one["at"] <= before
        ][:1]
        kept = [one | {"usedBy": mine} if taken and one is taken[0] else one for one in kept]
        return Change({"signals": kept or None}) if taken else None

    holds = await edit_own(store, job, decide, fresh=True)
    return holds, Signal(taken[0]["id"], taken[0].get("payload")) if taken else None
