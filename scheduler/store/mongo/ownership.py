"""Checks that the scheduler's collections are not another program's collections of the same name.

The check must come before the first index is built. A TTL index also deletes documents that are
older than the index, and a unique index uses its collection's collation.
"""

from collections.abc import Collection as Names
from typing import NamedTuple

from scheduler.errors import InvalidSettings
from scheduler.logs import log
from scheduler.store.mongo.driver import TWINS, Collection, Document
from scheduler.store.mongo.indexes import (
    FAIR_PREFIX,
    HELPER_EXPIRY,
    JOB_INDEXES,
    LOCK_INDEX,
    RUN_INDEXES,
    SHARD_KEY,
)
from scheduler.store.store import Store

SAMPLE = 25
"""How many documents are read from each end of a collection, whatever its size."""


class _Signature(NamedTuple):
    """The id type and the fields of every document that the scheduler writes to a collection."""

    id_type: str
    """A BSON type, or several with "|" between them."""
    fields: tuple[str, ...]


_JOB = _Signature("objectId", ("v", "name", "type", "state", "priority", "createdAt"))
_HELPERS = {
    "definitions": _Signature("string", ("priority", "keep", "limits")),
    "history": _Signature("date|string", ("counts", "expiresAt")),
    "imports": _Signature("objectId", ("name", "print")),
    "locks": _Signature("string", ("lockToken", "lockedBy", "lockExpiresAt")),
    "overrides": _Signature("string", ("changedAt",)),
    "paused_workers": _Signature("string", ("pausedAt", "expiresAt")),
    "pauses": _Signature("string", ("pausedAt",)),
    "rates": _Signature("string", ("entries", "rev", "expiresAt")),
    "reservations": _Signature("int", ("entries",)),
    "runs": _Signature("string", ("schedule", "number", "startedAt")),
    "steps": _Signature("string", ("kind", "position", "startedAt")),
    "web": _Signature("string", ("kind", "expiresAt")),
    "workers": _Signature("string", ("pid", "names", "seenAt", "expiresAt")),
}

_AGENDA_INDEX = "findAndLockNextJobIndex"
_AGENDA = "holds Agenda's jobs"
_HARMFUL_OPTIONS = {
    "capped": "is capped, so it drops its oldest documents",
    "collation": 'has a collation, under which keys such as "Ab" and "aB" can count as one',
    "expireAfterSeconds": "deletes its documents by age",
}


class _Verdict(NamedTuple):
    ours: bool
    """Whether the scheduler has used the collection. If so, a problem is only a warning."""
    problem: str | None
    """Why the collection should not be used, such as "is a view"."""


class Ownership:
    """Remembers which checks have passed in this process. A failed check is made again."""

    def __init__(self) -> None:
        self.checked = False
        self._own_helpers: set[str] = set()
        self._warned: set[str] = set()

    async def check(self, store: Store, *, with_helpers: bool = False) -> None:
        """Call `examine`, and log each of its warnings once."""
        for warning in await examine(store, with_helpers=with_helpers):
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        self.checked = True

    async def check_helper(self, store: Store, helper: str) -> None:
        """Refuse a call that would write to another program's collection under a helper's name."""
        if helper not in self._own_helpers:
            if foreign := await _foreign_helpers(store, [helper]):
                raise _refusal(store, *foreign.popitem())
            self._own_helpers.add(helper)


async def examine(store: Store, *, with_helpers: bool) -> list[str]:
    """Raise `InvalidSettings` unless the scheduler may use its collections, and return warnings.

    Once the scheduler has used the jobs collection, the helper collections can only cause
    warnings. They are then examined only if `with_helpers` is set.
    """
    name = store.jobs.name
    entry = (await _describe(store, [name])).get(name)
    ours, problem = await _judge_jobs(store, entry) if entry else (False, None)
    if problem and not ours:
        raise _refusal(store, name, problem)
    problems = {name: problem} if problem else {}
    if with_helpers or not ours:
        problems |= await _foreign_helpers(store, _HELPERS)
    if problems and not ours:
        raise _refusal(store, *problems.popitem())
    return [_warning(store, name, problem) for name, problem in problems.items()]


async def ensure_expiry(store: Store, helper: str) -> None:
    """Create a helper collection's TTL index, unless the collection is another program's."""
    if not await _foreign_helpers(store, [helper]):
        await store.helper(helper).create_indexes([HELPER_EXPIRY])


async def uuid_of(store: Store, name: str) -> object:
    """The collection's UUID, which is the same on any connection. None if it does not exist."""
    entry = (await _describe(store, [name])).get(name, {})
    return entry.get("info", {}).get("uuid")


