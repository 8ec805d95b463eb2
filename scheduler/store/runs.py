"""The history of schedules: one document for each run, which is written after the run's release.

A worker may die between the two writes. But the job holds its own latest runs, so the worker of
the next run stores those that are missing, and until then a reader takes them from the job. A run's
id is made of its job's id and its lock's token, so it is never stored or returned twice.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from pymongo import DeleteMany, InsertOne, UpdateOne

from scheduler.model.clock import EPOCH, later
from scheduler.model.codec import as_bytes
from scheduler.model.job import Run
from scheduler.model.selector import read_selector
from scheduler.store import query
from scheduler.store.change import present
from scheduler.store.documents import read_run, validated
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.indexes import RUN_INDEXES
from scheduler.store.release import Released, run_entry
from scheduler.store.store import Store

HELPER = "runs"
MAX_KEPT = 1000
"""How many runs of one schedule are kept."""
MAX_RESULT = 16 * 1024
OUTCOMES = ("succeeded", "failed", "snoozed", "suspended", "interrupted", "lost")

_MAX_JOBS = 100
"""How many schedules one read looks at for runs that are not stored yet."""
_TOO_LARGE = "The run succeeded. Its result was over 16 kB, so the history does not keep it."


class Recent(NamedTuple):
    """The latest runs of one schedule, as its job holds them."""

    job: object
    name: str
    key: str
    entries: list[Document]
    """Oldest first."""

    @property
    def schedule(self) -> str:
        return _schedule(self.name, self.key)

    def id_of(self, entry: Document) -> str:
        return f"{self.job}:{entry['token']}"

    def row(self, entry: Document, keep: timedelta | None) -> Document:
        expires_at = keep and later(entry["finishedAt"], keep)
        own = {"schedule": self.schedule, "name": self.name, "key": self.key}
        return present(entry | own | {"_id": self.id_of(entry), "expiresAt": expires_at})


def _schedule(name: str, key: str) -> str:
    return f"{name}\n{key}"  # A name has no line break.


def of_release(released: Released) -> Recent:
    """A schedule's runs up to the one that has just ended."""
    job, change = released.job, released.change
    recent = _of_job(job.document)
    # The job keeps no entry if it was removed during the run.
    recent.entries.append(
        _with_result(change.run or run_entry(job, released.report), change.fields)
    )
    return recent


def _of_job(document: Document) -> Recent:
    job = validated(document)[0]
    entries = [entry for entry in job.get("runs", ()) if _is_whole(entry)]
    # The job's result is that of its last success, unless a failure has removed it.
    for n, entry in reversed(list(enumerate(entries))):
        if entry.get("outcome") == "succeeded":
            entries[n] = _with_result(entry, job)
            break
    return Recent(job["_id"], job.get("name", ""), job.get("key", ""), entries)


def _is_whole(entry: Any) -> bool:
    if not isinstance(entry, dict) or "token" not in entry:
        return False
    return type(entry.get("startedAt")) is type(entry.get("finishedAt")) is datetime


def _with_result(entry: Document, job: Document) -> Document:
    if (result := job.get("result")) is not None and len(as_bytes(result)) > MAX_RESULT:
        return entry | {"error": _TOO_LARGE}
    return entry | present({"result": result, "error": job.get("noResult")})


async def create_indexes(store: Store) -> None:
    """Call this only after ownership.py has checked the collection."""
    collection = store.driver.database[store.helper(HELPER).name]
    await store.driver.call_without_limit(collection.create_indexes, RUN_INDEXES)


class _Last(NamedTuple):
    """The last stored run of a schedule. Its runs are numbered, so that none has to count them."""

    id: str | None = None
    number: int = 0
    started_at: datetime = EPOCH


async def record(store: Store, ended: Sequence[Recent], keep: timedelta | None) -> None:
    """Store the last run of each, and the earlier ones that are missing. Safe to repeat."""
    lasts = await _last_runs(store, {recent.schedule for recent in ended})
    rows, now = [], store.clock.now()
    for recent in ended:
        last = lasts.get(recent.schedule, _Last())
        if not (new := _after(last, recent)):  # Most likely, a later run's worker has stored it.
            rows.append(recent.row(recent.entries[-1], keep) | {"number": last.number})
        for entry in new:
            if (row := recent.row(entry, keep)).get("expiresAt", now) >= now:
                last = lasts[recent.schedule] = _Last(row["_id"], last.number + 1, row["startedAt"])
                rows.append(row | {"number": last.number})
    link, sizes = store.driver.latency.upload, [len(as_bytes(row)) for row in rows]
    while count := link.fit(sizes):
        with link.carrying(sum(sizes[:count])):
            await _insert(store, rows[:count])
        del rows[:count], sizes[:count]


