"""What workers publish about their definitions, for processes that do not import them.

A job that is added by name takes the published priority. If no worker has published the name yet,
the job is stored with `priorityPending`, and a worker sets its priority later:

1. The first worker that publishes the name searches all of its jobs, and records `settled`.
2. A caller may have found no definition just before that, and store or commit its job just after.
   So the definition has `newSince` for a short time, during which workers search again. They read
   only the jobs whose ids were made around that time, so old jobs cost nothing.
3. Those ids miss an old job that such a caller edits. That caller uses `recheck_priority`.

Workers skip a name whose priority is 0, because its pending jobs already have that priority.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple
from datetime import datetime, timedelta
from typing import NamedTuple

from bson import ObjectId
from pymongo import UpdateOne

from scheduler.model.job import UNFINISHED, State
from scheduler.model.overrides import NameLimits, declared_by
from scheduler.model.registry import Spec
from scheduler.model.selector import Selector
from scheduler.store.change import Change
from scheduler.store.edit import edit
from scheduler.store.mongo.driver import Document
from scheduler.store.store import Store

KeepOf = Callable[[str], timedelta | None]
"""Gives the time for which the ended jobs of a name are kept. None means for ever."""

# The longest time from a caller's read of the definitions until its job is visible. By default,
# MongoDB aborts a transaction after one minute.
_LATE_JOB_WINDOW = timedelta(minutes=2)
# The states from which a job can still run, if only after `retry`.
_MAY_RUN = (*UNFINISHED, State.FAILED, State.CANCELLED)
# The fields of a `NameLimits`, in its order.
_DECLARED = ("concurrency", "globalLimit", "rateLimit", "globalLimitPer", "ratePer", "batchLock")


class Published(NamedTuple):
    """The part of a definition that other processes need."""

    priority: int
    keep: timedelta | None
    limits: str | None
    declared: NameLimits | None
    """None if only workers of an older version have published the name."""
    fair_by: str | None
    expires: timedelta | None


async def publish(store: Store, specs: Iterable[Spec], *, replace: bool = True) -> None:
    """Without `replace`, a name that has been published keeps its values."""
    operations, now = [], store.clock.now()
    for spec in specs:
        fields = {
            "priority": spec.priority,
            "keep": None if spec.keep is None else spec.keep.total_seconds(),
            "fairBy": spec.fair_by,
            "expires": spec.expires and spec.expires.total_seconds(),
            "limits": spec.limits and str(spec.limits),
            **dict(zip(_DECLARED, astuple(declared_by(spec)), strict=True)),
        }
        always, if_new = {"definedAt": now}, {"newSince": now} if spec.priority else {}
        change = (
            {"$set": always | fields, "$setOnInsert": if_new}
            if replace
            else {"$set": always, "$setOnInsert": if_new | fields}
        )
        operations.append(UpdateOne({"_id": spec.name}, change, upsert=True))
    if operations:
        (await store.helper("definitions").bulk(operations)).check()


async def published(store: Store, name: str | None = None) -> dict[str, Published]:
    rows = await store.helper("definitions").find({} if name is None else {"_id": name})
    return {
        row["_id"]: Published(
            row["priority"],
            None if row["keep"] is None else timedelta(seconds=row["keep"]),
            row["limits"],
            NameLimits(*(row[field] for field in _DECLARED)) if "concurrency" in row else None,
            row.get("fairBy"),
            timedelta(seconds=row["expires"]) if row.get("expires") else None,
        )
        for row in rows
    }


async def still_defined(store: Store, names: Iterable[str]) -> None:
    """Record that a worker defines these names now. `purge` leaves them for a time after that.

    A name that only workers of 0.1.0 have published gets no time, so `purge` always leaves it.
    """
    which = {"_id": {"$in": list(names)}, "definedAt": {"$exists": True}}
    await store.helper("definitions").update_many(which, {"$max": {"definedAt": store.clock.now()}})


async def last_defined(store: Store) -> dict[str, datetime | None]:
    """When a worker last defined each published name. A worker of 0.1.0 records no time."""
    rows = await store.helper("definitions").find({}, {"definedAt": 1})
    return {row["_id"]: row.get("definedAt") for row in rows}


async def keep_of(store: Store, specs: Mapping[str, Spec], default: timedelta | None) -> KeepOf:
    """Use the definition in `specs`, or else the published one, or else `default`."""
    known = {name: entry.keep for name, entry in (await published(store)).items()}
    known |= {name: spec.keep for name, spec in specs.items()}
    return lambda name: known.get(name, default)


async def set_pending_priorities(store: Store, specs: Mapping[str, Spec]) -> dict[str, datetime]:
    """Step 1, for published `specs`. Return `newSince` for each name that still needs step 2."""
    helper, names = store.helper("definitions"), {"_id": {"$in": list(specs)}}
    rows = [row for row in await helper.find(names) if specs[row["_id"]].priority]
    for row in rows:
        if not row.get("settled"):
            await _set_priority(store, row["_id"], specs[row["_id"]].priority, {})
    await helper.update_many(names | {"settled": None}, {"$set": {"settled": True}})
    return {row["_id"]: row["newSince"] for row in rows if "newSince" in row}


async def set_priority_of_late_jobs(store: Store, spec: Spec, new_since: datetime) -> bool:
    """One search of step 2. Return whether it was the last one that is needed."""
    start, end = new_since - _LATE_JOB_WINDOW, new_since + _LATE_JOB_WINDOW
    is_last = store.clock.now() >= end
    ids = {"$gte": ObjectId.from_datetime(start), "$lt": ObjectId.from_datetime(end)}
    await _set_priority(store, spec.name, spec.priority, {"_id": ids})
    if is_last:
        await store.helper("definitions").update_one(
            {"_id": spec.name}, {"$unset": {"newSince": 1}}
        )
    return is_last


async def recheck_priority(store: Store, name: str, edited: Sequence[Document]) -> None:
    """Step 3, for a caller that found no definition and has edited these jobs."""
    if (entry := (await published(store, name)).get(name)) and entry.priority:
        ids = {"$in": [job["_id"] for job in edited]}
        await _set_priority(store, name, entry.priority, {"_id": ids})


async def _set_priority(store: Store, name: str, priority: int, which: Document) -> None:
    def decide(job: Document) -> Change:
        return Change({"priority": priority, "priorityPending": None})

    await edit(store, Selector(name=name), _MAY_RUN, decide, which | {"priorityPending": True})
