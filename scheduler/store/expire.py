"""queued or blocked → cancelled, for the jobs that have not started within their `expires`."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from bson import ObjectId

from scheduler.model.job import EXPIRED, State
from scheduler.store import query
from scheduler.store.change import Change, end_fields
from scheduler.store.documents import KNOWN_FORMAT, LOWEST_ID, newer_format, read_locked
from scheduler.store.edit import try_edits
from scheduler.store.expiry_rules import WITH_OWN_EXPIRES, past_definitions, past_own
from scheduler.store.fetch import ONE_NAME
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.indexes import BLOCKED, LOCKABLE
from scheduler.store.store import Store

PAGE = 1000
# A job with one of these needs a change of its own when it ends.
_SPECIAL = ("awaited", "keyScope", "wait")
_FIELDS = dict.fromkeys(
    ("name", "state", "rev", "lockToken", "nextRunAt", "lastRunAt", "lane", *_SPECIAL), 1
)


class Search(NamedTuple):
    """A filter for expired jobs, and the index that serves it."""

    which: Document
    hint: str


class Cancelled(NamedTuple):
    """What the writes to one page of a name's jobs have done."""

    name: str
    total: int
    ids: list[ObjectId]
    """The jobs that they were to cancel. Those that they did cancel have `rev`."""
    rev: ObjectId
    any_parent: bool


class Defaults(NamedTuple):
    """What a name's definition says, as far as the caller knows it."""

    expires: timedelta | None
    keep: timedelta | None


def with_own_expires(store: Store, names: Sequence[str]) -> Search:
    now = store.clock.now()
    due = {"name": {"$in": names}, "nextRunAt": {"$lt": now}}
    return Search(WITH_OWN_EXPIRES | due | past_own(now), "expires")


def of_definition(store: Store, name: str, expires: timedelta, *, blocked: bool) -> Search:
    which = {"name": name} | past_definitions(expires, store.clock.now())
    if blocked:
        return Search(which | BLOCKED | {"lane": {"$gte": ""}}, "lane")
    return Search(which | LOCKABLE, "lock")


async def cancel_page(
    store: Store, search: Search, keep: Mapping[str, timedelta | None]
) -> list[Cancelled]:
    """Cancel up to `PAGE` of the jobs that the search finds. `keep` has each of its names."""
    which = search.which | KNOWN_FORMAT | ONE_NAME
    ids = {"$gte": LOWEST_ID, "$nin": list(store.skip_locked.skipped)}
    by_name: dict[str, list[Document]] = {}
    for job in await store.jobs.find(which | {"_id": ids}, _FIELDS, limit=PAGE, hint=search.hint):
        by_name.setdefault(job["name"], []).append(job)
    return [await _cancel(store, name, jobs, which, keep[name]) for name, jobs in by_name.items()]


async def read_cancelled(store: Store, done: Cancelled) -> AsyncIterator[Document]:
    """The documents of the jobs that these writes have cancelled, and no other worker's."""
    for some in query.chunks(done.ids):
        for job in await store.jobs.find({"_id": {"$in": some}, "rev": done.rev}, hint="_id_"):
            yield job


async def cancel_if_expired(store: Store, job: Document, defaults: Defaults) -> bool:
    """Return whether the job had expired as it was read. If it has changed since, it is left."""
    if not (defaults.expires or "expires" in job) or newer_format(job):
        return False
    now, read = store.clock.now(), read_locked(job)
    waits_for_worker = (job.get("state") == State.QUEUED or "lane" in job) and not read.disabled
    if expired := waits_for_worker and read.is_late(defaults.expires, now):
        await try_edits(store, [job], lambda one: _expiry(one, now, defaults.keep), ObjectId())
    return expired


def _expiry(job: Document, now: datetime, keep: timedelta | None) -> Change:
    return Change(end_fields(job, State.CANCELLED, now, keep) | {"cancelReason": EXPIRED})


async def _cancel(
    store: Store, name: str, jobs: list[Document], still: Document, keep: timedelta | None
) -> Cancelled:
    now, rev, total = store.clock.now(), ObjectId(), 0
    decide = partial(_expiry, now=now, keep=keep)

    async def write(some: list[Document], limit: float) -> None:
        nonlocal total
        special = [job for job in some if not job.keys().isdisjoint(_SPECIAL)]
        if plain := [job["_id"] for job in some if job.keys().isdisjoint(_SPECIAL)]:
            which = still | dict.fromkeys(_SPECIAL) | {"name": name, "_id": {"$in": plain}}
            change = Change(decide({}).fields | {"lane": None, "rev": rev})
            with store.driver.within(limit):
                total += await store.jobs.update_many(which, change.update(), hint="_id_")
        with store.driver.within(limit):
            total += (await try_edits(store, special, decide, rev))[0]

    await store.skip_locked.write(jobs, itemgetter("_id"), write)
    ids = [job["_id"] for job in jobs]
    return Cancelled(name, total, ids, rev, any("awaited" in job for job in jobs))
