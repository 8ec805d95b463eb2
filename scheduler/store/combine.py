"""Combines many releases into one update, because MongoDB spends more time on an operation than
on a document.

The update carries parallel arrays: the jobs' ids, their guards, and the values to set. Each
document finds its own index by its id. With the ids `[a, b]`, for example, document `b` matches
only if its token and `rev` equal `guards[1]`, and it is then merged with `patches[1]`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, TypeVar

import bson
from pymongo import UpdateMany

from scheduler.model.codec import BSON
from scheduler.model.locked_job import LockedJob
from scheduler.store.change import MAX_RUNS, Change
from scheduler.store.mongo.driver import Document
from scheduler.store.query import chunks

_MIN_JOBS = 3
# Together these keep an operation well under MongoDB's 16 MB.
_MAX_JOBS = 250
_MAX_BYTES = 20_000
_MAY_BE_LARGE = frozenset(("result", "checkpoint", "failReason"))


class Plan(Protocol):
    """A release that is yet to be written."""

    job: LockedJob
    change: Change


P = TypeVar("P", bound=Plan)


def combine(plans: Sequence[P]) -> tuple[list[UpdateMany], list[P]]:
    """Combine the small plans that remove the same fields. Return the updates, and the rest."""
    groups: defaultdict[tuple[object, ...], list[tuple[P, Document]]] = defaultdict(list)
    operations, alone = [], []
    for plan in plans:
        change = plan.change
        patch, removed = change.split()
        if change.run:
            patch["runs"] = [change.run]
        if change.delete or plan.job.fault or not _is_small(patch, change):
            alone.append(plan)
        else:
            groups[bool(change.run), *removed].append((plan, patch))
    for (has_run, *fields), group in groups.items():
        if len(group) < _MIN_JOBS:
            alone += [plan for plan, _ in group]
        else:
            operations += [
                _update(some, bool(has_run), fields) for some in chunks(group, _MAX_JOBS)
            ]
    return operations, alone


def _is_small(patch: Document, change: Change) -> bool:
    surely_small = _MAY_BE_LARGE.isdisjoint(patch) and not (change.run and "logs" in change.run)
    return surely_small or len(bson.encode(patch, codec_options=BSON)) < _MAX_BYTES


def _update(
    group: Sequence[tuple[Plan, Document]], has_run: bool, removed: list[object]
) -> UpdateMany:
    jobs, patches = [plan.job for plan, _ in group], [patch for _, patch in group]
    ids = [job.id for job in jobs]

    def value_for_job(values: Sequence[object]) -> Document:
        # Without `$literal`, an update would build the array anew for each document.
        index = {"$indexOfArray": [{"$literal": ids}, "$_id"]}
        return {"$arrayElemAt": [{"$literal": values}, index]}

    guard = {
        "_id": {"$in": ids},
        "name": {"$in": list({job.name for job in jobs})},
        "$expr": {
            "$eq": [
                ["$lockToken", "$rev"],
                value_for_job([(job.token, job.document.get("rev")) for job in jobs]),
            ]
        },
    }
    parts: list[object] = ["$$ROOT", "$$patch"]
    if has_run:
        runs = {"$concatArrays": [{"$ifNull": ["$runs", []]}, "$$patch.runs"]}
        parts.append({"runs": {"$slice": [runs, -MAX_RUNS]}})
    merged = {"$let": {"vars": {"patch": value_for_job(patches)}, "in": {"$mergeObjects": parts}}}
    stages: list[Document] = [{"$replaceWith": merged}, {"$unset": removed}]
    return UpdateMany(guard, stages, hint="_id_")