async def _judge_jobs(store: Store, entry: Document) -> _Verdict:
    if problem := _wrong_kind(entry):
        return _Verdict(False, problem)
    indexes = await _indexes(store, store.jobs)
    sample = await _sample(store.jobs, (*_JOB.fields, "nextRunAt"))
    foreign = [types for types in sample if not _fits(types, _JOB)]
    # Jobs alone are enough, because a backup can be restored without its indexes.
    ours = _keys(indexes.get("lock", {})) == _keys(LOCK_INDEX.document)
    ours = ours or bool(sample and not foreign)
    if any(map(_is_agenda_job, foreign)) or (_AGENDA_INDEX in indexes and not ours):
        return _Verdict(ours, _AGENDA)
    if foreign:
        return _Verdict(ours, "holds documents that are not the scheduler's jobs")
    problem = _harmful_option(entry)
    return _Verdict(ours, problem if ours else problem or _set_up_by_another(entry, indexes))


async def _foreign_helpers(store: Store, helpers: Names[str]) -> dict[str, str]:
    """The problem of each of these helper collections that has one, by the collection's name."""
    signatures = {store.helper(helper).name: _HELPERS[helper] for helper in helpers}
    return {
        name: problem
        for name, entry in (await _describe(store, signatures)).items()
        if (problem := await _problem_with_helper(store, entry, signatures[name]))
    }


async def _problem_with_helper(store: Store, entry: Document, signature: _Signature) -> str | None:
    if problem := _wrong_kind(entry) or _harmful_option(entry):
        return problem
    collection = Collection(store.driver, entry["name"])
    if not (sample := await _sample(collection, signature.fields)):
        return _set_up_by_another(entry, await _indexes(store, collection))
    if all(_fits(types, signature) for types in sample):
        return None
    return "holds documents that are not the scheduler's"


def _wrong_kind(entry: Document) -> str | None:
    return {"view": "is a view", "timeseries": "is a time-series collection"}.get(entry["type"])


def _harmful_option(entry: Document) -> str | None:
    options = entry["options"]
    return next((harm for option, harm in _HARMFUL_OPTIONS.items() if options.get(option)), None)


def _set_up_by_another(entry: Document, indexes: dict[str, Document]) -> str | None:
    """The validator or index which shows that an empty collection belongs to another program."""
    if entry["options"].get("validator"):
        return "has another program's validator"
    ours = (index.document["name"] for index in JOB_INDEXES + RUN_INDEXES)
    known = {"_id_", *TWINS.values(), *ours}
    for name, index in indexes.items():
        from_sharding = index["key"] == SHARD_KEY and not index.get("unique")
        if name not in known and not name.startswith(FAIR_PREFIX) and not from_sharding:
            return f"has another program's index {name!r:.80}"
    return None


def _fits(types: Document, signature: _Signature) -> bool:
    has_fields = all(types[field] != "missing" for field in signature.fields)
    return has_fields and types["_id"] in signature.id_type.split("|")


def _is_agenda_job(types: Document) -> bool:
    has = {field for field, kind in types.items() if kind != "missing"}
    return has >= {"name", "type", "nextRunAt"} and "state" not in has


def _keys(index: Document) -> list[tuple[str, object]]:
    return list(index.get("key", {}).items())


async def _describe(store: Store, names: Names[str]) -> dict[str, Document]:
    """The server's entry for each of these collections that exists."""
    driver, which = store.driver, {"name": {"$in": list(names)}}
    rows = await driver.rows(driver.database.list_collections, filter=which)
    return {row["name"]: row for row in rows}


async def _indexes(store: Store, collection: Collection) -> dict[str, Document]:
    rows = await store.driver.rows(store.driver.database[collection.name].list_indexes)
    return {row["name"]: row for row in rows}


async def _sample(collection: Collection, fields: tuple[str, ...]) -> list[Document]:
    """The BSON types of these fields, in the documents with the lowest and the highest ids.

    It reads no values, because another program's values may be large or hard to decode.
    """
    types = {"$project": {field: {"$type": f"${field}"} for field in ("_id", *fields)}}

    def end(order: int) -> list[Document]:
        return [{"$sort": {"_id": order}}, {"$limit": SAMPLE}, types]

    both = [*end(1), {"$unionWith": {"coll": collection.name, "pipeline": end(-1)}}]
    return await collection.aggregate(both)


def _warning(store: Store, name: str, problem: str) -> str:
    return (
        f"The scheduler uses the collection {store.driver.database.name}.{name}, which "
        f"{problem}. To move the scheduler, let its jobs end, then "
        f"{_advice(store, name, problem)}"
    )


def _refusal(store: Store, name: str, problem: str) -> InvalidSettings:
    return InvalidSettings(
        f"The scheduler cannot use the collection {store.driver.database.name}.{name}, which "
        f"{problem}. To give it its own, {_advice(store, name, problem)}"
    )


def _advice(store: Store, name: str, problem: str) -> str:
    advice = (
        "change the collection setting, which also names the helper collections, as in "
        f"SCHEDULER_COLLECTION=scheduler_{store.jobs.name}."
    )
    if problem == _AGENDA:
        advice += f" Then copy Agenda's jobs: scheduler import-agenda --from {name}"
    return advice
