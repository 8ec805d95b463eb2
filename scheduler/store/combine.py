"""Combines the changes to many jobs into one operation, because MongoDB spends more time on an
operation than on a document.

The operation carries parallel arrays: the jobs' ids, their guards, and the values to set. Each
document finds its own index by its id. With the ids `[a, b]`, for example, document `b` matches
only if its guarded fields equal `guards[1]`, and it is then merged with `patches[1]`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, TypeVar

import bson
from pymongo import DeleteMany, UpdateMany

from scheduler.model.codec import BSON
from scheduler.store.change import MAX_RUNS, Change
from scheduler.store.mongo.driver import Document
from scheduler.store.query import chunks

# Together these keep an operation well under MongoDB's 16 MB.
_MAX_JOBS = 250
_MAX_BYTES = 20_000
_MAY_BE_LARGE = frozenset(
    {"result", "checkpoint", "failReason", "data", "shapes", "meta"}
    | {"signals", "signalsSeen", "parents", "after", "wait"}
)


class Plan(Protocol):
    """A change that is yet to be written."""

    @property
    def before(self) -> Document:
        """The job's document as it was read."""

    @property
    def change(self) -> Change: ...

    @property
    def may_be_refused(self) -> bool:
        """A refusal would end a combined operation midway, and not say for which job."""


P = TypeVar("P", bound=Plan)


def combine(
    plans: Sequence[P], guarded: Sequence[str], at_least: int
) -> tuple[list[UpdateMany | DeleteMany], list[P]]:
    """Combine small plans that remove the same fields. Return the operations, and the other plans.

    A job is changed only if its `guarded` fields are still as they were read.
    """
    if len(plans) < at_least:
        return [], list(plans)
    groups: defaultdict[tuple[object, ...], list[tuple[P, Document]]] = defaultdict(list)
    operations, alone = [], []
    for plan in plans:
        change = plan.change
        patch, removed = change.split()
        if change.run:
            patch["runs"] = [change.run]
        if plan.may_be_refused or not _is_small(patch, change):
            alone.append(plan)
        else:
            groups[change.delete, bool(change.run), *removed].append((plan, patch))
    for group in groups.values():
        if len(group) < at_least:
            alone += [plan for plan, _ in group]
        else:
            operations += [_operation(some, guarded) for some in chunks(group, _MAX_JOBS)]
    return operations, alone


def _is_small(patch: Document, change: Change) -> bool:
    surely_small = _MAY_BE_LARGE.isdisjoint(patch) and not (change.run and "logs" in change.run)
    return surely_small or len(bson.encode(patch, codec_options=BSON)) < _MAX_BYTES


def _operation(
    group: Sequence[tuple[Plan, Document]], guarded: Sequence[str]
) -> UpdateMany | DeleteMany:
    jobs, patches = [plan.before for plan, _ in group], [patch for _, patch in group]
    ids, change = [job["_id"] for job in jobs], group[0][0].change

    def value_for_job(values: Sequence[object]) -> Document:
        # Without `$literal`, an update would build the array anew for each document.
        index = {"$indexOfArray": [{"$literal": ids}, "$_id"]}
        return {"$arrayElemAt": [{"$literal": values}, index]}

    as_read = value_for_job([list(map(job.get, guarded)) for job in jobs])
    guard = {
        "_id": {"$in": ids},
        "name": {"$in": list({job["name"] for job in jobs})},
        "$expr": {"$eq": [[f"${field}" for field in guarded], as_read]},
    }
    if change.delete:
        return DeleteMany(guard, hint="_id_")
    parts: list[object] = ["$$ROOT", "$$patch"]
    if change.run:
        runs = {"$concatArrays": [{"$ifNull": ["$runs", []]}, "$$patch.runs"]}
        parts.append({"runs": {"$slice": [runs, -MAX_RUNS]}})
    merged = {"$let": {"vars": {"patch": value_for_job(patches)}, "in": {"$mergeObjects": parts}}}
    stages: list[Document] = [{"$replaceWith": merged}]
    if removed := change.split()[1]:
        stages.append({"$unset": removed})
    return UpdateMany(guard, stages, hint="_id_")
