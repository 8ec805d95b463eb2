"""Reads the due jobs of a name with `fair_by`, one value of that argument after another.

Such a name has a partial index of its own, on the argument itself. So jobs store nothing for it,
and it does not matter who added or changed them, or when. A read skips from value to value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from bson import ObjectId
from pymongo import IndexModel

from scheduler.store import fetch
from scheduler.store.documents import LOWEST_ID
from scheduler.store.fetch import CANDIDATE_FIELDS, ONE_NAME, Candidate
from scheduler.store.limits import union
from scheduler.store.mongo.driver import Document
from scheduler.store.mongo.indexes import FAIR_PREFIX
from scheduler.store.store import Store

# A comparison in a query matches only one kind of value, so each kind is read by itself.
_KINDS: list[tuple[Any, Any]] = [
    (type(None), None),
    (bool, False),
    (int | float, float("-inf")),
    (str, ""),
    (UUID, UUID(int=0)),
    (ObjectId, LOWEST_ID),
]
"""The types of value that take turns, each with its lowest value."""


class Value(NamedTuple):
    """A value of the argument. Values take their turns in the order in which they sort."""

    kind: int
    stored: Any


OTHER = Value(len(_KINDS), None)
"""Stands for all values of any other type, such as lists."""


class FairJob(NamedTuple):
    candidate: Candidate
    value: Value
    data: dict[str, Any]
    """Only that argument."""
    rev: object


def value_of(stored: Any) -> Value:
    kind = next((n for n, (types, _) in enumerate(_KINDS) if isinstance(stored, types)), None)
    return OTHER if kind is None or stored != stored else Value(kind, stored)  # NaN has no order.


class FairQueue:
    def __init__(self, store: Store, name: str, argument: str) -> None:
        self._store = store
        self._name = name
        self._argument = argument
        self._path = f"data.{argument}"
        self._fields = {**CANDIDATE_FIELDS, "rev": 1, self._path: 1}
        self._order = {self._path: 1, "nextRunAt": 1, "_id": 1}
        # It lacks `lockedAt`, so that a part of a union, which takes no hint, cannot use `lock`.
        # It leaves out lists, since the server cannot skip in an index that has held one.
        self._indexed = {"name": name, "state": "queued", "disabled": None, f"{self._path}.0": None}
        self.index = f"{FAIR_PREFIX}{name}:{argument}"

    async def build_index(self) -> None:
        """Wait until the index can be used, however long that takes."""
        keys = [("name", 1), ("priority", -1), *self._order.items()]
        index = IndexModel(keys, name=self.index, partialFilterExpression=self._indexed)
        driver = self._store.driver
        create = driver.database[self._store.jobs.name].create_indexes
        await driver.call_without_limit(create, [index])

    async def oldest(self, limit: int, below: float | None = None) -> list[FairJob]:
        """The first due jobs in the usual order. This needs no index of its own."""
        only: Document = {} if below is None else {"priority": {"$lt": below}}
        rows = await fetch.first_due(
            self._store, [self._name], limit, only=only | ONE_NAME, fields=self._fields
        )
        return list(map(self._job, rows))

    async def firsts(self, rank: float, after: Value, limit: int) -> list[FairJob]:
        """The first job of each value that follows `after`. The lowest follows the highest.

        It may have expired, because the server cannot skip from value to value with a filter.
        """

        def of_kind(kind: int, bounds: Document) -> list[Document]:
            if not kind:
                return self._of_value(rank, None, 1, {})
            return [
                *self._sorted(rank, {"$gte": _KINDS[kind][1], **bounds}, {}),
                {"$group": {"_id": f"${self._path}", "job": {"$first": "$$ROOT"}}},
                {"$limit": limit},
                {"$replaceWith": "$job"},
            ]

        kinds = [*range(after.kind + 1, len(_KINDS)), *range(after.kind)]
        parts = [of_kind(kind, {}) for kind in kinds]
        if after != OTHER:
            later = [of_kind(after.kind, {"$gt": after.stored})] if after.kind else []
            parts = [*later, *parts, of_kind(after.kind, {"$lte": after.stored})]
        return await self._read(parts, limit)

    async def of_each(self, wanted: Sequence[FairJob], count: int) -> list[FairJob]:
        """The first `count` jobs with the value and the priority of each of these jobs."""
        live = fetch.unexpired(self._store, [self._name])
        parts = [
            self._of_value(job.candidate.rank, job.value.stored, count, live) for job in wanted
        ]
        return await self._read(parts, count * len(parts)) if parts else []

    async def unexpired(self, firsts: list[FairJob]) -> list[FairJob]:
        """These jobs, with its value's first live job in place of each that has expired."""
        if not firsts or not (live := fetch.unexpired(self._store, [self._name])):
            return firsts
        which = {"name": self._name, "_id": {"$in": [job.candidate.id for job in firsts]}}
        rows = await self._store.jobs.find(which | {"$nor": [live]}, {"_id": 1}, hint="_id_")
        ids = {row["_id"] for row in rows}
        expired = [job for job in firsts if job.candidate.id in ids]
        return [job for job in firsts if job.candidate.id not in ids] + await self.of_each(
            expired, 1
        )

    def _sorted(self, rank: float, values: Document, only: Document) -> list[Document]:
        due = {"priority": -rank, self._path: values}
        due["nextRunAt"] = {"$lte": self._store.clock.now()}
        return [{"$match": self._indexed | due | only}, {"$sort": self._order}]

    def _of_value(self, rank: float, stored: Any, count: int, live: Document) -> list[Document]:
        return [*self._sorted(rank, {"$eq": stored}, live), {"$limit": count}]

    async def _read(self, parts: list[list[Document]], limit: int) -> list[FairJob]:
        stages: list[Document] = [
            *union(self._store, parts),
            {"$limit": limit},
            {"$match": fetch.due_among([self._name], self._store.clock.now()) | ONE_NAME},
            {"$project": self._fields},
        ]
        rows = await self._store.jobs.aggregate(stages, hint=self.index, batchSize=limit + 1)
        return [job for job in map(self._job, rows) if job.value != OTHER]

    def _job(self, row: Document) -> FairJob:
        data = row["data"] if isinstance(row.get("data"), dict) else {}
        value = value_of(data.get(self._argument))
        return FairJob(fetch.candidate(row), value, data, row.get("rev"))
