"""Tells the scheduler's collections from other programs' collections of the same name.

This must be known before the first index is built: a TTL index also deletes the documents that
were there before it, and a unique index takes its collection's collation.
"""

import logging
from collections.abc import Collection as Names
from typing import NamedTuple

from scheduler.errors import InvalidSettings
from scheduler.store.mongo.driver import Collection, Document
from scheduler.store.mongo.indexes import HELPER_EXPIRY, JOB_INDEXES, LOCK_INDEX, SHARD_KEY
from scheduler.store.store import Store

log = logging.getLogger("scheduler")

SAMPLE = 25
"""How many documents are read from each end of a collection, whatever its size."""


class _Shape(NamedTuple):
    """What every document that the scheduler writes to a collection has."""

    id_type: str
    fields: tuple[str, ...]


_JOB = _Shape("objectId", ("v", "name", "type", "state", "priority", "createdAt"))
_HELPERS = {
    "definitions": _Shape("string", ("priority", "keep", "limits")),
    "history": _Shape("date", ("counts", "expiresAt")),
    "imports": _Shape("objectId", ("name", "print")),
    "locks": _Shape("string", ("lockToken", "lockedBy", "lockExpiresAt")),
    "pauses": _Shape("string", ("pausedAt",)),
    "rates": _Shape("string", ("entries", "rev", "expiresAt")),
    "reservations": _Shape("int", ("entries",)),
    "workers": _Shape("string", ("pid", "names", "seenAt", "expiresAt")),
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
    """Whether the scheduler has used the collection. It then opens, whatever else it holds."""
    objection: str | None
    """What speaks against using the collection, as the end of a sentence about it."""


class Ownership:
    """What one process has found out about its collections. A refusal is not remembered."""

    def __init__(self) -> None:
        self.checked = False
        self._own_helpers: set[str] = set()
        self._warned: set[str] = set()

    async def check(self, store: Store, *, with_helpers: bool = False) -> None:
        """As `examine`, but it logs each warning, once."""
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

    Beside a jobs collection that is in use, the helper collections can only cause warnings, so
    they are examined only `with_helpers`.
    """
    name = store.jobs.name
    entry = (await _describe(store, [name])).get(name)
    ours, objection = await _judge_jobs(store, entry) if entry else (False, None)
    if objection and not ours:
        raise _refusal(store, name, objection)
    objections = {name: objection} if objection else {}
    if with_helpers or not ours:
        objections |= await _foreign_helpers(store, _HELPERS)
    if objections and not ours:
        raise _refusal(store, *objections.popitem())
    return [_warning(store, name, objection) for name, objection in objections.items()]


async def ensure_expiry(store: Store, helper: str) -> None:
    """Have the server delete what is past its `expiresAt`, unless the collection is not ours."""
    if not await _foreign_helpers(store, [helper]):
        await store.helper(helper).create_indexes([HELPER_EXPIRY])


async def uuid_of(store: Store, name: str) -> object:
    """What identifies a collection on any connection. None if there is no such collection."""
    entry = (await _describe(store, [name])).get(name, {})
    return entry.get("info", {}).get("uuid")


async def _judge_jobs(store: Store, entry: Document) -> _Verdict:
    if objection := _wrong_kind(entry):
        return _Verdict(False, objection)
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
    objection = _harmful_option(entry)
    return _Verdict(ours, objection if ours else objection or _set_up_by_another(entry, indexes))


async def _foreign_helpers(store: Store, helpers: Names[str]) -> dict[str, str]:
    """The objection to each of these helper collections that has one, by the collection's name."""
    shapes = {store.helper(helper).name: _HELPERS[helper] for helper in helpers}
    return {
        name: objection
        for name, entry in (await _describe(store, shapes)).items()
        if (objection := await _objection_to_helper(store, entry, shapes[name]))
    }


async def _objection_to_helper(store: Store, entry: Document, shape: _Shape) -> str | None:
    if objection := _wrong_kind(entry) or _harmful_option(entry):
        return objection
    collection = Collection(store.driver, entry["name"])
    if not (sample := await _sample(collection, shape.fields)):
        return _set_up_by_another(entry, await _indexes(store, collection))
    if all(_fits(types, shape) for types in sample):
        return None
    return "holds documents that are not the scheduler's"


def _wrong_kind(entry: Document) -> str | None:
    return {"view": "is a view", "timeseries": "is a time-series collection"}.get(entry["type"])


def _harmful_option(entry: Document) -> str | None:
    options = entry["options"]
    return next((harm for option, harm in _HARMFUL_OPTIONS.items() if options.get(option)), None)


def _set_up_by_another(entry: Document, indexes: dict[str, Document]) -> str | None:
    """An empty collection shows by its validator or its indexes that a program is to fill it."""
    if entry["options"].get("validator"):
        return "has another program's validator"
    known = {"_id_", *(index.document["name"] for index in JOB_INDEXES)}
    for name, index in indexes.items():
        from_sharding = index["key"] == SHARD_KEY and not index.get("unique")
        if name not in known and not from_sharding:
            return f"has another program's index {name!r:.80}"
    return None


def _fits(types: Document, shape: _Shape) -> bool:
    return types["_id"] == shape.id_type and all(types[one] != "missing" for one in shape.fields)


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

    Types and not values, which in another program's documents may be large or hard to decode.
    """
    types = {"$project": {field: {"$type": f"${field}"} for field in ("_id", *fields)}}

    def end(order: int) -> list[Document]:
        return [{"$sort": {"_id": order}}, {"$limit": SAMPLE}, types]

    both = [*end(1), {"$unionWith": {"coll": collection.name, "pipeline": end(-1)}}]
    return await collection.aggregate(both)


def _warning(store: Store, name: str, objection: str) -> str:
    return (
        f"The scheduler uses the collection {store.driver.database.name}.{name}, which "
        f"{objection}. To move the scheduler, let its jobs end, then "
        f"{_way_out(store, name, objection)}"
    )


def _refusal(store: Store, name: str, objection: str) -> InvalidSettings:
    return InvalidSettings(
        f"The scheduler cannot use the collection {store.driver.database.name}.{name}, which "
        f"{objection}. To give it its own, {_way_out(store, name, objection)}"
    )


def _way_out(store: Store, name: str, objection: str) -> str:
    advice = (
        "change the collection setting, which also names the helper collections, as in "
        f"SCHEDULER_COLLECTION=scheduler_{store.jobs.name}."
    )
    if objection == _AGENDA:
        advice += f" Then copy Agenda's jobs: scheduler import-agenda --from {name}"
    return advice