def _after(last: _Last, recent: Recent) -> list[Document]:
    for n in reversed(range(len(recent.entries))):
        if recent.id_of(recent.entries[n]) == last.id:
            return recent.entries[n + 1 :]
    return [entry for entry in recent.entries if entry["startedAt"] > last.started_at]


async def _last_runs(store: Store, schedules: set[str]) -> dict[str, _Last]:
    """The index scan skips from one schedule to the next, so this reads one run of each."""
    first = {"id": "$_id", "number": "$number", "started_at": "$startedAt"}
    stages: list[Document] = [
        {"$match": {"schedule": {"$in": list(schedules)}}},
        {"$sort": {"schedule": 1, "number": -1}},
        {"$group": {"_id": "$schedule", "last": {"$first": first}}},
    ]
    how = {"hint": "schedule", "batchSize": len(schedules) + 1}
    rows = await store.helper(HELPER).aggregate(stages, **how)
    return {row["_id"]: _Last(**row["last"]) for row in rows}


async def _insert(store: Store, rows: list[Document]) -> None:
    runs = store.helper(HELPER)
    written = await runs.bulk([InsertOne(row) for row in rows])
    written.check()
    newest = {
        row["schedule"]: row["number"] for n, row in enumerate(rows) if n not in written.refused
    }
    follow_ups: list[DeleteMany | UpdateOne] = [
        DeleteMany({"schedule": schedule, "number": {"$lte": number - MAX_KEPT}})
        for schedule, number in newest.items()
        if number > MAX_KEPT
    ]
    # Another worker was quicker to store these runs, perhaps when the job had a newer result.
    follow_ups += [
        UpdateOne({"_id": rows[n]["_id"]}, {"$set": {"result": rows[n]["result"]}})
        for n in written.refused
        if "result" in rows[n]
    ]
    if follow_ups:
        (await runs.bulk(follow_ups)).check()


@dataclass(frozen=True, slots=True)
class Wanted:
    """Which runs to read."""

    name: str
    key: str | None
    outcome: str | None
    since: datetime | None
    before: tuple[datetime, str] | None
    """A place in the order of `_place`."""
    limit: int

    def filter(self) -> Document:
        which = present({"startedAt": self.since and {"$gte": self.since}})
        # With every outcome listed, the server merges their ranges of the index and does not sort.
        which["outcome"] = self.outcome or {"$in": OUTCOMES}
        if self.before:
            at, key = self.before
            which["startedAt"] = which.get("startedAt", {}) | {"$lte": at}
            which["$nor"] = [{"startedAt": at, "key": {"$gte": key}}]
        if self.key is None:
            return which | {"name": self.name}
        return which | {"schedule": _schedule(self.name, self.key)}

    def matches(self, row: Document) -> bool:
        return (
            self.outcome in (None, row.get("outcome"))
            and (self.since is None or row["startedAt"] >= self.since)
            and (self.before is None or _place(row) < self.before)
        )


def _place(row: Document) -> tuple[datetime, str]:
    return row["startedAt"], row["key"]


async def read(store: Store, wanted: Wanted, keep: timedelta | None) -> list[Run]:
    """The stored runs and those that only their jobs hold, newest first."""
    now = store.clock.now()
    in_jobs = [
        row
        for recent in await _of_jobs(store, wanted)
        for entry in recent.entries
        if wanted.matches(row := recent.row(entry, keep))
    ]
    order = {"startedAt": -1, "key": -1} if wanted.key is None else {"number": -1}
    stored = await store.helper(HELPER).find(wanted.filter(), sort=order, limit=wanted.limit)
    rows = {row["_id"]: row for row in in_jobs + stored}.values()
    kept = [row for row in rows if row.get("expiresAt", now) >= now]
    return [read_run(row) for row in sorted(kept, key=_place, reverse=True)[: wanted.limit]]


async def _of_jobs(store: Store, wanted: Wanted) -> list[Recent]:
    selector = replace(read_selector({"name": wanted.name, "recurring": True}), key=wanted.key)
    fits = {"$lt": [{"$bsonSize": {"result": "$result"}}, 2 * MAX_RESULT]}
    fields: Document = dict.fromkeys(("name", "key", "runs"), 1) | {
        "result": {"$cond": [fits, "$result", "$$REMOVE"]},
        "noResult": {"$cond": [fits, "$noResult", _TOO_LARGE]},
    }
    async with aclosing(query.pages(store, selector, _MAX_JOBS, fields=fields)) as pages:
        return [_of_job(job) for job in await anext(pages, [])]
